import pytest
from msgspec.structs import replace

from karpweb.core.disruption.recovery import Stage, recovery_from, state_before
from karpweb.core.model.objects import Owner
from tests import builders as build

OLD, SIBLING = build.pod("old", "a"), build.pod("sibling", "b")
LEAVING = replace(OLD, deleted_at=build.NOW)
REFUSED = build.pod("new", "", ready=False, unschedulable_since=build.NOW)


@pytest.mark.parametrize(
    ("pods", "replicas", "stage"),
    [
        ([LEAVING, SIBLING], 2, Stage.UNPLACED),
        ([SIBLING, build.pod("new", "", ready=False)], 2, Stage.UNPLACED),
        ([LEAVING, SIBLING, REFUSED], 2, Stage.UNSCHEDULABLE),
        ([SIBLING, build.pod("new", "b", ready=False)], 2, Stage.STARTING),
        ([replace(SIBLING, ready=False), build.pod("new", "b")], 2, Stage.STARTING),
        ([LEAVING, SIBLING, build.pod("new", "b")], 2, Stage.RECOVERED),
        ([SIBLING, build.pod("old", "b", uid="reborn")], 2, Stage.RECOVERED),
        ([SIBLING], 1, Stage.RECOVERED),
        ([], 0, Stage.RECOVERED),
        ([SIBLING], None, Stage.UNPLACED),
    ],
)
def test_a_workload_is_whole_once_it_has_as_many_ready_pods_as_before(pods, replicas, stage):
    assert recovery_from(state_before(OLD, [OLD, SIBLING]), pods, replicas).stage == stage


def test_a_sibling_that_turns_ready_does_not_stand_in_for_the_replacement():
    departure = state_before(OLD, [OLD, replace(SIBLING, ready=False)])
    pods = [SIBLING, build.pod("new", "b", ready=False)]
    assert recovery_from(departure, pods, 2).stage == Stage.STARTING


def test_the_replacement_of_a_pod_that_was_not_ready_need_only_be_placed():
    crashing = replace(OLD, ready=False)
    pods = [SIBLING, build.pod("new", "b", ready=False)]
    assert (
        recovery_from(state_before(crashing, [crashing, SIBLING]), pods, 2).stage == Stage.RECOVERED
    )


def test_a_replacement_may_wait_for_the_volume_of_the_terminating_pod():
    departure = state_before(OLD, [OLD, SIBLING])
    holding = replace(LEAVING, volume_claims=("data",))
    assert recovery_from(departure, [holding, SIBLING, REFUSED], 2).stage == Stage.UNPLACED
    assert recovery_from(departure, [SIBLING, REFUSED], 2).stage == Stage.UNSCHEDULABLE


@pytest.mark.parametrize("owner", [None, Owner("Job", "report")])
def test_a_pod_that_nothing_need_replace_is_done_with_once_it_is_gone(owner):
    departure = state_before(replace(OLD, owner=owner), [OLD])
    assert recovery_from(departure, [LEAVING], None).stage == Stage.STARTING
    assert recovery_from(departure, [], None).stage == Stage.RECOVERED


def test_a_scale_ups_pod_is_not_taken_for_the_replacement():
    old, other = build.pod("web-0", "a"), build.pod("web-1", "b")
    extra = build.pod("web-3", "", ready=False, phase="Pending", unschedulable_since=build.NOW)
    before, replacement = state_before(old, [old, other]), build.pod("web-2", "b")
    assert recovery_from(before, [other, extra, replacement], 3) == (Stage.RECOVERED, replacement)
    assert recovery_from(before, [other, extra], 3) == (Stage.UNSCHEDULABLE, extra)


@pytest.mark.parametrize("host", ["", "b"])
def test_only_the_pod_of_the_same_name_replaces_one_of_a_stateful_set(host):
    owned = {"app": "db", "owner": Owner("StatefulSet", "db")}
    old, other = build.pod("db-0", "a", **owned), build.pod("db-1", "b", **owned)
    refused = None if host else build.NOW
    extra = build.pod("db-2", host, ready=bool(host), unschedulable_since=refused, **owned)
    before, back = state_before(old, [old, other]), build.pod("db-0", "b", uid="new", **owned)
    assert recovery_from(before, [other, extra], 3) == (Stage.UNPLACED, None)
    assert recovery_from(before, [other, extra, back], 3) == (Stage.RECOVERED, back)
