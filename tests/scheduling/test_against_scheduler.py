"""Our verdict on whether a pod fits a node, against the real kube-scheduler's."""

import copy
import itertools
from collections import Counter
from contextlib import suppress

import pytest

from karpweb.core.scheduling import ClusterFit
from karpweb.kube.decode import decode_object
from karpweb.kube.gateway import connect
from tests.builders import why_not
from tests.harness.api import ApiError
from tests.harness.control_plane import PACKING_SCHEDULER
from tests.harness.fields import condition_of, name_of, taints_of
from tests.harness.manifests import manifest
from tests.harness.waiting import wait_until
from tests.harness.wiping import wipe
from tests.scheduling.scenes import NAMESPACES, RUNTIME_CLASS, Scene, ticket

PODS_PER_SCENE = 14
# The scheduler hears of nodes, volumes and deletions on separate watches, so it can lag behind.
MAX_ASKINGS = 3


class Bench:
    def __init__(self, control_plane):
        control_plane.start_api_server()
        self.api = control_plane.api
        self._gateway = connect(str(control_plane.kubeconfig_of("karpweb")), None)
        self._serials = itertools.count()
        self.counts, self.false_fits, self.false_refusals = Counter(), [], []
        with suppress(ApiError):
            self.api.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", RUNTIME_CLASS)

    def compare(self, seed):
        scene = Scene(seed)
        self._stage(scene)
        fit = ClusterFit(self._gateway.snapshot())
        for turn in range(PODS_PER_SCENE):
            # Rules about other pods are checked last, and would seldom get to decide.
            pod = scene.pod("probe", 0.15, among_pods=True) if turn % 2 else scene.pod("probe")
            if turn % 4 >= 2:
                pod["spec"]["schedulerName"] = PACKING_SCHEDULER
            for node_name in scene.node_names:
                self._compare_one(fit, pod, node_name)

    def _stage(self, scene):
        api = self.api
        wipe(api)
        for name, labels in NAMESPACES.items():
            api.apply(manifest("v1", "Namespace", name, metadata={"labels": labels}))
            wait_until(lambda name=name: api.get("serviceaccounts", "default", name))
        for each in (*scene.nodes, *scene.csi_nodes, *scene.volumes, *scene.claims):
            api.create(each)
        for pod in scene.residents:
            self._age(api.create(pod), scene.rng.random())
        wait_until(self._is_settled, what="volumes to bind and nodes to be ready", interval=0.05)

    def _age(self, pod, luck):
        """Some residents are terminating, finished, or waiting to shrink."""
        name, namespace = name_of(pod), pod["metadata"]["namespace"]
        if luck < 0.1:
            self.api.delete("pods", name, namespace, gracePeriodSeconds=3600)
        elif luck < 0.3:
            held = {"cpu": "2", "memory": "2Gi"}
            container = {"name": "main", "image": "x", "imageID": "", "ready": True}
            container |= {"restartCount": 0, "resources": {"requests": held}}
            resizing = {"containerStatuses": [container | {"allocatedResources": held}]}
            status = {"phase": "Succeeded"} if luck < 0.2 else resizing
            self.api.patch("pods", name, {"status": status}, namespace, subresource="status")

    def _is_settled(self):
        def has_its_taints(node):
            ours = {t["key"] for t in taints_of(node) if t["key"].startswith("node.kubernetes.io/")}
            return ours <= {"node.kubernetes.io/unschedulable"}

        claims = self.api.list("persistentvolumeclaims")
        are_bound = all(claim["status"]["phase"] == "Bound" for claim in claims)
        return are_bound and all(map(has_its_taints, self.api.list("nodes")))

    def _compare_one(self, fit, pod, node_name):
        for asking in range(MAX_ASKINGS):
            created, fits, message = self._ask(pod, node_name)
            refusal = why_not(fit, decode_object("Pod", created), node_name)
            if fits == (refusal is None):
                self.counts["asked again"] += asking > 0
                break
        self.counts["fits" if fits else "does not fit"] += 1
        self.counts[f"because it {refusal}"] += refusal is not None
        if fits != (refusal is None):
            wrong = self.false_refusals if fits else self.false_fits
            wrong.append(
                (node_name, refusal or message, created["metadata"]["labels"], pod["spec"])
            )

    def _ask(self, pod, node_name):
        probe = copy.deepcopy(pod)
        name, namespace = f"probe-{next(self._serials)}", pod["metadata"]["namespace"]
        probe["metadata"]["name"] = name
        probe["spec"]["containers"][0]["resources"]["limits"][ticket(node_name)] = "1"
        created = self.api.create(probe)

        def decision():
            return condition_of(self.api.get("pods", name, namespace), "PodScheduled")

        condition = wait_until(decision, what=f"a verdict on {name}", interval=0.01)
        self.api.delete("pods", name, namespace, gracePeriodSeconds=0)
        return created, condition["status"] == "True", condition.get("message")


@pytest.fixture
def bench(control_plane):
    yield Bench(control_plane)
    wipe(control_plane.api)


def check(bench, seeds, least_verdicts):
    for seed in seeds:
        bench.compare(seed)
    print(*(f"{count:5} {what}" for what, count in bench.counts.most_common() if count), sep="\n")
    assert bench.false_fits == []
    assert bench.false_refusals == []
    answers = bench.counts["fits"], bench.counts["does not fit"]
    assert sum(answers) >= least_verdicts
    assert min(answers) >= 0.25 * sum(answers)


def test_a_few_scenes_get_the_schedulers_verdicts(bench):
    check(bench, range(3), least_verdicts=160)


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("first_seed", range(100, 500, 40))
def test_thousands_of_verdicts_agree_with_the_schedulers(bench, first_seed):
    check(bench, range(first_seed, first_seed + 40), least_verdicts=2500)
