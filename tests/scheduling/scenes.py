"""Seeded random nodes, volumes and pods, as manifests, that exercise every default filter."""

from random import Random

from tests.harness.manifests import manifest

HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.test/rack"
GPU, DRIVER = "example.test/gpu", "disk.example.test"
NAMESPACES = {"fit-red": {"team": "red"}, "fit-blue": {"team": "blue"}}
ZONES, APPS = ("a", "b", "c"), ("web", "db", "cache")
RUNTIME_CLASS = manifest(
    "node.k8s.io/v1",
    "RuntimeClass",
    "heavy",
    handler="heavy",
    overhead={"podFixed": {"cpu": "750m", "memory": "512Mi"}},
)
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def ticket(node_name):
    """A resource that one node alone has. Unlike affinity, asking for it changes no spread."""
    return f"example.test/only-{node_name}"


class Scene:
    def __init__(self, seed):
        self.rng = rng = Random(seed)
        self.node_names = [f"s{seed}-n{index}" for index in range(rng.randint(4, 6))]
        self.nodes = [self._node(name) for name in self.node_names]
        self.csi_nodes = [self._csi_node(name) for name in self.node_names]
        pairs = [self._volume(f"s{seed}-v{index}") for index in range(6)]
        self.volumes, self.claims = zip(*pairs, strict=True)
        self.residents = [self._resident(f"s{seed}-r{n}") for n in range(rng.randint(8, 16))]

    def _chance(self, probability):
        return self.rng.random() < probability

    def _some(self, values):
        return self.rng.sample(list(values), self.rng.randint(1, 2))

    def _node(self, name):
        rng = self.rng
        labels = {HOST: name, "tier": str(rng.randint(1, 4))}
        optional = {ZONE: rng.choice(ZONES), RACK: rng.choice("xy"), "disk": rng.choice(("s", "h"))}
        labels |= {key: value for key, value in optional.items() if self._chance(0.88)}
        effects = ("NoSchedule", "PreferNoSchedule")
        taints = [{"key": "use", "value": rng.choice("ab"), "effect": rng.choice(effects)}]
        room = {
            "cpu": rng.choice(("3", "4", "8")),
            "memory": rng.choice(("4Gi", "8Gi", "16Gi")),
            "pods": rng.choice(("3", "110", "110", "110", "110")),
            "ephemeral-storage": "10Gi",
            GPU: rng.choice("012"),
            ticket(name): "1",
        }
        return manifest(
            "v1",
            "Node",
            name,
            metadata={"labels": labels},
            spec={"taints": taints * self._chance(0.25), "unschedulable": self._chance(0.05)},
            status={
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        )

    def _csi_node(self, name):
        driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": self.rng.randint(1, 2)}}
        return manifest("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [driver]})

    def _volume(self, name):
        mode = self.rng.choice(("ReadWriteMany", "ReadWriteMany", "ReadWriteOncePod"))
        size = {"storage": "1Gi"}
        spec = {"accessModes": [mode], "capacity": size}
        spec["csi"] = {"driver": DRIVER, "volumeHandle": name}
        if self._chance(0.5):
            zones = {"key": ZONE, "operator": "In", "values": self._some(ZONES)}
            spec["nodeAffinity"] = {
                "required": {"nodeSelectorTerms": [{"matchExpressions": [zones]}]}
            }
        wish = {"accessModes": [mode], "resources": {"requests": size}, "volumeName": name}
        return (
            manifest("v1", "PersistentVolume", name, spec=spec),
            manifest("v1", "PersistentVolumeClaim", name, "fit-red", spec=wish),
        )

    def _resident(self, name):
        pod = self.pod(name, rules=0.5)
        pod["spec"]["nodeName"] = self.rng.choice(self.node_names)
        return pod

    def pod(self, name, rules=1.0, *, among_pods=False):
        """`rules` scales how likely each rule is. `among_pods` adds one about other pods."""
        rng = self.rng
        namespace = rng.choice(("fit-red", "fit-red", "fit-blue"))
        labels = {"app": rng.choice(APPS), "rev": rng.choice("12")}
        spec = {"containers": [self._container("main")], "automountServiceAccountToken": False}
        spec["affinity"] = {}
        features = (
            (0.2, self._add_init_containers),
            (0.08, lambda it: it.update(runtimeClassName="heavy")),
            (0.08, lambda it: it.update(resources={"requests": {"cpu": "3", "memory": "5Gi"}})),
            (0.1, lambda it: it.update(nodeSelector={"disk": rng.choice(("s", "h"))})),
            (0.25, self._add_node_affinity),
            (0.5, self._add_tolerations),
            (0.35, self._add_host_port),
            (0.15, lambda it: self._add_pod_terms(it, "podAffinity")),
            (0.22, lambda it: self._add_pod_terms(it, "podAntiAffinity")),
            (0.35, self._add_spreads),
            (0.45 * (namespace == "fit-red"), self._add_volumes),
        )
        for probability, add in features:
            if self._chance(probability * rules):
                add(spec)
        if among_pods:
            if kind := rng.choice(("podAffinity", "podAntiAffinity", None, None)):
                self._add_pod_terms(spec, kind)
            else:
                self._add_spreads(spec)
        return manifest("v1", "Pod", name, namespace, metadata={"labels": labels}, spec=spec)

    def _container(self, name):
        rng = self.rng
        wanted = {"cpu": rng.choice(("0", "100m", "0.25", "500m", "1"))}
        wanted["memory"] = rng.choice(("0", "256Mi", "1G", "1Gi"))
        if self._chance(0.15):
            wanted["ephemeral-storage"] = rng.choice(("3Gi", "6Gi"))
        # Requests default to the limits.
        resources = {"requests": {}, "limits": {GPU: "1"} if self._chance(0.08) else {}}
        resources["limits" if self._chance(0.1) and "0" not in wanted.values() else "requests"] |= (
            wanted
        )
        return {"name": name, "image": "example.invalid/app", "resources": resources}

    def _add_init_containers(self, spec):
        spec["initContainers"] = [
            self._container(f"init-{index}")
            | ({"restartPolicy": "Always"} if self._chance(0.5) else {})
            for index in range(self.rng.randint(1, 3))
        ]

    def _node_requirement(self):
        rng = self.rng
        return rng.choice(
            (
                {"key": ZONE, "operator": rng.choice(("In", "NotIn")), "values": self._some(ZONES)},
                {"key": "disk", "operator": rng.choice(("Exists", "Exists", "DoesNotExist"))},
                {"key": "tier", "operator": rng.choice(("Gt", "Lt")), "values": [rng.choice("23")]},
            )
        )

    def _add_node_affinity(self, spec):
        terms = [
            {"matchExpressions": [self._node_requirement() for _ in self._some("ab")]}
            for _ in self._some("ab")
        ]
        if self._chance(0.2):
            name = {"key": "metadata.name", "values": [self.rng.choice(self.node_names)]}
            terms.append({"matchFields": [name | {"operator": self.rng.choice(("In", "NotIn"))}]})
        spec["affinity"]["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}

    def _add_tolerations(self, spec):
        spec["tolerations"] = self._some(
            (
                {"operator": "Exists"},
                {"key": "use", "operator": "Exists"},
                {"key": "use", "value": "a", "effect": "NoSchedule"},
                {"key": "use", "value": "b"},
                {"key": "use", "value": "a", "effect": "NoExecute"},
            )
        )

    def _add_host_port(self, spec):
        port = {"containerPort": 80, "hostPort": 8080}
        port["protocol"] = self.rng.choice(("TCP", "TCP", "UDP"))
        port["hostIP"] = self.rng.choice(("", "0.0.0.0", "127.0.0.1", "127.0.0.2"))
        self.rng.choice(spec["containers"] + spec.get("initContainers", []))["ports"] = [port]

    def _selector(self):
        rng = self.rng
        among = {"key": "app", "operator": rng.choice(("In", "NotIn")), "values": self._some(APPS)}
        choices = ({"matchLabels": {"app": rng.choice(APPS)}}, {"matchExpressions": [among]}, {})
        return rng.choices(choices, (6, 3, 1))[0]

    def _pod_term(self):
        rng = self.rng
        term = {
            "topologyKey": rng.choice((HOST, HOST, ZONE, RACK)),
            "labelSelector": self._selector(),
        }
        if self._chance(0.2):
            term["namespaces"] = self._some(NAMESPACES)
        if self._chance(0.25):
            term["namespaceSelector"] = rng.choice(({}, {"matchLabels": {"team": "blue"}}))
        if self._chance(0.25):
            term[rng.choice(("matchLabelKeys", "mismatchLabelKeys"))] = ["rev"]
        return term

    def _add_pod_terms(self, spec, kind):
        preferred = [{"weight": 50, "podAffinityTerm": self._pod_term()}]
        spec["affinity"][kind] = {
            REQUIRED: [self._pod_term() for _ in range(self.rng.choice((0, 1, 1, 1, 2)))],
            "preferredDuringSchedulingIgnoredDuringExecution": preferred,
        }

    def _add_spreads(self, spec):
        rng, spreads = self.rng, []
        for key in self._some((HOST, ZONE, RACK)):
            spread = {"topologyKey": key, "maxSkew": rng.choice((1, 1, 2))}
            spread["labelSelector"] = self._selector()
            spread["whenUnsatisfiable"] = (
                "DoNotSchedule" if self._chance(0.85) else "ScheduleAnyway"
            )
            optional = {
                "nodeAffinityPolicy": rng.choice(("Honor", "Ignore")),
                "nodeTaintsPolicy": rng.choice(("Honor", "Ignore")),
                "matchLabelKeys": ["rev"],
            }
            if spread["whenUnsatisfiable"] == "DoNotSchedule":
                optional["minDomains"] = rng.randint(2, 4)
            spreads.append(spread | {k: v for k, v in optional.items() if self._chance(0.35)})
        spec["topologySpreadConstraints"] = spreads

    def _add_volumes(self, spec):
        names = [claim["metadata"]["name"] for claim in self._some(self.claims)]
        spec["volumes"] = [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in names]
