import random

import pytest
from msgspec.structs import replace

from karpweb.core.eligibility.timers import cache
from karpweb.core.eligibility.timers.placement import FreeRoom
from karpweb.core.eligibility.timers.unneeded import UnneededNodeTracker
from karpweb.core.model import keys
from karpweb.core.model.objects import Budget, Owner, PodTerm, Requirement, Spread, Taint
from karpweb.core.model.snapshot import Change
from karpweb.core.policy import PodHandling
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import ClusterFit
from tests.builders import (
    CATALOG,
    MIB,
    NOW,
    ZONES,
    claim_for,
    node,
    nodepool,
    offering,
    pod,
    policy,
    selector,
    spec,
    why_not,
)
from tests.eligibility.timeline import Timeline

POLICY = policy(empty_after_seconds=30, underutilized_after_seconds=30)
NO_PRICES = Catalog()


def sized(name, host, cpu, memory_mib=None, app="web", **rules):
    return pod(name, host, app=app, spec=spec(cpu, memory_mib or cpu * 4, **rules))


def pair(**options):
    """Each node's pod fits on the other."""
    parts = node("a"), node("b"), sized("one", "a", 1500), sized("two", "b", 1500)
    return Timeline(*parts, **{"policy": POLICY} | options)


@pytest.mark.parametrize("catalog", [CATALOG, NO_PRICES], ids=["priced", "unpriced"])
@pytest.mark.parametrize("host", ["a", "b"])
def test_four_seconds_of_need_restart_the_timer(host, catalog):
    line, burst = pair(catalog=catalog), sized("burst", host, 2000)
    line.at(25, put=[burst]).at(29, delete=[burst])

    assert line.at(30).codes("a") == ["underutilized-after"]
    assert line.at(58).codes("a") == ["underutilized-after"]
    assert line.at(59).codes("a") == []


def test_a_timer_that_only_samples_would_miss_that_need():
    assert pair().at(30).codes("a") == []


def test_need_that_begins_and_ends_within_one_observation_counts():
    line, burst = pair(), sized("burst", "b", 2000)
    assert line.at(25, put=[burst], delete=[burst]).since("a") == 25


def test_a_pod_that_leaves_room_enough_restarts_nothing():
    assert pair().at(10, put=[sized("small", "b", 500)]).since("a") == 0


def test_a_broken_placement_is_mended_without_a_restart():
    line = pair().at(1, put=[node("c"), sized("three", "c", 1600)])
    assert line.at(10, put=[sized("burst", "b", 2500)]).since("a") == 0
    assert line.at(20, put=[sized("more", "c", 2400)]).since("a") == 0  # by a smaller node
    assert line.at(25, put=[sized("own", "a", 2500)]).since("a") is None


def test_a_gap_restarts_the_timers():
    line = pair().at(1, put=[node("empty")]).at(20, gap=True)
    assert (line.since("a"), line.since("empty")) == (20, 20)


def test_a_pod_on_an_empty_node_restarts_its_timer_but_a_daemon_does_not():
    line, job = Timeline(node("a"), policy=POLICY), sized("job", "a", 100)
    line.at(5, put=[pod("agent", "a", owner=Owner("DaemonSet", "agent"))])
    assert line.since("a") == 0
    assert line.at(10, put=[job], delete=[job]).since("a") == 10
    assert line.at(39).codes("a") == ["empty-after"]
    assert line.at(40).codes("a") == []


def test_an_empty_node_is_timed_from_when_it_is_initialized():
    starting = node("a", labels={keys.INITIALIZED: "false"})
    assert Timeline(starting, policy=POLICY).at(50, put=[node("a")]).since("a") == 50


def test_an_empty_node_is_no_home_for_other_pods():
    line = Timeline(node("a"), node("b"), sized("one", "a", 3000), policy=POLICY)
    assert line.since("a") is None
    assert line.codes("a") == ["not-underutilized"]


@pytest.mark.parametrize(
    "changed",
    [
        node("b", ready=False),
        node("b", unschedulable=True),
        node("b", taints=(Taint("dedicated", "NoSchedule"),)),
        node("b", deleted_at=NOW),
        claim_for(node("b"), deleted_at=NOW),
        claim_for(node("b"), conditions=frozenset({"Drifted"})),
    ],
)
def test_losing_the_receiver_stops_the_timer(changed):
    assert pair(catalog=NO_PRICES).at(5, put=[changed]).since("a") is None


