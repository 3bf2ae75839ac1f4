import pytest
from msgspec.structs import replace

from karpweb.core.disruption.joining import choices_of_step
from karpweb.core.model.plan import Move, Step
from tests import builders as b


def pool_of(size):
    return b.cluster(*(b.node(f"node-{number}") for number in range(size)))


def step(number, to="node-99"):
    move = Move(pod=f"shop/web-{number}", source=f"node-{number}", to=to)
    return Step(nodepool="default", moves=(move,), remove=(move.source,), savings_per_hour=0.25)


@pytest.mark.parametrize(("size", "joined"), [(100, 1), (199, 1), (200, 2), (350, 3)])
def test_a_step_is_joined_for_every_hundred_nodes(size, joined):
    steps = [step(number) for number in range(5)]
    first, rest = next(choices_of_step(steps, pool_of(size)))
    assert first.remove == tuple(f"node-{number}" for number in range(joined))
    assert (len(first.moves), first.savings_per_hour) == (joined, 0.25 * joined)
    assert rest == steps[joined:]


def test_a_step_that_needs_a_new_node_is_left_out_and_each_step_can_still_go_alone():
    steps = [step(0), step(1, to="new-1"), step(2)]
    (first, rest), *alone = choices_of_step(steps, pool_of(300))
    assert (first.remove, rest) == (("node-0", "node-2"), [steps[1]])
    assert [each for each, _ in alone] == steps


@pytest.mark.parametrize(("nodes_each", "joined"), [(1, 10), (3, 3), (6, 1)])
def test_a_joined_step_removes_no_more_nodes_than_any_step_may(nodes_each, joined):
    steps = [
        replace(step(number), remove=tuple(f"node-{number}-{n}" for n in range(nodes_each)))
        for number in range(15)
    ]
    first, rest = next(choices_of_step(steps, pool_of(1500)))
    assert (len(first.remove), rest) == (joined * nodes_each, steps[joined:])
