"""Replays: the scenarios, the executor's rules in simulated time, recordings and the choice."""

from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from karpweb.core.eligibility.protection import hold_patch
from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import Budget, Node, Pod
from karpweb.core.policy import DAY, HOUR, Mode, SingleReplica, Window
from karpweb.core.pricing.catalog import Catalog
from karpweb.simulation.replay import recommend, variants
from karpweb.simulation.replay.playing import replay
from karpweb.simulation.replay.results import Reading, Result, figures_between
from karpweb.simulation.replay.variants import PolicyVariant, named, of_policy
from karpweb.simulation.scenarios.demand import Pause, Scale, Scenario, SetPolicy, Trigger
from karpweb.simulation.scenarios.library import SCENARIOS, build_scenario
from karpweb.simulation.scenarios.recording import Stretch, demand_in, joined
from karpweb.simulation.scenarios.traces import autoscaled
from tests import builders as b
from tests.simulation.rigged import stage

EAGER = of_policy("eager", b.policy(headroom_percent=1))


def thin(seconds=HOUR, **fields):
    pool = b.nodepool(consolidate_after="0s")
    snapshot = b.cluster(pool, *map(b.node, "abcd"), b.deployment("web", list("aabbccdd")))
    fields = {"demand": [], "catalog": b.CATALOG} | fields
    return Scenario(name="thin", snapshot=snapshot, end=b.NOW + seconds, **fields)


def test_an_untouched_cluster_costs_its_price_times_the_time():
    closed = b.policy(windows=(Window(allow=False, start=0, end=b.NOW + DAY),))
    result = replay(thin(10 * HOUR), of_policy("closed", closed))
    assert result.whole.compute_cost == pytest.approx(4 * 0.192 * 10)
    assert result.first_half.compute_cost == pytest.approx(result.second_half.compute_cost)
    assert (result.whole.evictions, result.whole.worst_workload) == (0, None)


def test_a_run_saves_money_without_a_pending_pod():
    figures = replay(thin(), EAGER).whole
    assert figures.compute_cost < 0.5 * 4 * 0.192
    assert figures.pending_seconds == 0
    assert figures.worst_workload.workload == "shop/Deployment/web"


@pytest.mark.parametrize("variant", [EAGER, named("karpenter-default")], ids=lambda c: c.name)
def test_a_pause_binds_every_variant_until_it_ends(variant):
    result = replay(thin(controls=[Pause(b.NOW, b.NOW + HOUR / 2)]), variant)
    assert result.first_half.evictions == 0 < result.second_half.evictions


def test_gate_mode_lets_karpenter_have_only_what_the_policy_lets_go():
    gate = b.policy(mode=Mode.GATE, underutilized_after_seconds=HOUR / 2 + 60)
    result = replay(thin(), of_policy("gate", gate))
    assert result.first_half.evictions == 0 < result.second_half.evictions


def test_triggers_belong_to_the_policy_in_force():
    manual = b.policy(interval_seconds=None)
    scenario = thin(controls=[SetPolicy(0, "default", manual), Trigger(b.NOW + 2000, "default")])
    result = replay(scenario, PolicyVariant("current"))
    assert result.first_half.evictions == 0 < result.second_half.evictions
    assert replay(scenario, of_policy("same", manual)).whole.evictions == 0


def test_a_node_launched_soon_after_a_removal_counts_as_needed_again():
    scenario = thin(demand=[Scale(b.NOW + 1200, "shop/Deployment/web", 32)])
    assert replay(scenario, named("karpenter-default")).whole.nodes_needed_again > 0


def test_no_policy_sees_the_future():
    later = [Scale(b.NOW + HOUR / 2 + 1, "shop/Deployment/web", 40)]
    assert replay(thin(demand=later), EAGER).first_half == replay(thin(), EAGER).first_half


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_is_decided_by_its_seed_and_survives_storage(name):
    days = 0.02 if name == "week" else 1
    first, other = (build_scenario(name, seed, days=days) for seed in (1, 2))
    stored = msgspec.msgpack.decode(msgspec.msgpack.encode(first), type=Scenario)
    assert stored == build_scenario(name, 1, days=days)
    assert first.demand != other.demand


