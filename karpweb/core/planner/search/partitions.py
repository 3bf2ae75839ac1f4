"""Cuts a pool into partitions: packing problems small enough to search well."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from karpweb.core.model import keys
from karpweb.core.planner.candidates import Candidate
from karpweb.core.planner.context import PlanningContext, Pool
from karpweb.core.planner.economics import per_hour
from karpweb.core.planner.launch_choice import LaunchChooser
from karpweb.core.planner.packing import Bin, Item
from karpweb.core.scheduling.model import NodeInfo

MAX_SOURCES = 130
MAX_OTHER_HOSTS = 130
# Of this many wasteful nodes, those of one step can mostly pay for the launches of all.
SMALL_PARTITION = 20
# The search avoids an eviction that saves less than this share of the average pod's cost.
EVICTION_FRICTION = 0.02
# With few evictions allowed, nodes with this many times as many pods are considered.
_CHOICE = 6


@dataclass(eq=False, slots=True)
class Member:
    """A candidate within a partition."""

    source: Candidate
    # Its free room, should it stay.
    space: Bin
    items: tuple[Item, ...]
    # What its removal saves, less the priced churn.
    gain_per_hour: float


@dataclass(eq=False, slots=True)
class Partition:
    """A packing problem, with its share of the pool's limits."""

    members: list[Member]
    running: list[Bin]
    chooser: LaunchChooser
    evictions: float
    removals: float
    # How much allocatable the partition may give up, where the pool must keep some.
    spare: dict[str, float]


def divide(
    context: PlanningContext, pool: Pool, staying: Collection[Candidate]
) -> list[tuple[list[Candidate], list[NodeInfo]]]:
    """Each partition's candidates, and further hosts for their pods: fair samples of the pool."""
    sources = [source for source in _worth_searching(context, pool) if source not in staying]
    if not sources:
        return []
    # Other pools' candidates are left for their own turn.
    elsewhere = (
        it for it in context.candidates if it.nodepool != pool.name and context.is_free(it)
    )
    hosts = roomiest(context, pool, {source.host for source in (*sources, *elsewhere)})
    count = math.ceil(len(sources) / MAX_SOURCES)
    return [(sources[n::count], hosts[n::count][:MAX_OTHER_HOSTS]) for n in range(count)]


def subdivide(sources: Sequence[Candidate], size: int) -> list[list[Candidate]]:
    """Splits the nodes by zone, and then into parts of at most that size."""
    by_zone = defaultdict(list)
    for source in sources:
        by_zone[source.host.node.zone].append(source)
    counts = [math.ceil(len(its) / min(size, SMALL_PARTITION)) for its in by_zone.values()]
    pairs = zip(by_zone.values(), counts, strict=True)
    return [its[n::count] for its, count in pairs for n in range(count)]


def roomiest(
    context: PlanningContext, pool: Pool, excluded: Collection[NodeInfo]
) -> list[NodeInfo]:
    """Hosts that take pods. Tainted ones of other pools come last, as the pods may not go there."""
    state = context.state
    state.keep_headroom(pool.headroom)
    room = {
        host: min(state.cpu[slot] / state.mean_cpu, state.memory[slot] / state.mean_memory)
        for host, slot in state.slots.items()
        if state.is_open[slot] and state.pods[slot] > 0 and host not in excluded
    }
    return sorted(
        (host for host in room if room[host] >= 0),
        key=lambda host: (host.node.nodepool != pool.name and bool(host.taints), -room[host]),
    )


def build_partition(
    context: PlanningContext,
    pool: Pool,
    sources: Sequence[Candidate],
    hosts: Sequence[NodeInfo],
    share: float,
    slack: float,
) -> Partition:
    """Sets up the problem. `share` is its part of what is left of the pool's limits."""
    context.state.keep_headroom(pool.headroom)
    sources = [source for source in sources if context.is_free(source)]
    movables = [movable for source in sources for movable in source.movables]
    problem = context.problem(pool, sources, movables, [*(it.host for it in sources), *hosts])
    for kind in problem.kinds:
        assert kind.template is not None
        kind.usd_per_hour += pool.price_of_breadth(kind.template)
    problem.leave_free(slack)
    items = [tuple(problem.item(movable, pool.rates) for movable in it.movables) for it in sources]
    mean_value = sum(item.value for own in items for item in own) / max(len(movables), 1)
    members = []
    for source, space, own in zip(sources, problem.running, items, strict=False):
        price = source.usd_per_hour or 0.0
        churn = pool.churn_weight * per_hour(source.drain_usd, source.payback_seconds)
        churn += EVICTION_FRICTION * mean_value * len(own)
        # A step must beat the larger of its churn and its least saving, not their sum, and the
        # search counts the churn of launches apart. The last term only breaks ties.
        least = price * pool.policy.min_savings_percent / 100 - 2 * pool.launch_per_hour
        gain = price - max(churn, least) - churn / 100
        if source.due_for:
            # Its pods move in any case, and it takes none.
            gain, space.pods = price, 0
        members.append(Member(source, space, own, gain))
    remaining = pool.remaining
    spare = {} if any(source.due_for for source in sources) else remaining.spare
    return Partition(
        members=members,
        running=problem.running,
        chooser=LaunchChooser(problem.kinds, pool.rates, context.reservation_slots),
        evictions=remaining.evictions * share,
        removals=remaining.removals * share,
        spare={name: max(amount, 0) * share for name, amount in spare.items()},
    )


def _worth_searching(context: PlanningContext, pool: Pool) -> Iterator[Candidate]:
    pods, count, remaining = 0, 0, pool.remaining
    for source in context.candidates:
        is_open = (
            context.is_free(source) and context.state.is_open[context.state.slots[source.host]]
        )
        if (
            source.nodepool == pool.name
            and (source.due_for or (source.usd_per_hour and is_open))
            and context.is_free(source)
            and not remaining.refusal_to_drain((source,))
            and not _has_hostname_affinity(source)
        ):
            yield source
            pods, count = pods + len(source.movables), count + 1
            has_choice = (
                pods > _CHOICE * remaining.evictions or count > _CHOICE * remaining.removals
            )
            if has_choice and count >= MAX_SOURCES:
                return


def _has_hostname_affinity(source: Candidate) -> bool:
    """Whether a pod must join another. Only the greedy search can handle that."""
    return any(t.topology_key == keys.HOSTNAME for it in source.movables for t in it.shape.seeks)
