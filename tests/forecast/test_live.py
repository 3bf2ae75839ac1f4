"""Launching ahead through the observer and a worker, with the chart's rights."""

from tests.harness.waiting import wait_until

RISING = """
import time, django
django.setup()
from apps.clusters.services import get_cluster
from apps.policies.services import DEMAND
from karpweb.core.forecast.cycles import SLOT_SECONDS, DemandHistory, Slot
history = DemandHistory()
for ago in range(8, -1, -1):
    history.note(time.time() - ago * SLOT_SECONDS, Slot(15_000 - ago * 1500, 0, 0))
DEMAND.save(get_cluster("default"), {"default": history})
"""


def test_a_rise_in_the_stored_past_gets_one_node_which_is_kept_until_it_is_not_wanted(kube, stack):
    kube.add_pool()
    nodes = kube.add_nodes(2, "c5.2xlarge")
    kube.add_deployment("web", on=nodes * 15, cpu="500m")
    policy = {"mode": "drive", "interval": "5s", "forecast": True, "launchAheadPercent": 100}
    stack.start(("web", "worker", "beat")).python("-c", RISING)
    stack.apply_policy(**policy)
    stack.spawn("observer", "observer")

    [run] = wait_until(lambda: stack.get("runs/?cause=forecast")["results"], 90, what=stack.logs)
    run = stack.wait_for_run(run["id"])
    [ahead] = kube.nodes().keys() - nodes
    assert (run["status"], run["message"]) == ("succeeded", f"Launched {ahead} ahead of a rise.")

    def is_kept():
        rows = stack.get("nodes/")["results"]
        return "needed-soon" in [it["code"] for row in rows for it in row["blockers"]]

    wait_until(is_kept, what=stack.logs, interval=0.5)
    wait_until(lambda: not kube.leftovers(), what=kube.leftovers, interval=0.5)
    stack.apply_policy(**policy | {"launchAheadPercent": 0})
    wait_until(lambda: ahead not in kube.nodes(), 90, what=stack.logs, interval=0.5)
    assert not kube.evictions()
