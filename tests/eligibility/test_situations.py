"""Each control over simulated time: the harm without it, and its absence with it.

The real timers, gates and planner run here, beside models of the scheduler and of Karpenter.
"""

import pytest
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Budget, Owner, Requirement
from karpweb.core.policy import DAY, HOUR, MINUTE, Mode, PodHandling, SingleReplica, Window
from karpweb.core.pricing.catalog import Catalog
from karpweb.simulation.cluster.conditions import Timings
from karpweb.simulation.replay.variants import of_policy
from karpweb.simulation.scenarios.demand import Pause, RollOut, Scale, Scenario, StartTasks
from tests import builders as b
from tests.builders import NOW
from tests.simulation.rigged import stage

ONE_SIZE = Catalog(offerings=(b.offering("m5.xlarge"),))
WEB = "shop/Deployment/web"
# Nothing but the field under test may tell two plays apart.
BASE = {
    "interval_seconds": 10,
    "payback_time_seconds": None,
    "job_pods": PodHandling.BLOCK,
    "rollout_timeout_seconds": None,
}


class Play:
    """Times are seconds after the start."""

    def __init__(self, *parts, demand=(), controls=(), catalog=ONE_SIZE, **fields):
        snapshot = b.cluster(*parts)
        if fields.get("mode") == Mode.GATE:
            pools = {n: replace(p, consolidate_after="0s") for n, p in snapshot.nodepools.items()}
            snapshot = replace(snapshot, nodepools=pools)
        scenario = Scenario(
            name="test",
            snapshot=snapshot,
            catalog=catalog,
            demand=sorted(demand, key=lambda event: event.at),
            controls=controls,
            end=NOW + 2 * DAY,
            timings=Timings(interruption_factor=0),
        )
        self.cluster, controller = stage(scenario, of_policy("test", b.policy(**BASE | fields)))
        controller.trigger.latest_seconds = 10
        self.meter = self.cluster.world.meter

    def until(self, seconds):
        self.cluster.advance(NOW + seconds)
        return self

    @property
    def nodes(self):
        return set(self.cluster.world.live.nodes)

    @property
    def evictions(self):
        return self.meter.evictions.total()

    def evictions_of(self, app):
        return self.meter.evictions[f"shop/Deployment/{app}"]

    @property
    def usd(self):
        return self.meter.compute_usd(self.cluster.now)


def tasks(at, count=1, seconds=60, cpu=3500, **rules):
    like = b.pod("task", "", app="task", owner=Owner("Job", "task"), spec=b.spec(cpu, **rules))
    return StartTasks(NOW + at, like, seconds, count)


def nodes(names, *kind, **fields):
    return [b.node(name, *kind, **fields) for name in names]


def thin(names="abc", **fields):
    return [*nodes(names), *b.deployment("web", names, pod_spec=b.spec(1000), **fields)]


def cron(**fields):
    every_five_minutes = [tasks(at) for at in range(0, 3600, 300)]
    return Play(b.nodepool(), demand=every_five_minutes, **fields).until(HOUR)


@pytest.mark.parametrize("mode", [Mode.DRIVE, Mode.GATE])
def test_empty_after_keeps_the_node_that_cron_jobs_come_back_to(mode):
    assert cron(mode=mode).meter.launches == 12
    patient = cron(mode=mode, empty_after_seconds=10 * MINUTE)
    assert patient.meter.launches == 1
    assert patient.until(HOUR + 12 * MINUTE).nodes == set()


def sawtooth(**fields):
    """An autoscaler needs a second node for five minutes in every ten."""
    demand = [Scale(NOW + 300 * turn, WEB, 6 if turn % 2 else 3) for turn in range(1, 12)]
    web = b.deployment("web", "aab", pod_spec=b.spec(1000))
    return Play(nodes("ab"), web, demand=demand, **fields).until(HOUR)


def test_underutilized_after_rides_out_a_sawtooth():
    assert sawtooth().meter.launches >= 5
    patient = sawtooth(underutilized_after_seconds=15 * MINUTE, empty_after_seconds=15 * MINUTE)
    assert (patient.meter.launches, patient.evictions) == (0, 0)


