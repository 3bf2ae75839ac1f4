"""A cluster as people run it, after a peak: 32 nodes in two pools, about half full.

The real scheduler places the pods, except those that keep their node.
"""

from collections import Counter

from tests.harness import manifests
from tests.harness.fields import name_of
from tests.harness.manifests import manifest, one_of
from tests.harness.offerings import CAPACITY_TYPE, ZONE, ZONES
from tests.harness.waiting import wait_until

HOSTNAME = "kubernetes.io/hostname"
SPOT_TAINT = {"key": "example.com/spot", "effect": "NoSchedule"}
HOST_PATH = {"name": "host", "hostPath": {"path": "/var/log"}}
#: The capacity type of each pool, and how many nodes of each instance type it has.
POOLS = {
    "default": ("on-demand", {"m5.xlarge": 16, "m5.2xlarge": 5, "c5.2xlarge": 3, "r5.xlarge": 2}),
    "spot": ("spot", {"m5.2xlarge": 3, "m5.xlarge": 3}),
}
DAEMONSETS = ("cni", "logs", "metrics")
#: The apps whose pods the default policy never evicts.
STAYING = ("log-archive", "report", "debug", "cert-manager", "external-dns", "grafana")


def container(name, cpu, memory, **fields):
    resources = {"requests": {"cpu": cpu, "memory": memory}}
    return {"name": name, "image": f"example.invalid/{name}", "resources": resources, **fields}


def add_volume(spec, volume):
    spec.setdefault("volumes", []).append(volume)
    mount = {"name": volume["name"], "mountPath": f"/{volume['name']}"}
    spec["containers"][-1].setdefault("volumeMounts", []).append(mount)


# Each of these changes the spec of the pods that `selector` selects.


def sidecar(spec, selector):
    spec["initContainers"] = [container("proxy-init", "100m", "128Mi")]
    spec["containers"].append(container("proxy", "100m", "128Mi"))
    add_volume(spec, {"name": "proxy-data", "emptyDir": {}})
    add_volume(spec, {"name": "proxy-certs", "emptyDir": {"medium": "Memory"}})


def native_sidecar(spec, selector):
    spec["initContainers"] = [container("agent", "50m", "64Mi", restartPolicy="Always")]
    add_volume(spec, {"name": "scratch", "emptyDir": {}})


def zone_spread(spec, selector):
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    spec["topologySpreadConstraints"] = [spread | {"labelSelector": selector}]


def soft_spread(spec, selector):
    spread = {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}
    spec["topologySpreadConstraints"] = [spread | {"topologyKey": key} for key in (ZONE, HOSTNAME)]


def anti_affinity(spec, selector):
    terms = [{"topologyKey": HOSTNAME, "labelSelector": selector}]
    spec["affinity"] = {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}
    }


def soft_anti_affinity(spec, selector):
    term = {"weight": 100, "podAffinityTerm": {"topologyKey": HOSTNAME, "labelSelector": selector}}
    rule = {"preferredDuringSchedulingIgnoredDuringExecution": [term]}
    spec["affinity"] = {"podAntiAffinity": rule}


def on_spot(spec, selector):
    spec |= {"nodeSelector": {CAPACITY_TYPE: "spot"}, "tolerations": [SPOT_TAINT]}


ONE_DOWN, MOST_UP = {"maxUnavailable": 1}, {"minAvailable": "60%"}
# Namespace, name, replicas, CPU, memory, PDB and changes. Large pods come first, so that all fit.
DEPLOYMENTS = (
    ("data", "indexer", 3, "2", "6Gi", ONE_DOWN, [native_sidecar, anti_affinity]),
    ("shop", "search", 4, "1500m", "4Gi", ONE_DOWN, [sidecar, soft_spread]),
    ("shop", "checkout", 6, "1", "2Gi", MOST_UP, [sidecar, zone_spread]),
    ("shop", "catalog", 6, "750m", "2Gi", ONE_DOWN, [sidecar, soft_spread]),
    ("shop", "frontend", 8, "500m", "1Gi", MOST_UP, [sidecar, soft_spread]),
    ("shop", "cart", 4, "500m", "1Gi", ONE_DOWN, [sidecar, soft_anti_affinity]),
    ("shop", "images", 5, "500m", "512Mi", None, [sidecar]),
    ("shop", "reviews", 4, "250m", "1Gi", None, [sidecar]),
    ("billing", "payments", 6, "500m", "1Gi", ONE_DOWN, [zone_spread]),
    ("billing", "invoices", 4, "750m", "3Gi", ONE_DOWN, [sidecar, soft_anti_affinity]),
    ("billing", "ledger", 3, "1", "4Gi", {"minAvailable": 2}, [sidecar]),
    ("billing", "mailer", 4, "250m", "512Mi", None, []),
    ("billing", "fraud", 4, "500m", "2Gi", None, [native_sidecar, soft_spread]),
    ("kube-system", "ingress", 3, "500m", "512Mi", ONE_DOWN, [anti_affinity, zone_spread]),
    ("kube-system", "coredns", 2, "100m", "128Mi", ONE_DOWN, [soft_anti_affinity]),
    ("data", "transcoder", 5, "1500m", "2Gi", None, [native_sidecar, on_spot]),
    ("data", "crawler", 6, "500m", "1Gi", ONE_DOWN, [sidecar, soft_spread, on_spot]),
    ("data", "thumbnails", 4, "250m", "512Mi", None, [on_spot]),
)
STATEFULSETS = (("data", "kafka", "1", "4Gi"), ("data", "redis", "250m", "2Gi"))