@pytest.mark.parametrize("name", ["default", "karpenter-default"])
def test_a_replay_repeats_exactly(name):
    scenario = build_scenario("sawtooth", days=0.1)
    assert replay(scenario, named(name)) == replay(scenario, named(name))


def test_a_catalog_too_small_for_the_pods_is_refused():
    with pytest.raises(InputError, match="no offering that can run"):
        build_scenario("sawtooth", catalog=Catalog(offerings=(b.offering("m5.large"),)))


@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), name=st.sampled_from(["eager", "karpenter-default"]))
def test_no_node_is_overfull_and_runs_keep_the_executors_rules(seed, name):
    cluster, _ = stage(build_scenario("sawtooth", seed, days=0.05), named(name) or EAGER)
    watch = cluster.watch()
    before = watch.poll().snapshot
    for _ in range(400):
        cluster.advance(cluster.now + 10)
        snapshot, changes, _ = watch.poll()
        for node in snapshot.nodes.values():
            used = sum(dict(pod.spec.requests)["cpu"] for pod in snapshot.pods_on(node.name))
            assert used <= node.allocatable["cpu"]
        evicted = [
            new
            for old, new in changes
            if isinstance(new, Pod) and new.disruption_reason and not old.disruption_reason
        ]
        deleted = [new for _, new in changes if isinstance(new, Node) and new.deleted_at]
        if name == "eager":
            assert max(Counter(map(before.workload_key, evicted)).values(), default=0) <= 1
            assert all(
                snapshot.nodes[p.node_name].has_taint(keys.CONSOLIDATING_TAINT) for p in evicted
            )
            assert not any(p.needs_moving for node in deleted for p in snapshot.pods_on(node.name))
        before = snapshot


def record(scenario, variant, gap=()):
    cluster, _ = stage(scenario, variant)
    watch = cluster.watch()
    stretches = [Stretch(keyframe=watch.poll().snapshot)]
    for tick in range(int((scenario.end - scenario.start) / 5)):
        cluster.advance(cluster.now + 5)
        snapshot, changes, _ = watch.poll()
        if gap and tick == gap[-1]:
            stretches.append(Stretch(keyframe=snapshot, follows_gap=True))
        elif tick not in gap:
            stretches[-1].demand += demand_in(changes, snapshot)
    snapshot, demand = joined(stretches)
    return replace(scenario, snapshot=snapshot, demand=demand)


def test_a_recording_holds_demand_and_none_of_the_evictions():
    assert record(thin(), named("karpenter-default")).demand == []


def test_a_recording_starts_without_our_holds_and_with_what_they_replaced():
    own = {keys.DO_NOT_DISRUPT: "True"}
    nodes = b.node("plain"), b.node("protected", annotations=own)
    held = [replace(each, annotations=each.annotations | hold_patch(each)) for each in nodes]
    snapshot, _ = joined([Stretch(keyframe=b.cluster(*held))])
    assert [node.annotations for node in snapshot.nodes.values()] == [{}, own]


def test_a_recording_does_not_take_our_surge_for_demand():
    singles = [b.deployment(f"single-{name}", [name]) for name in "ab"]
    snapshot = b.cluster(b.nodepool(), *map(b.node, "ab"), *singles)
    scenario = replace(thin(), snapshot=snapshot)
    surging = of_policy("surging", b.policy(single_replica=SingleReplica.SURGE))
    cluster, _ = stage(scenario, surging)
    cluster.advance(scenario.end)
    assert cluster.evicted
    assert {event.replicas for event in record(scenario, surging).demand} == {1}


@pytest.mark.parametrize(("name", "days"), [("sawtooth", 0.1), ("cron", 0.05), ("rollout", 0.45)])
def test_a_recording_replays_as_the_cluster_ran(name, days):
    scenario, variant = build_scenario(name, days=days), named("karpenter-when-empty:5m")
    real, replayed = (replay(each, variant).whole for each in (scenario, record(scenario, variant)))
    assert replayed.compute_cost == pytest.approx(real.compute_cost, rel=0.05)