def test_the_two_timers_are_separate():
    timers = {"empty_after_seconds": 15 * MINUTE, "underutilized_after_seconds": 12 * HOUR}
    play = Play(thin("ab"), b.node("empty"), interval_seconds=60, **timers)
    assert play.until(14 * MINUTE).nodes == {"a", "b", "empty"}
    assert play.until(18 * MINUTE).nodes == play.until(11.9 * HOUR).nodes == {"a", "b"}
    assert len(play.until(12.1 * HOUR).nodes) == 1


A_LITTLE_CHEAPER = Catalog(
    offerings=(b.offering("m5.xlarge"), b.offering("m6.xlarge", usd_per_hour=0.186))
)


@pytest.mark.parametrize(
    "control",
    [
        {"min_savings_percent": 5},
        {"launch_cost_usd": 0.02, "payback_time_seconds": 2 * HOUR},
        {"eviction_cost_usd": 0.01, "payback_time_seconds": 2 * HOUR},
    ],
)
def test_a_saving_too_small_for_its_churn_is_left(control):
    parts = b.node("a"), b.deployment("web", "aaa", pod_spec=b.spec(1000))
    eager = Play(*parts, catalog=A_LITTLE_CHEAPER).until(5 * MINUTE)
    assert (eager.meter.launches, eager.evictions) == (1, 3)
    careful = Play(*parts, catalog=A_LITTLE_CHEAPER, **control).until(5 * MINUTE)
    assert (careful.meter.launches, careful.evictions) == (0, 0)


def test_a_longer_payback_time_lets_the_same_saving_through():
    parts = b.node("a"), b.deployment("web", "aaa", pod_spec=b.spec(1000))
    fields = {"launch_cost_usd": 0.02, "payback_time_seconds": 4 * HOUR}
    assert Play(*parts, catalog=A_LITTLE_CHEAPER, **fields).until(5 * MINUTE).meter.launches == 1


def test_a_replacement_is_never_replaced_in_turn():
    play = Play(b.node("a", "m5.4xlarge"), b.deployment("web", "aaa"), catalog=b.CATALOG)
    assert play.until(10 * MINUTE).meter.launches == 1
    assert (play.until(25 * MINUTE).meter.launches, play.evictions) == (1, 3)


def test_the_threshold_leaves_three_nodes_at_sixty_percent():
    parts = nodes("abc"), b.deployment("spark", "aaaabbbbcccc", pod_spec=b.spec(600))
    packed = Play(*parts).until(20 * MINUTE)
    assert (len(packed.nodes), packed.evictions) == (2, 4)
    left = Play(*parts, utilization_threshold_percent=50).until(20 * MINUTE)
    assert (len(left.nodes), left.evictions) == (3, 0)


@pytest.mark.parametrize("expensive", ["left", "right"])
@pytest.mark.parametrize(
    ("pod_fields", "rules", "node_marks"),
    [
        ({"annotations": {keys.EVICTION_COST: "0.1"}}, {}, {}),
        ({"annotations": {keys.DELETION_COST: "2000000000"}}, {}, {}),
        ({}, {"priority": 1_000_000_000}, {}),
        ({}, {}, {keys.EVICTION_COST: "0.1"}),
    ],
    ids=["eviction-cost", "deletion-cost", "priority", "node"],
)
def test_of_two_equal_nodes_the_more_expensive_to_move_stays(
    expensive, pod_fields, rules, node_marks
):
    cheap = "left" if expensive == "right" else "right"
    play = Play(
        [b.node(expensive, annotations=node_marks), b.node(cheap)],
        b.deployment("spark", [expensive] * 2, pod_spec=b.spec(**rules), **pod_fields),
        b.deployment("web", [cheap] * 2),
        eviction_cost_usd=0.002,
        payback_time_seconds=2 * HOUR,
    ).until(10 * MINUTE)
    assert (play.nodes, play.evictions_of("spark")) == ({expensive}, 0)


