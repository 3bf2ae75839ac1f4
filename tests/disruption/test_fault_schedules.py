"""Seeded schedules of faults, and proof that their checks find the faults that they are for."""

import pytest

from karpweb.core.disruption import actions, mark_controller, marks, pauses, view
from karpweb.core.model import keys
from karpweb.core.model.snapshot import Snapshot
from tests.disruption.faults import WRITE_FAULTS, WRITES
from tests.disruption.schedules import Schedule, play

QUICK_SEEDS = range(400)


def test_the_promises_hold_under_every_kind_of_fault():
    seen = play(QUICK_SEEDS)
    assert all(seen[each] for each in (*WRITES, *WRITE_FAULTS, "several steps", "holding"))
    assert seen["launched ahead"] and seen["drifted"] and seen["expiring"]
    crashes = [f"crash-{when} {write}" for when in ("before", "after") for write in WRITES]
    assert [each for each in crashes if not seen[each]] == []
    assert seen["succeeded"] > len(QUICK_SEEDS) / 3


@pytest.mark.long
def test_the_promises_hold_in_ten_thousand_schedules():
    seen = play(range(10_000))
    print(sorted(seen.items()))
    assert seen["succeeded"] > 10_000 / 3


def mark_surges_with_an_annotation(patch):
    def apply(self, gateway):
        gateway.scale(self.workload, self.replicas, {keys.SURGED: self.run_id})

    patch.setattr(actions.Scale, "apply", apply)


def lift_holds_on_unreadable_state(patch):
    patch.setattr(mark_controller, "ESSENTIAL_KINDS", ())


def leave_the_marks_of_unknown_runs(patch):
    real = Schedule.mark_inputs

    def mark_inputs(self, snapshot):
        unknown = marks.runs_with_marks(snapshot) - self.known_runs
        inputs = real(self, snapshot)
        return marks.MarkInputs(holds=inputs.holds, active_runs=inputs.active_runs | unknown)

    patch.setattr(Schedule, "mark_inputs", mark_inputs)


def take_a_node_outside_its_pool_for_one_that_never_registered(patch):
    def in_pools(self, snapshot):
        nodes = [node for node in self.reader.list_nodes() if node.nodepool]
        fresh = Snapshot.of([*nodes, *self.reader.list_claims()])
        return view.replace(snapshot, nodes=fresh.nodes, claims=fresh.claims)

    def is_deletable(reader, claim, node_name, run_id, real=actions.is_deletable):
        return not node_name or real(reader, claim, node_name, run_id)

    patch.setattr(view.ClusterView, "with_machines", in_pools)
    patch.setattr(actions, "is_deletable", is_deletable)


def say_holding_while_a_run_cleans_up(patch):
    real = marks.mark_changes
    # With the taints off before the surge is undone, no node shows that a run is at work.
    patch.setattr(marks, "mark_changes", lambda *given: real(*given)[::-1])
    patch.setattr(pauses, "_run_to_wait_for", lambda *_: "")


def say_holding_by_the_watch_alone(patch):
    patch.setattr(mark_controller, "with_fresh_machines", lambda _, snapshot: snapshot)


@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (mark_surges_with_an_annotation, "never came to rest.*surged"),
        (lift_holds_on_unreadable_state, "hold"),
        (leave_the_marks_of_unknown_runs, "never came to rest"),
        (take_a_node_outside_its_pool_for_one_that_never_registered, "deleted with pods"),
        (say_holding_while_a_run_cleans_up, "while a pause was holding"),
        (say_holding_by_the_watch_alone, "are not held"),
    ],
)
def test_the_checks_find_a_planted_fault(monkeypatch, plant, finding):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=finding):
        play(range(2000))
