"""Steering where the real scheduler and ReplicaSet controller decide, with the chart's rights."""

from karpweb.core.model import keys
from tests.harness.waiting import wait_until

TAINT = keys.STEERING_TAINTS[0]


def test_a_node_empties_with_no_eviction_and_the_stop_leaves_no_mark(kube, stack):
    kube.add_pool()
    *full, thin = kube.add_nodes(4, "m5.xlarge")
    kube.add_deployment("web", on=[*full * 4, thin, thin], cpu="250m")
    stack.start(("web", "observer")).apply_policy(mode="drive", interval=None, steering=True)

    def is_steered():
        marked = [
            keys.DELETION_COST in it["metadata"].get("annotations", {}) for it in kube.pods_on(thin)
        ]
        return all(marked) and thin in kube.tainted_nodes(TAINT)

    wait_until(is_steered, 90, what=stack.logs)
    kube.scale("web", 12)
    wait_until(lambda: not kube.pods_on(thin), what="the scale-in")
    kube.scale("web", 15)
    kube.wait_for_rollout("web")
    assert not kube.pods_on(thin) and not kube.evictions()
    assert "karpweb_steering_writes_total" in stack.request("GET", "/metrics").text

    kube.annotate("namespaces", "kube-system", {keys.PAUSED: "true"})
    wait_until(lambda: not any("steering" in it for it in kube.leftovers()), what=kube.leftovers)
    assert not any(
        keys.DELETION_COST in it["metadata"].get("annotations", {}) for it in kube.pods()
    )