def test_a_drifted_node_is_timed_and_receives_pods_only_while_a_budget_forbids_drift():
    frozen = nodepool(budgets=(Budget("0", "0 0 * * *", "1h", ("Drifted",)),))
    drifted = claim_for(node("b"), conditions=frozenset({"Drifted"}))
    line = pair(catalog=NO_PRICES).at(5, put=[frozen, drifted])
    assert (line.since("a"), line.since("b")) == (0, 0)
    assert (line.at(3600).since("a"), line.since("b")) == (None, None)
    assert (line.at(86_400).since("a"), line.since("b")) == (86_400, 86_400)


def test_our_own_taints_and_holds_stop_no_timer():
    marks = {keys.DO_NOT_DISRUPT: "true", keys.HELD: "true"}
    taints = (Taint(keys.CONSOLIDATING_TAINT, "NoSchedule", "run"),)
    tainted = [node(name, taints=taints, annotations=marks) for name in "ab"]
    assert pair(catalog=NO_PRICES).at(5, put=tainted).since("a") == 0


def test_headroom_is_left_on_the_receiver():
    assert pair(catalog=NO_PRICES, policy=replace(POLICY, headroom_percent=30)).since("a") is None


def test_passing_the_threshold_restarts_the_timer():
    line = pair(policy=replace(POLICY, utilization_threshold_percent=50))
    extra = sized("extra", "a", 600)
    assert line.at(10, put=[extra]).codes("a") == ["utilization"]
    assert line.at(14, delete=[extra]).since("a") == 14


@pytest.mark.parametrize(
    "fields", [{"annotations": {keys.DO_NOT_DISRUPT: "true"}}, {"owner": Owner("Job", "ci")}]
)
def test_a_pod_that_may_not_be_evicted_restarts_the_timer_as_it_ends(fields):
    line = pair(policy=replace(POLICY, job_pods=PodHandling.BLOCK))
    visitor = pod("ci", "a", spec=spec(10, 10), **fields)
    assert line.at(10, put=[visitor]).since("a") == 0
    assert line.at(14, put=[replace(visitor, phase="Succeeded")]).since("a") == 14


def test_a_newcomer_that_repels_our_pod_breaks_the_placement():
    repelling = (PodTerm(keys.HOSTNAME, selector("lonely")),)
    parts = node("a"), node("b"), sized("one", "a", 500, app="lonely"), sized("two", "b", 500)
    line = Timeline(*parts, policy=POLICY, catalog=NO_PRICES)
    assert line.since("a") == 0
    assert line.at(5, put=[sized("x", "b", 10, anti_affinity=repelling)]).since("a") is None


def test_a_change_on_a_distant_node_can_break_a_spread():
    rules = {"spreads": (Spread(keys.ZONE, selector=selector("db")),), "app": "db"}
    far = sized("far", "c", 10, **rules)
    line = Timeline(
        [node("a"), node("b"), node("c", zone=ZONES[1])],
        [sized("near", "a", 500, **rules), sized("next", "b", 500, **rules), far],
        sized("filler", "c", 3900),
        policy=POLICY,
        catalog=NO_PRICES,
    )
    assert line.since("a") == 0
    assert line.at(5, delete=[far]).since("a") is None


def test_a_node_that_only_a_smaller_one_can_replace_has_a_timer():
    line = Timeline(node("a", "m5.2xlarge"), sized("one", "a", 1000), policy=POLICY)
    burst = sized("burst", "a", 6000)
    assert line.since("a") == 0
    assert line.at(25, put=[burst]).since("a") is None
    assert line.at(29, delete=[burst]).since("a") == 29


def test_a_pod_that_no_cheaper_type_suits_gives_no_timer():
    picky = sized("one", "a", 1000, node_selector=((keys.INSTANCE_TYPE, "m5.2xlarge"),))
    assert Timeline(node("a", "m5.2xlarge"), picky, policy=POLICY).since("a") is None


