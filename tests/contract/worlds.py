"""One way to set a scene and let time pass, on a simulated cluster and on an API server."""

from karpweb.core.model import keys
from karpweb.core.model.objects import Budget, Requirement
from karpweb.files.catalogs import read_catalog
from karpweb.kube.gateway import connect
from karpweb.simulation.karpenter import Karpenter
from tests import builders
from tests.harness import waiting
from tests.harness.offerings import write_catalog
from tests.simulation.rigged import RiggedCluster

# Longer than Karpenter's 10 s between looks and 15 s of validation.
KARPENTER_REACTS_SECONDS = 35


class SimulatedWorld:
    def __init__(self, folder):
        self._catalog = read_catalog(write_catalog(folder / "catalog.csv"))

    def begin(self, nodes=0, web_on=(), pdb=False, consolidate_after="Never", cpu_limit=None):
        names = [f"node-{number}" for number in range(nodes)]
        pool = builders.nodepool(
            annotations={keys.NODEPOOL_HASH: "1", keys.NODEPOOL_HASH_VERSION: "v3"},
            requirements=(Requirement(keys.CAPACITY_TYPE, "In", (keys.ON_DEMAND,)),),
            budgets=(Budget("100%"),),
            consolidate_after=consolidate_after,
            limits={"cpu": cpu_limit * 1000} if cpu_limit else {},
        )
        parts = [pool, *(builders.node(name, zone="us-east-1a") for name in names)]
        if web_on:
            parts.append(builders.deployment("web", [names[number] for number in web_on]))
        if pdb:
            count = len(web_on)
            counts = {"current_healthy": count, "expected_pods": count}
            parts.append(builders.pdb("web", 1, desired_healthy=count - 1, **counts))
        self.gateway = RiggedCluster(builders.cluster(*parts), self._catalog)
        Karpenter(self.gateway)
        return names

    def keep_new_pods_unready(self):
        self.gateway.faults.pods_never_ready = True

    def run_out_of_capacity(self):
        self.gateway.faults.no_capacity = True

    def unlaunchable(self):
        """Changes to a claim that make its launch fail over and over."""
        self.gateway.faults.never_launch = True
        return {}

    def allow_launches(self):
        self.gateway.faults.never_launch = False

    def wait_until(self, condition):
        for _ in range(240):
            if value := condition():
                return value
            self.gateway.advance(self.gateway.now + 1)
        raise AssertionError("It did not happen in four simulated minutes")

    def stays_true(self, condition):
        for _ in range(3 * KARPENTER_REACTS_SECONDS):
            assert condition()
            self.gateway.advance(self.gateway.now + 1)


class ServedWorld:
    """With the stand-in or with Karpenter's own controller."""

    def __init__(self, kube):
        self._kube, self._stand_in = kube, kube.karpenter
        self.gateway = connect(str(kube.kubeconfig))
        if self._stand_in:
            self._stand_in.provisions = True

    def begin(self, nodes=0, web_on=(), pdb=False, consolidate_after="Never", cpu_limit=None):
        limits = {"limits": {"cpu": cpu_limit}} if cpu_limit else {}
        self._kube.add_pool(consolidate_after=consolidate_after, **limits)
        names = self._kube.add_nodes(nodes)
        if web_on:
            budget = {"maxUnavailable": 1} if pdb else None
            self._kube.add_deployment("web", on=[names[number] for number in web_on], pdb=budget)
        return names

    def keep_new_pods_unready(self):
        known = {pod["metadata"]["uid"] for pod in self._kube.pods()}
        self._kube.kubelet.keeps_unready = lambda pod: pod["metadata"]["uid"] not in known

    def run_out_of_capacity(self):
        if self._stand_in:
            self._stand_in.lacks_capacity = True
        else:  # which the kwok provider reports as insufficient capacity
            self._kube.api.patch("kwoknodeclasses", "default", {"metadata": {"finalizers": None}})
            self._kube.api.delete("kwoknodeclasses", "default")

    def unlaunchable(self):
        if self._stand_in:
            self._stand_in.never_launches = True
        return {"types": ("no.such-type",)}

    def allow_launches(self):
        if self._stand_in:
            self._stand_in.never_launches = False

    def wait_until(self, condition):
        return waiting.wait_until(condition, 150, interval=0.2)

    def stays_true(self, condition):
        waiting.stays_true(condition, 2.5 if self._stand_in else KARPENTER_REACTS_SECONDS)
