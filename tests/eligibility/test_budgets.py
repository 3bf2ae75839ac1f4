import pytest

from karpweb.core.model import keys
from karpweb.core.model.objects import Budget, Taint
from karpweb.core.policy import DAY, HOUR
from karpweb.core.policy.budgets import UNLIMITED, allowed_disruptions, unbudgeted_spans
from tests.builders import NOW, claim_for, cluster, node, nodepool

NIGHTLY = Budget("2", "0 22 * * *", "2h")


def allowed(budgets, healthy, *others, now=NOW, reason="Underutilized"):
    pool = nodepool(budgets=tuple(budgets))
    snapshot = cluster(pool, [node(f"n{index}") for index in range(healthy)], *others)
    return allowed_disruptions(pool, snapshot, now, reason)


def test_percentages_round_up_and_disrupted_nodes_are_subtracted_once_each():
    assert allowed([Budget("10%")], 3) == 1
    assert allowed([Budget("20%")], 19) == 4
    assert allowed([Budget("20%")], 18, node("sick", ready=False)) == 3
    assert allowed([Budget("20%")], 18, node("both", ready=False, deleted_at=NOW)) == 3
    assert allowed([Budget("1")], 1, node("x", ready=False), node("y", ready=False)) == 0


def test_a_node_whose_claim_is_being_deleted_uses_the_budget():
    assert allowed([Budget("2")], 3, node("x"), claim_for(node("x"), deleted_at=NOW)) == 1


def test_uninitialized_and_terminating_nodes_are_not_counted():
    starting = node("new", ready=False, labels={keys.INITIALIZED: "false"})
    ending = node("old", deleted_at=NOW)
    claim = claim_for(ending, conditions=frozenset({"InstanceTerminating"}))
    assert allowed([Budget("10%")], 10, starting, ending, claim) == 1


def test_our_own_taints_use_no_budget():
    taints = tuple(Taint(key, "NoSchedule") for key in keys.OUR_TAINTS)
    assert allowed([Budget("1")], 3, node("tainted", taints=taints)) == 1


def test_the_strictest_active_budget_for_the_reason_wins():
    budgets = [Budget("5"), NIGHTLY, Budget("0", reasons=("Drifted",))]
    assert [allowed(budgets, 9, now=NOW + hour * HOUR) for hour in (21, 22, 23, 24)] == [5, 2, 2, 5]
    assert allowed(budgets, 9, reason="Drifted") == 0


def test_outside_a_scheduled_budget_nothing_is_limited():
    assert allowed([NIGHTLY], 9) == UNLIMITED
    gaps = unbudgeted_spans(nodepool(budgets=(NIGHTLY,)), NOW, NOW + DAY, "Empty")
    assert gaps == [(NOW, NOW + 22 * HOUR)]


@pytest.mark.parametrize(
    "budget",
    [
        Budget("5", "0 0 * * sat-sun", "1h"),
        Budget("5", "0 0 * * 7", "1h"),
        Budget("5", "0 0 L * *", "1h"),
        Budget("5", "@daily", "1d"),
        Budget("5", "", "1h"),
        Budget("many", reasons=("Drifted",)),
    ],
)
def test_one_budget_that_karpenter_cannot_read_allows_nothing(budget):
    assert allowed([Budget("5"), budget], 9) == 0


@pytest.mark.parametrize(
    ("schedule", "days"),
    [
        ("@daily", [1, 2, 3, 4, 5, 6, 7]),
        ("0 0 ? * WED", [2]),
        ("0 0 */2 * 3", [1, 2, 3, 5, 7]),
        ("0 0 * * 5/2", [4]),
    ],
)
def test_schedules_are_read_in_karpenters_dialect(schedule, days):
    freeze = [Budget("0", schedule, "1h0m0s")]
    assert [d for d in range(1, 8) if not allowed(freeze, 1, now=NOW + (d - 1) * DAY)] == days