def test_three_nodes_that_only_together_make_two_have_timers():
    pool = nodepool(requirements=(Requirement(keys.INSTANCE_TYPE, "In", ("m5.xlarge",)),))
    pods = [sized(f"{name}-big", name, 2100) for name in "ab"] + [sized("c-big", "c", 2100)]
    large = Catalog(offerings=(offering("m5.xlarge"), offering("m5.2xlarge")))
    assert Timeline([node(n) for n in "abc"], pods, policy=POLICY, catalog=large).since("a") == 0
    assert Timeline(pool, node("a"), pods[:1], policy=POLICY).since("a") is None


def test_nodes_full_of_different_resources_have_timers():
    def sold(name, memory_gib, usd):
        room = {"memory_mib": memory_gib * 1024, "alloc_memory_mib": memory_gib * 1024}
        return offering(name, usd_per_hour=usd, **room)

    def running(name, kind, memory_gib):
        room = {"cpu": 4000, "memory": memory_gib * 1024 * MIB, "pods": 110}
        return node(name, kind, allocatable=room, capacity=room)

    offers = sold("c5.xlarge", 8, 0.17), sold("r5.xlarge", 32, 0.25), sold("m5.2xlarge", 40, 0.38)
    line = Timeline(
        [running("cpu", "c5.xlarge", 8), running("memory", "r5.xlarge", 32)],
        [sized("compute", "cpu", 4000, 1024), sized("cache", "memory", 500, 32 * 1024)],
        policy=POLICY,
        catalog=Catalog(offerings=offers),
    )
    assert (line.since("cpu"), line.since("memory")) == (0, 0)


def test_a_full_node_whose_pods_can_be_split_has_a_timer_while_the_room_lasts():
    pods = sized("x", "a", 2000, 8192), sized("y", "a", 2000, 8192), sized("z", "b", 2000, 8192)
    line, burst = Timeline(node("a"), node("b"), *pods, policy=POLICY), sized("burst", "b", 2000)
    assert line.since("a") == 0
    assert line.at(25, put=[burst]).at(29, delete=[burst]).since("a") == 29


def test_a_full_node_with_some_pods_that_may_use_spot_has_a_timer():
    pool = nodepool(requirements=(Requirement(keys.CAPACITY_TYPE, "In", ("spot", "on-demand")),))
    spot = offering("m5.large", capacity_type="spot", usd_per_hour=0.03)
    steady = sized("x", "a", 2000, 8192, node_selector=((keys.CAPACITY_TYPE, "on-demand"),))
    pods = [steady, sized("y", "a", 2000, 8192)]
    catalog = Catalog(offerings=(*CATALOG.offerings, spot))
    assert Timeline(pool, node("a"), pods, policy=POLICY, catalog=catalog).since("a") == 0


def test_a_repack_waits_again_after_the_load_falls():
    pods = [sized(name, name, 2100) for name in "abc"]
    peak = sized("peak", "a", 1500)
    line = Timeline([node(name) for name in "abc"], pods, peak, policy=POLICY)
    assert line.since("a") == 0
    assert line.at(100, delete=[peak]).since("a") == 100


def test_a_node_that_has_only_just_become_deletable_waits_whatever_else_it_could_do():
    long_wait = replace(POLICY, underutilized_after_seconds=1800)
    burst = sized("burst", "b", 2000)
    line = pair(policy=long_wait).at(1, put=[burst]).at(4000, put=[sized("small", "b", 10)])
    assert line.codes("a") == []
    assert line.at(4001, delete=[burst]).codes("a") == ["underutilized-after"]


def test_full_nodes_have_no_timer():
    full = [sized(name, name, 4000, 16384) for name in "ab"]
    assert Timeline(node("a"), node("b"), full, policy=POLICY).since("a") is None


def test_timers_survive_a_change_of_policy_that_they_still_meet():
    line = pair(catalog=NO_PRICES)
    line.policies = {"default": replace(POLICY, headroom_percent=10)}
    assert line.at(10).since("a") == 0
    line.policies = {"default": replace(POLICY, headroom_percent=30)}
    assert line.at(20).since("a") is None


def test_timers_that_no_policy_uses_build_no_model(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ClusterFit, "__init__", None)
        line = pair(policy=policy()).at(5, put=[sized("new", "a", 10)])
    assert line.since("a") is None
    assert line.timers.activity().pools["default"].pod_added_at == NOW + 5
    line.policies = {"default": POLICY}
    assert line.at(10).since("a") == 10