def test_what_a_gap_hid_happens_at_its_end():
    scenario = thin(demand=[Scale(b.NOW + 100, "shop/Deployment/web", 3)])
    cluster, _ = stage(record(scenario, EAGER, gap=range(10, 40)), EAGER)
    cluster.advance(b.NOW + 190)
    assert cluster.get_workload("shop/Deployment/web").replicas == 8
    cluster.advance(b.NOW + 210)
    assert cluster.get_workload("shop/Deployment/web").replicas == 3


def test_an_hpa_scales_up_at_once_and_down_after_five_minutes():
    rates = [(0, 100), (60, 105), (120, 300), *((at, 100) for at in range(180, 541, 60))]
    assert [n for _, n in autoscaled(rates, 10)] == [10, 10, 30, 30, 30, 30, 30, 30, 10, 10]


def entry(variant, first, second):
    def figures(usd, evictions, launches=0, pending_seconds=0):
        before = Reading(0, 0, 0, Counter(), 0, 0, 0)
        after = Reading(1, usd, pending_seconds, Counter(web=evictions), launches, 0, 0)
        return figures_between(before, after)

    halves = {"first_half": figures(*first), "second_half": figures(*second)}
    return variant, Result(policy=variant.name, whole=figures(0, 0), **halves)


def sweep(karpenter_15m):
    return [
        entry(named("karpenter-default"), (100, 1000), (100, 1000)),
        entry(named("karpenter-default:15m"), (103, 500), karpenter_15m),
        entry(of_policy("eager", b.policy()), (101, 300), (90, 1)),
        entry(of_policy("calm", b.policy()), (104, 100), (106, 150)),
        entry(of_policy("idle", b.policy()), (130, 0), (100, 0)),
    ]


def test_the_choice_uses_the_first_half_and_the_report_the_second():
    found = recommend.recommend(sweep((105, 400)))
    assert (found.policy, found.figures.evictions, found.within_tolerance) == ("calm", 150, True)
    assert (found.rival, found.karpenter_suffices) == ("karpenter-default:15m", None)


def test_it_says_when_karpenter_does_as_well_or_nothing_is_cheap_enough():
    assert recommend.recommend(sweep((106, 155))).karpenter_suffices == "karpenter-default:15m"
    found = recommend.recommend(sweep((105, 400)), cost_tolerance_percent=0)
    assert (found.policy, found.within_tolerance) == ("eager", False)


@pytest.mark.parametrize("churn", [(300, 0), (0, 80_000)])
def test_launches_and_waiting_count_against_a_policy(churn):
    flapping = entry(of_policy("flapping", b.policy()), (99, 0, *churn), (99, 0, *churn))
    assert recommend.recommend([*sweep((105, 400)), flapping]).policy == "calm"


def test_a_sweep_always_tries_the_policy_in_force():
    today = b.policy(empty_after_seconds=77, payback_time_seconds=1234)
    assert today in [each.policies.get("") for each in recommend.sweep(today)]


def test_karpenters_settings_are_written_in_its_own_units():
    yaml = variants.named("karpenter-balanced:1d90s").karpenter.as_yaml()
    assert "consolidationPolicy: Balanced\n    consolidateAfter: 24h1m30s" in yaml


def test_one_run_carries_out_a_plan_of_hundreds_of_nodes_a_few_at_a_time():
    names = [f"node-{number:03}" for number in range(400)]
    apps = [b.deployment(f"app-{n}", names[n : n + 2]) for n in range(0, len(names), 2)]
    pool = b.nodepool(budgets=(Budget("1%"),))
    scenario = Scenario(
        name="large",
        snapshot=b.cluster(pool, *map(b.node, names), *apps),
        catalog=replace(b.CATALOG, offerings=(b.offering("m5.xlarge"),)),
        end=b.NOW + 3 * HOUR,
        demand=[],
        controls=[
            SetPolicy(0, "default", b.policy(interval_seconds=None)),
            Trigger(b.NOW + 60, "default"),
        ],
    )
    cluster, _ = stage(scenario, PolicyVariant("current"))
    cluster.advance(b.NOW + 600)
    # A step takes 18 s or more, so one node a step would leave 370.
    assert len(cluster.list_nodes()) < 365
    cluster.advance(scenario.end)
    assert len(cluster.list_nodes()) < 70
    assert cluster.world.meter.evictions.total() == len(names) - len(cluster.list_nodes())
    assert cluster.world.meter.pending_seconds(cluster.now) == 0
