"""The default policy on a cluster as people run it, under the chart's accounts."""

from collections import Counter

import pytest

from benchmarks.rotation import all_drifting, measure
from karpweb.files.catalogs import read_catalog
from karpweb.kube.gateway import connect
from tests.harness.fields import is_deleting, is_tenant, labels_of
from tests.harness.waiting import wait_until
from tests.live import production_like
from tests.live.production_like import POOLS, STAYING

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]

# No node is as old as the default asks, and `auto` would wait for a waste that is seconds old to
# last. Nothing else differs from the defaults.
POLICY = {"version": "v2", "base": {}, "mode": "drive", "minNodeAge": "0s", "paybackTime": "25m"}


@pytest.fixture(
    params=[
        pytest.param("stand-in", marks=pytest.mark.long),
        pytest.param("real", marks=pytest.mark.karpenter),
    ]
)
def kube(request):
    return request.getfixturevalue("kube" if request.param == "stand-in" else "real_kube")


def set_consolidate_after(kube, duration):
    for pool in POOLS:
        kube.api.patch("nodepools", pool, {"spec": {"disruption": {"consolidateAfter": duration}}})


def ready_pods_by_app(kube):
    return Counter(labels_of(pod)["app"] for pod in kube.pods(ready=True) if is_tenant(pod))


def first_scheduled_run(stack, pool):
    """Returns its id. No second run follows, which could make up for what the first one missed."""
    stack.apply_policy(pool, **POLICY)
    (run,) = wait_until(lambda: stack.get(f"runs/?nodepool={pool}")["results"], what=stack.logs)
    stack.apply_policy(pool, **POLICY, interval=None)
    return run["id"]


def assert_an_upgrade_moves_each_pod_once_in_replay(kube):
    """It shares the test below, since building this cluster takes a minute."""
    scenario = all_drifting(
        connect(str(kube.kubeconfig)).snapshot(), read_catalog(kube.catalog_path), hours=3
    )
    ours, karpenter = (measure(scenario, name) for name in ("managed", "karpenter-default"))
    print(ours, karpenter, sep="\n")
    assert ours["drifted_nodes_left"] == {"local-storage": 2, "job-pod": 1, "bare-pod": 1}
    assert ours["pods_evicted_again"] == 0 and ours["evictions"] < karpenter["evictions"]


def test_the_defaults_realise_their_plan_and_harm_nothing(kube, stack):
    production_like.build(kube)
    cost_before, pods_before, witness = kube.cost_per_hour(), ready_pods_by_app(kube), kube.witness
    witness.reset()
    assert_an_upgrade_moves_each_pod_once_in_replay(kube)
    stack.start()

    run_ids = [first_scheduled_run(stack, pool) for pool in POOLS]
    set_consolidate_after(kube, "30s")
    runs = [stack.wait_for_run(run_id, timeout=700) for run_id in run_ids]
    wait_until(lambda: not any(map(is_deleting, kube.claims().values())), what="nodes to go")

    planned = sum(run["planned_savings_per_hour"] for run in runs)
    realised = cost_before - kube.cost_per_hour()
    print(f"Of {cost_before:.3f} USD/h, {planned=:.3f} {realised=:.3f}")
    print(*(run["message"] for run in runs), sep="\n")
    assert [run["status"] for run in runs] == ["succeeded"] * len(POOLS)
    assert planned >= 0.3 * cost_before
    assert realised >= 0.9 * planned
    assert sum(run["realised_savings_per_hour"] for run in runs) == pytest.approx(realised)

    assert witness.pdb_breaches == [] and witness.deleted_with_pods == {}
    assert ready_pods_by_app(kube) == pods_before
    assert all(ready >= pods_before[app] - 1 for app, ready in witness.fewest_ready.items())
    assert not witness.departures_by_app().keys() & set(STAYING)
    assert sorted(each.pod for each in witness.departures) == sorted(
        each.name for each in kube.evictions()
    )
    assert {write.user for write in kube.writes()} == {"system:serviceaccount:platform:karpweb"}
    assert kube.writes(resource="nodepools") == []

    # The holds are meant to stay for as long as Karpenter would consolidate too.
    wait_until(lambda: kube.held_nodes() == set(kube.nodes()), what="a hold on every node")
    set_consolidate_after(kube, "Never")
    for pool in POOLS:
        stack.apply_policy(pool, **POLICY, interval=None, steering=False)
    wait_until(lambda: not kube.leftovers() and not kube.held_nodes(), what=kube.leftovers)