def test_the_nearly_empty_node_goes_and_the_full_one_stays():
    web = b.deployment("web", ["old"] * 6 + ["new"])
    play = Play(nodes(["new", "old"]), web).until(10 * MINUTE)
    assert (play.nodes, play.evictions) == ({"old"}, 1)


@pytest.mark.parametrize(
    ("parts", "control"),
    [
        (thin("ab", started_at=NOW), {"min_pod_age_seconds": 600}),
        (thin("ab", started_at=NOW, annotations={keys.MIN_POD_AGE: "10m"}), {}),
        ([*thin("ab"), *nodes("ab", created_at=NOW)], {"min_node_age_seconds": 600}),
        ([*thin("ab"), b.node("a", created_at=NOW)], {"delay_after_add_seconds": 600}),
        (thin("ab", started_at=NOW), {"delay_after_pod_change_seconds": 600}),
    ],
    ids=["pool", "workload", "node", "after-add", "after-pod-change"],
)
def test_young_pods_and_nodes_get_their_ten_minutes(parts, control):
    assert Play(thin("ab", started_at=NOW)).until(MINUTE).evictions == 1
    play = Play(parts, **control)
    assert play.until(599).evictions == 0
    assert play.until(660).evictions == 1


def twice_thin(**fields):
    """One node can go at once, and another after two minutes."""
    web = b.deployment("web", "aabbcc", pod_spec=b.spec(1000))
    return Play(nodes("abc"), web, demand=[Scale(NOW + 120, WEB, 2)], **fields)


@pytest.mark.parametrize("field", ["delay_after_delete_seconds", "interval_seconds"])
def test_a_delay_or_an_interval_spaces_removals(field):
    assert len(twice_thin().until(5 * MINUTE).nodes) == 1
    spaced = twice_thin(**{field: 20 * MINUTE})
    assert len(spaced.until(19 * MINUTE).nodes) == 2
    assert len(spaced.until(25 * MINUTE).nodes) == 1


def test_delay_after_failure_stops_a_failing_launch_from_being_tried_at_once():
    def launches(**fields):
        play = Play(
            b.node("a", "m5.4xlarge"), b.deployment("web", "aa"), catalog=b.CATALOG, **fields
        )
        play.cluster.faults.never_initialize = True
        return play.until(9 * MINUTE).meter.launches

    assert launches(launch_timeout_seconds=60) > 1
    assert launches(launch_timeout_seconds=60, delay_after_failure_seconds=10 * MINUTE) == 1


def test_launches_in_one_pool_do_not_delay_another():
    gpu = b.nodepool("gpu")
    only_gpu = {"node_selector": ((keys.NODEPOOL, "gpu"),)}
    growth = [tasks(at, seconds=HOUR, **only_gpu) for at in range(0, 1200, 120)]
    timers = {"delay_after_add_seconds": 10 * MINUTE, "empty_after_seconds": 5 * MINUTE}
    play = Play(gpu, b.node("idle"), demand=growth, **timers).until(8 * MINUTE)
    assert play.meter.launches >= 4 and "idle" not in play.nodes


def ci(**fields):
    """A burst of eight builds, and a smaller one twenty minutes later."""
    demand = [tasks(0, 8, 300), tasks(25 * MINUTE, 4, 300)]
    return Play(b.nodepool(), demand=demand, **fields).until(4 * HOUR)


@pytest.mark.parametrize("mode", [Mode.DRIVE, Mode.GATE])
def test_spare_capacity_spares_cold_starts_and_costs_less_than_a_fixed_timer(mode):
    cold, fixed = ci(mode=mode), ci(mode=mode, empty_after_seconds=HOUR)
    decaying = ci(mode=mode, spare_capacity_half_life_seconds=20 * MINUTE)
    assert (cold.meter.launches, decaying.meter.launches, fixed.meter.launches) == (12, 8, 8)
    assert decaying.usd < 0.75 * fixed.usd
    assert decaying.nodes == set()


def test_spare_capacity_halves_in_each_half_life():
    play = Play(b.nodepool(), demand=[tasks(0, 8, 300)], spare_capacity_half_life_seconds=1200)
    assert [len(play.until(420 + 1200 * n).nodes) for n in range(4)] == [7, 4, 2, 1]