def build(kube):
    for namespace in ("shop", "billing", "data"):
        kube.add_namespace(namespace)
    nodes = _add_nodes(kube)
    for name in DAEMONSETS:
        spec = {"tolerations": [{"operator": "Exists"}], "volumes": [HOST_PATH]}
        kube.add_daemonset(name, namespace="kube-system", spec=spec)
    _add_staying_pods(kube, nodes["default"][::3])
    for each in STATEFULSETS:
        _add_statefulset(kube, *each)
    for each in DEPLOYMENTS:
        _add_deployment(kube, *each)
    daemons = len(DAEMONSETS) * len(kube.nodes())

    def daemons_are_ready():
        return sum(len(kube.pods(name, ready=True)) for name in DAEMONSETS) == daemons

    wait_until(daemons_are_ready, interval=0.5)


def _add_nodes(kube):
    """Returns their names by pool."""
    claims = {pool: [] for pool in POOLS}
    for pool, (capacity_type, counts) in POOLS.items():
        kube.add_pool(
            pool,
            budgets=[{"nodes": "10%"}],
            requirements=[one_of(CAPACITY_TYPE, capacity_type)],
            template_spec={"taints": [SPOT_TAINT] if capacity_type == "spot" else []},
        )
        for number, instance_type in enumerate(Counter(counts).elements()):
            zone = ZONES[number % len(ZONES)]
            where = {"pool": pool, "zone": zone, "capacity_type": capacity_type}
            claims[pool].append(kube.add_claim(f"{pool}-{number:02}", instance_type, **where))
    return {pool: [kube.wait_for_node(name_of(c)) for c in its] for pool, its in claims.items()}


def _add_staying_pods(kube, nodes):
    """They are on different nodes, so that none is kept for the sake of another."""
    nodes, small = iter(nodes), {"cpu": "100m", "memory": "128Mi"}
    two = [next(nodes), next(nodes)]
    kube.add_deployment("log-archive", on=two, spec={"volumes": [HOST_PATH]}, **small)
    spec = {"restartPolicy": "Never", "nodeName": next(nodes)}
    job = {"template": manifests.pod_template("report", spec=spec, **small)}
    kube.api.create(manifest("batch/v1", "Job", "report", "default", spec=job))
    kube.add_pod("debug", on=next(nodes), **small)
    for name in ("cert-manager", "external-dns", "grafana"):
        kube.add_deployment(name, on=[next(nodes)], **small)


def _template(name, cpu, memory, changes):
    template = manifests.pod_template(name, cpu=cpu, memory=memory)
    for change in changes:
        change(template["spec"], {"matchLabels": {"app": name}})
    return template


def _add_deployment(kube, namespace, name, replicas, cpu, memory, pdb, changes):
    spec = _template(name, cpu, memory, changes)["spec"]
    kube.add_deployment(name, namespace=namespace, replicas=replicas, pdb=pdb, spec=spec)


def _add_statefulset(kube, namespace, name, cpu, memory):
    """One pod for each zone, tied to it by a volume."""
    size, modes = {"storage": "10Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    claim = modes | {"resources": {"requests": size}}
    for number, zone in enumerate(ZONES):
        disk = f"data-{name}-{number}"
        terms = [{"matchExpressions": [one_of(ZONE, zone)]}]
        volume = modes | {
            "capacity": size,
            "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": disk},
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
        }
        kube.api.create(manifest("v1", "PersistentVolume", disk, spec=volume))
        bound = claim | {"volumeName": disk}
        kube.api.create(manifest("v1", "PersistentVolumeClaim", disk, namespace, spec=bound))

    def volumes_are_bound():
        claims = kube.api.list("persistentvolumeclaims", namespace)
        return all(each["status"]["phase"] == "Bound" for each in claims)

    wait_until(volumes_are_bound)
    template = _template(name, cpu, memory, [native_sidecar, anti_affinity])
    spec = {"replicas": len(ZONES), "serviceName": name}
    spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    kube.api.create(manifests.workload("StatefulSet", name, namespace, template, **spec))
    wait_until(lambda: len(kube.pods(name, ready=True)) == len(ZONES), what=f"{name} to start")
    kube.add_pdb(name, namespace=namespace, **ONE_DOWN)