def test_a_policy_with_only_empty_after_places_no_pod(monkeypatch):
    monkeypatch.setattr(FreeRoom, "place", None)
    line = pair(policy=policy(empty_after_seconds=30)).at(5, put=[node("empty")])
    assert (line.since("a"), line.since("empty")) == (None, 5)


def test_an_event_rechecks_only_the_nodes_that_it_touches(monkeypatch):
    parts = []
    for team in range(20):
        own = {"node_selector": (("team", str(team)),)}
        for name in (f"{team}-a", f"{team}-b"):
            parts += [node(name, labels={"team": str(team)}), sized(name, name, 1500, **own)]
    line, judged, judge = Timeline(*parts, policy=POLICY), set(), UnneededNodeTracker._set_method

    def watched(self, candidate, **found):
        judged.add(candidate.host.name)
        judge(self, candidate, **found)

    monkeypatch.setattr(UnneededNodeTracker, "_set_method", watched)
    line.at(5, put=[sized("burst", "7-b", 2000, node_selector=(("team", "7"),))])
    assert judged == {"7-a", "7-b"}


def test_evictions_are_counted_once_and_survive_a_restart():
    limited = replace(POLICY, max_evictions_per_workload_per_day=1)
    line = pair(policy=limited)
    marked = replace(sized("one", "a", 1500), disruption_reason="EvictionByEvictionAPI")
    line.at(5, put=[marked]).at(6, put=[replace(marked, deleted_at=NOW)]).at(9, delete=[marked])

    restarted = pair(policy=limited, history=line.timers.history(), start=100)
    assert restarted.timers.activity().evictions == {"shop/ReplicaSet/web-rs": [NOW + 5]}
    assert restarted.at(86_404).codes("b") == ["daily-limit"]
    assert restarted.at(86_405).codes("b") == []


def test_a_node_that_left_during_a_gap_is_noticed():
    line = pair()
    line.snapshot = line.snapshot.changed([Change(node("b"), None)])
    assert line.at(9, gap=True).timers.activity().pools["default"].node_removed_at == NOW + 9


@pytest.mark.parametrize("seed", range(6))
def test_every_kept_placement_is_one_that_a_fresh_model_accepts(seed, monkeypatch):
    monkeypatch.setattr(cache, "REBUILD_AFTER_CHANGES", 150)
    chance = random.Random(seed)
    kinds = {
        "plain": {},
        "lonely": {"anti_affinity": (PodTerm(keys.HOSTNAME, selector("lonely")),)},
        "spread": {"spreads": (Spread(keys.ZONE, 2, selector=selector("spread")),)},
    }
    nodes = [node(f"n{index}", zone=ZONES[index % 3]) for index in range(6)]
    line, checked = Timeline(nodes, policy=POLICY, catalog=NO_PRICES), 0
    for second in range(1, 200):
        snapshot, host = line.snapshot, chance.choice(nodes)
        if chance.random() < 0.06:
            gone = [host, *snapshot.pods_on(host.name)]
            line.at(second, **{"delete": gone} if host.name in snapshot.nodes else {"put": [host]})
        elif chance.random() < len(snapshot.pods) / 50:
            line.at(second, delete=[chance.choice(list(snapshot.pods.values()))])
        else:
            app = chance.choice(["plain", *kinds])
            new = sized(f"p{second}", host.name, chance.choice([200, 900]), app=app, **kinds[app])
            if host.name in snapshot.nodes and not why_not(ClusterFit(snapshot), new, host.name):
                line.at(second, put=[new])
        checked += check_placements(line)
    assert checked > 100


def check_placements(line):
    checked = 0
    for name in line.timers.activity().underutilized_since:
        targets = line.timers._tracker.cache.nodes[name].targets
        fit, pods = ClusterFit(line.snapshot), line.snapshot.pods_on(name)
        for each in sorted(pods, key=lambda each: (-dict(each.spec.requests)["cpu"], each.key)):
            assert targets[each.key] != name
            fit.remove_pod(each)
            assert why_not(fit, each, targets[each.key]) is None
            fit.add_pod(each, targets[each.key])
        checked += 1
    return checked
