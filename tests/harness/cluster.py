"""The `kube` fixture: an empty cluster, and the means to set a scene on it and look at it."""

import json
import secrets
from contextlib import contextmanager

from tests.harness import manifests
from tests.harness.control_plane import ACCOUNTS_NAMESPACE, WRITE_VERBS
from tests.harness.fields import (
    annotations_of,
    has_condition,
    is_deleting,
    is_serving,
    is_tenant,
    labels_of,
    name_of,
    node_of,
    taints_of,
)
from tests.harness.karpenter import SEEDED, Karpenter
from tests.harness.kubelet import Kubelet
from tests.harness.manifests import DO_NOT_DISRUPT, NODEPOOL, POOL_HASH, manifest, one_of
from tests.harness.mirror import Mirror
from tests.harness.offerings import (
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    ZONE,
    ZONES,
    offer_for,
    write_catalog,
)
from tests.harness.waiting import wait_until
from tests.harness.wiping import wipe
from tests.harness.witness import Witness

MIRRORED = ("pods", "nodes", "nodeclaims", "nodepools", "poddisruptionbudgets")
RBAC = "rbac.authorization.k8s.io"
MARKABLE = """nodes nodeclaims nodepools pods deployments replicasets statefulsets daemonsets jobs
    cronjobs poddisruptionbudgets horizontalpodautoscalers namespaces"""
#: The keys under karpweb.io/ that people set. Any other is taken for a mark that karpweb made.
USERS_KEYS = """keep paused spot-percentage on-demand-base spot-fallback-after min-pod-age
    eviction-cost schedulers"""