def rollout(**fields):
    """Nodes become removable while a Deployment is halfway through a release."""
    names = [f"n{index}" for index in range(8)]
    web = b.deployment("web", names * 5, pod_spec=b.spec(400))
    slow = {"underutilized_after_seconds": 10}
    return Play(nodes(names), web, demand=[RollOut(NOW, WEB)], **slow | fields)


def evictions_while_rolling(play):
    second = 1
    while play.until(second).cluster.get_workload(WEB).rolling_out:
        second += 1
    return play.evictions


def test_no_pod_is_evicted_in_mid_rollout():
    assert evictions_while_rolling(rollout()) > 0
    waiting = rollout(wait_for_rollouts=True)
    assert evictions_while_rolling(waiting) == 0
    assert len(waiting.until(30 * MINUTE).nodes) < 8


def test_a_stuck_rollout_does_not_block_for_ever():
    play = rollout(wait_for_rollouts=True, rollout_timeout_seconds=10 * MINUTE)
    play.cluster.faults.pods_never_ready = True
    assert play.until(9 * MINUTE).evictions == 0
    assert play.cluster.get_workload(WEB).rolling_out
    assert play.until(15 * MINUTE).evictions > 0


@pytest.mark.parametrize("mode", [Mode.DRIVE, Mode.GATE])
def test_a_pause_keeps_both_sides_of_a_blue_green_switch(mode):
    assert Play(thin(), mode=mode).until(5 * MINUTE).evictions > 0
    paused = Play(thin(), mode=mode, controls=[Pause(NOW, NOW + 30 * MINUTE)])
    assert paused.until(30 * MINUTE - 1).evictions == 0
    assert len(paused.until(40 * MINUTE).nodes) == 1


@pytest.mark.parametrize("mode", [Mode.DRIVE, Mode.GATE])
def test_a_workload_is_restarted_only_so_often_in_a_day(mode):
    unlimited = sawtooth(mode=mode)
    limited = sawtooth(mode=mode, max_evictions_per_workload_per_day=2)
    assert unlimited.evictions >= 5 and 0 < limited.evictions <= 2


def test_a_single_replica_is_not_taken_down():
    parts = nodes("ab"), b.deployment("one", "a"), b.deployment("two", "b")
    assert Play(*parts).until(5 * MINUTE).evictions == 1
    assert Play(*parts, single_replica=SingleReplica.BLOCK).until(10 * MINUTE).evictions == 0


@pytest.mark.parametrize(
    ("field", "kind"),
    [
        ("bare_pods", {"owner": None}),
        ("job_pods", {"owner": Owner("Job", "report")}),
        ("local_storage", {"pod_spec": b.spec(local_storage=("emptyDir",))}),
    ],
)
def test_work_that_would_be_lost_stays_unless_the_policy_says_otherwise(field, kind):
    made = b.deployment("work", "ab", **kind)
    parts = nodes("ab"), made if "pod_spec" in kind else made[2:]
    assert Play(*parts, **{field: PodHandling.EVICT}).until(10 * MINUTE).evictions == 1
    assert Play(*parts, **{field: PodHandling.BLOCK}).until(10 * MINUTE).evictions == 0


@pytest.mark.parametrize("mode", [Mode.DRIVE, Mode.GATE])
def test_a_budget_of_one_is_one_at_a_time_and_the_cap_is_for_each_window(mode):
    hourly = (Window(allow=True, schedule="0 * * * *", duration_seconds=30 * MINUTE),)
    one_size = (Requirement(keys.INSTANCE_TYPE, "In", ("m5.xlarge",)),)
    parts = b.nodepool(budgets=(Budget("1"),), requirements=one_size), thin("abcd")
    assert len(Play(*parts, mode=mode, windows=hourly).until(30 * MINUTE).nodes) == 1
    capped = Play(*parts, mode=mode, windows=hourly, max_nodes_per_window=1)
    assert [len(capped.until(hour * HOUR - 1).nodes) for hour in (1, 2, 3)] == [3, 2, 1]