class Kube:
    """Use it as a context manager. With `stand_in=False` the caller runs the real Karpenter."""

    def __init__(self, control_plane, *, stand_in=True):
        self.control_plane, self.api = control_plane, control_plane.api
        #: Unless a test sets this, it fails if RBAC refuses any request of karpweb's.
        self.expects_forbidden = False
        self.catalog_path = write_catalog(control_plane.folder / "catalog.csv")
        self.mirror = Mirror(control_plane.api_as("kubelet"), MIRRORED)
        self.witness = Witness(self.mirror)
        self.kubelet = Kubelet(control_plane.api_as("kubelet"), self.mirror)
        self.karpenter = (
            Karpenter(control_plane.api_as("karpenter"), self.mirror) if stand_in else None
        )
        #: What runs in threads of the test, in the order of starting.
        self.parts = list(filter(None, (self.mirror, self.kubelet, self.karpenter)))

    def __enter__(self):
        self.control_plane.start_api_server()
        wipe(self.api)
        #: The chart's main account, with every right that the chart can give it.
        self.kubeconfig = self.kubeconfig_of("karpweb")
        self.add_node_class()
        self._audit_position = self.control_plane.audit_position()
        for part in self.parts:
            part.start()
        return self

    def __exit__(self, *_):
        for part in reversed(self.parts):
            part.stop()
        forbidden = self.forbidden()
        assert self.expects_forbidden or not forbidden, f"karpweb lacks the rights to {forbidden}"

    # Setting the scene

    def add_namespace(self, name, labels=None):
        self.api.apply(manifest("v1", "Namespace", name, metadata={"labels": labels or {}}))
        wait_until(lambda: self.api.get("serviceaccounts", "default", name))

    def add_node_class(self, **spec):
        """Every cluster starts with one, which this changes."""
        self.api.apply(manifests.node_class(**spec))

    def add_pool(self, name="default", **options):
        """By default on-demand only, with no budget and Karpenter's own consolidation off."""
        self.api.create(manifests.nodepool(name, **options))

        def ready_pool():
            pool = self.api.get("nodepools", name)
            return has_condition(pool, "Ready") and POOL_HASH in annotations_of(pool) and pool

        return wait_until(ready_pool, what=f"NodePool {name}")

    def add_claim(
        self,
        name,
        instance_type="m5.xlarge",
        *,
        pool="default",
        zone=ZONES[0],
        capacity_type="on-demand",
        **options,
    ):
        pinned = {INSTANCE_TYPE: instance_type, ZONE: zone, CAPACITY_TYPE: capacity_type}
        requirements = [one_of(*pair) for pair in pinned.items()]
        owner, requests = self.api.get("nodepools", pool), self._requests_of(pinned)
        return self.api.create(manifests.node_claim(owner, name, requirements, requests, **options))

    def _requests_of(self, labels):
        """The kwok provider reports a claim's requests as its node's capacity."""
        return offer_for(labels).allocatable

    def add_nodes(self, names, instance_type="m5.xlarge", **options):
        """Takes names or a count, and returns the names of the nodes once they are Initialized.

        Those are the names given, except under the real controller, which makes up its own.
        """
        if isinstance(names, int):
            first = len(self.api.list("nodeclaims")) + 1
            names = [f"node-{number}" for number in range(first, first + names)]
        for name in names:
            self.add_claim(name + SEEDED, instance_type, **options)
        return [self.wait_for_node(name + SEEDED) for name in names]

    def add_node(self, name, instance_type="m5.xlarge", **options):
        return self.add_nodes([name], instance_type, **options)[0]

    def wait_for_node(self, claim_name):
        def node_name():
            claim = self.api.get("nodeclaims", claim_name)
            return claim and has_condition(claim, "Initialized") and claim["status"]["nodeName"]

        return wait_until(node_name, what=f"NodeClaim {claim_name} to initialize")

    def add_deployment(
        self, name, *, on=None, replicas=None, namespace="default", pdb=None, wait=True, **template
    ):
        """One pod on each node of `on`, or `replicas` pods wherever the scheduler puts them.

        `pdb` is such as {"maxUnavailable": 1}. The other options are those of `pod_template`.
        Pods have the label app=NAME.
        """
        template = manifests.pod_template(name, **template)
        if on is not None:
            replicas = len(on)
            self._place(name, namespace, template, on)
        self.api.create(
            manifests.workload("Deployment", name, namespace, template, replicas=replicas)
        )
        if wait:
            self.wait_for_rollout(name, namespace)
        if pdb is not None:
            self.add_pdb(name, namespace=namespace, **pdb)

    def _place(self, name, namespace, template, nodes):
        """Makes bound pods for a ReplicaSet to adopt, so that nothing ties their successors."""
        labels = template["metadata"]["labels"] | {"pod-template-hash": "placed"}
        hashed = template | {"metadata": template["metadata"] | {"labels": labels}}
        for node in nodes:
            pod_name = f"{name}-placed-{secrets.token_hex(3)}"
            self.api.create(manifests.pod(pod_name, namespace, hashed, node))
        wait_until(lambda: len(self.pods(name, namespace, ready=True)) == len(nodes), interval=0.05)
        spec = {"replicas": len(nodes), "selector": {"matchLabels": labels}}
        replica_set = manifests.workload("ReplicaSet", f"{name}-placed", namespace, hashed, **spec)
        replica_set["metadata"]["labels"] = labels
        self.api.create(replica_set)
        self._wait_for_status("replicasets", f"{name}-placed", namespace, "readyReplicas")

    def wait_for_rollout(self, name, namespace="default"):
        counts = ("replicas", "updatedReplicas", "availableReplicas")
        self._wait_for_status("deployments", name, namespace, *counts)

    def _wait_for_status(self, plural, name, namespace, *counts):
        def settled():
            item = self.api.get(plural, name, namespace)
            status, wanted = item["status"], item["spec"].get("replicas")
            current = status.get("observedGeneration") == item["metadata"]["generation"]
            return current and all(status.get(count, 0) == wanted for count in counts)

        wait_until(settled, what=f"{plural}/{name} to settle", interval=0.05)

    def add_pdb(self, name, *, app=None, namespace="default", **spec):
        self.api.create(manifests.disruption_budget(name, namespace, app or name, **spec))
        self._wait_for_status("poddisruptionbudgets", name, namespace)

    def add_daemonset(self, name, *, namespace="default", cpu="100m", memory="64Mi", **template):
        template = manifests.pod_template(name, cpu=cpu, memory=memory, **template)
        self.api.create(manifests.workload("DaemonSet", name, namespace, template))

    def add_job(self, name, count, *, namespace="default", **template):
        template = manifests.pod_template(name, spec={"restartPolicy": "Never"}, **template)
        spec = {"parallelism": count, "completions": count, "backoffLimit": 100}
        spec |= {"template": template}
        self.api.create(manifest("batch/v1", "Job", name, namespace, spec=spec))

    def add_pod(self, name, *, on=None, namespace="default", **template):
        """A pod with no owner. It is not waited for."""
        template = manifests.pod_template(name, **template)
        return self.api.create(manifests.pod(name, namespace, template, on))

    def scale(self, name, replicas, namespace="default"):
        self.api.patch("deployments", name, {"spec": {"replicas": replicas}}, namespace)

    def annotate(self, plural, name, annotations, namespace=None):
        """A value of None removes the annotation."""
        self.api.patch(plural, name, {"metadata": {"annotations": annotations}}, namespace)

    # Other users

    def kubeconfig_of(self, user):
        """Of "karpweb-release", "karpweb-webhook", or "admin" for a person's own commands."""
        return self.control_plane.kubeconfig_of(user)

    def kubeconfig_with(self, rules):
        """A kubeconfig that has only the rights in `rules`, the rules of a ClusterRole."""
        self.expects_forbidden = True
        name = f"limited-{secrets.token_hex(3)}"
        self.api.create(manifest("v1", "ServiceAccount", name, "default"))
        self.api.create(manifest(f"{RBAC}/v1", "ClusterRole", name, rules=rules))
        binding = {
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        }
        self.api.create(manifest(f"{RBAC}/v1", "ClusterRoleBinding", name, **binding))
        return self.kubeconfig_of_account(name)

    @contextmanager
    def forbidding(self, resource):
        """Takes a resource out of the chart's read role for a while."""
        self.expects_forbidden = True
        role = f"karpweb.{ACCOUNTS_NAMESPACE}-read"
        rules = self.api.get("clusterroles", role)["rules"]
        fewer = [r | {"resources": [n for n in r["resources"] if n != resource]} for r in rules]
        self.api.patch("clusterroles", role, {"rules": [r for r in fewer if r["resources"]]})
        try:
            yield
        finally:
            self.api.patch("clusterroles", role, {"rules": rules})

    def kubeconfig_of_account(self, name, namespace="default"):
        token = self.control_plane.token_of_account(name, namespace)
        return self.control_plane.write_kubeconfig(f"{namespace}.{name}", {"token": token})

    # Looking

    def nodes(self, pool=None):
        """By name, those on their way out included."""
        nodes = self.api.list("nodes", labelSelector=f"{NODEPOOL}={pool}" if pool else "")
        return {name_of(node): node for node in nodes}

    def claims(self):
        return {name_of(claim): claim for claim in self.api.list("nodeclaims")}

    def claim_of(self, node):
        claims = self.claims().values()
        return next(c for c in claims if c.get("status", {}).get("nodeName") == node)

    def pods(self, app=None, namespace=None, *, ready=False):
        pods = self.api.list("pods", namespace, labelSelector=f"app={app}" if app else "")
        return [pod for pod in pods if (is_serving(pod) if ready else not is_deleting(pod))]

    def pods_on(self, node):
        return [pod for pod in self.pods() if node_of(pod) == node and is_tenant(pod)]

    def held_nodes(self):
        nodes = self.nodes().items()
        return {name for name, node in nodes if annotations_of(node).get(DO_NOT_DISRUPT) == "true"}

    def tainted_nodes(self, key="karpweb.io/consolidating"):
        nodes = self.nodes().items()
        return {name for name, node in nodes if any(t["key"] == key for t in taints_of(node))}

    def cost_per_hour(self):
        return sum(offer_for(labels_of(node)).usd_per_hour for node in self.nodes().values())

    def leftovers(self):
        """Every label, annotation and taint that karpweb has left on any object."""
        return sorted(
            f"{plural}/{name_of(item)}: {key}"
            for plural in MARKABLE.split()
            for item in self.api.list(plural)
            for key in _marks_on(item)
        )

    def _requests(self, user):
        requests = self.control_plane.requests_since(self._audit_position)
        return [request for request in requests if request.is_by(user)]

    def forbidden(self):
        """What RBAC has refused karpweb in this test, reads included, as "VERB RESOURCE"."""
        return {
            f"{request.verb} {request.resource}"
            for request in self._requests("karpweb")
            if request.forbidden and not self.control_plane.was_starting_at(request.at)
        }

    def writes(self, user="karpweb", resource=None):
        """The audit log of this test, refused requests included. A user of None is anyone."""
        return [
            request
            for request in self._requests(user)
            if request.verb in WRITE_VERBS and resource in (None, request.resource)
        ]

    def evictions(self, user="karpweb"):
        """The evictions that the API server granted."""
        granted = (write for write in self.writes(user, "pods/eviction") if write.status < 300)
        return [write for write in granted if "dryRun" not in json.dumps(write.body)]


def _marks_on(item):
    template = item["spec"].get("template", {}).get("metadata", {})
    keys = [*labels_of(item), *annotations_of(item), *(taint["key"] for taint in taints_of(item))]
    keys += [*template.get("labels", {}), *template.get("annotations", {})]
    ours = (key for key in keys if key.startswith("karpweb.io/"))
    return [key for key in ours if key.removeprefix("karpweb.io/") not in USERS_KEYS.split()]
