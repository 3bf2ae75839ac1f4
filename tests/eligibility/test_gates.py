import pytest
from msgspec.structs import replace

from karpweb.core import eligibility
from karpweb.core.eligibility.inputs import ActivePause, Activity, PlanInputs, PoolActivity
from karpweb.core.model import keys
from karpweb.core.model.objects import (
    Autoscaler,
    Budget,
    HostPort,
    Namespace,
    Owner,
    PodTerm,
    Taint,
    VolumeClaim,
    Workload,
)
from karpweb.core.policy import HOUR, PodHandling, SingleReplica, Window
from karpweb.core.policy.durations import format_time
from tests.builders import (
    NOW,
    claim_for,
    cluster,
    deployment,
    node,
    nodepool,
    pdb,
    pod,
    policy,
    selector,
    spec,
)

PROTECTED = {keys.DO_NOT_DISRUPT: "true"}
HELD = PROTECTED | {keys.HELD: "true"}
DAEMON = Owner("DaemonSet", "agent")
WEB = "shop/Deployment/web"
CLOSED = (Window(allow=False, start=NOW - HOUR, end=NOW + HOUR),)
CAREFUL = dict.fromkeys(("bare_pods", "job_pods", "local_storage"), PodHandling.BLOCK)


def blockers(*parts, given=None, unreadable=(), **fields):
    snapshot = replace(cluster(node("a"), node("b"), *parts), unreadable=frozenset(unreadable))
    arguments = snapshot, {"default": policy(**fields)}, PlanInputs(now=NOW, **given or {})
    found = eligibility.find_candidates(*arguments).blockers.get("a", [])
    assert bool(found) == ("a" in eligibility.find_candidates(*arguments, explain=False).blockers)
    return found


def codes(*parts, **options):
    return [blocker.code for blocker in blockers(*parts, **options)]


def altered(objects, kind="Deployment", **fields):
    return [replace(o, **fields) if getattr(o, "kind", "") == kind else o for o in objects]


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (node("a", pool=""), ["unmanaged"]),
        (node("a", labels={keys.INITIALIZED: "false"}), ["uninitialized"]),
        (node("a", ready=False), ["not-ready"]),
        (node("a", unschedulable=True), ["cordoned"]),
        (node("a", taints=(Taint(keys.DISRUPTED_TAINT, "NoSchedule"),)), ["leaving"]),
        (claim_for(node("a"), deleted_at=NOW), ["leaving"]),
        (claim_for(node("a"), conditions=frozenset({"Drifted"})), ["drifted"]),
        (node("a", annotations=PROTECTED), ["do-not-disrupt"]),
        (node("a", annotations={keys.DO_NOT_DISRUPT: "false"}), []),
        (node("a", annotations=HELD), []),
        (node("a", annotations=HELD | {keys.KEEP: "true"}), ["keep"]),
        (node("a", taints=tuple(Taint(key, "NoSchedule") for key in keys.OUR_TAINTS)), []),
        (nodepool(replicas=3), ["static-nodepool"]),
        (nodepool(ready=False), ["nodepool-not-ready"]),
        (nodepool(budgets=(Budget("0"),)), ["budget"]),
        (Namespace(name="kube-system", annotations={keys.PAUSED: "true"}), ["stopped"]),
        (pod("urgent", "", nominated_node="a"), ["nominated"]),
        (pod("p", "a", annotations=PROTECTED), ["do-not-disrupt"]),
        (pod("p", "a", annotations=PROTECTED, owner=DAEMON), ["do-not-disrupt"]),
        (pod("p", "a", annotations=PROTECTED, phase="Succeeded"), []),
        (pod("p", "a", annotations=PROTECTED, deleted_at=NOW), []),
        (pod("p", "a", annotations={keys.DO_NOT_DISRUPT: "false"}), []),
        (pod("p", "a", annotations={keys.DO_NOT_DISRUPT: "1h"}), []),
        (
            pod("p", "a", annotations={keys.DO_NOT_DISRUPT: "1h"}, started_at=None),
            ["do-not-disrupt"],
        ),
        (pod("p", "a", annotations={keys.SAFE_TO_EVICT: "false"}), ["not-safe-to-evict"]),
        (pod("p", "a", annotations={keys.MIN_POD_AGE: "soon"}), ["bad-annotation"]),
        (pod("p", "a", owner=None), ["bare-pod"]),
        (pod("p", "a", owner=None, annotations={keys.SAFE_TO_EVICT: "true"}), []),
        (pod("p", "a", owner=Owner("Job", "report")), ["job-pod"]),
        (pod("p", "a", spec=spec(local_storage=("emptyDir",))), ["local-storage"]),
        (pod("p", "a", spec=spec(local_storage=("hostPath",)), owner=DAEMON), []),
        (altered(deployment("web", "a"), "ReplicaSet", creation_failing=True), ["not-recreated"]),
    ],
)
def test_each_gate_names_its_own_cause(part, expected):
    assert codes(part, **CAREFUL) == expected


def test_a_policy_can_let_bare_pods_jobs_and_local_storage_go():
    pods = [
        pod("bare", "a", owner=None),
        pod("job", "a", owner=Owner("Job", "report"), spec=spec(local_storage=("emptyDir",))),
    ]
    assert codes(pods, **dict.fromkeys(CAREFUL, PodHandling.EVICT)) == []


def test_a_held_node_whose_template_protects_it_stays():
    pool = nodepool(template_annotations=PROTECTED)
    assert codes(pool, node("a", annotations=HELD)) == ["do-not-disrupt"]


def test_one_clear_replica_does_not_vouch_for_a_sibling_that_differs():
    first, young = pod("first", "a"), pod("second", "a", started_at=NOW - 5)
    assert codes(first, young, min_pod_age_seconds=60) == ["min-pod-age"]
    assert codes(first, pod("second", "a", annotations=PROTECTED)) == ["do-not-disrupt"]
    assert codes(first, pod("second", "a", labels={"app": "db"}), pdb("db", 0)) == ["pdb"]


def test_a_timed_do_not_disrupt_says_when_it_clears():
    timed = pod("p", "a", annotations={keys.DO_NOT_DISRUPT: "1h"}, started_at=NOW - 600)
    assert [each.clears_at for each in blockers(timed)] == [format_time(NOW + 3000)]


def test_a_budget_for_one_reason_blocks_only_its_own_kind_of_node():
    pool = nodepool(budgets=(Budget("0", reasons=("Underutilized",)),))
    assert (codes(pool), codes(pool, pod("p", "a"))) == ([], ["budget"])


def test_a_scheduled_zero_budget_says_when_it_ends():
    pool = nodepool(budgets=(Budget("0", "0 23 * * *", "3h"),))
    assert blockers(pool)[0].clears_at == format_time(NOW + 2 * HOUR)


def test_a_used_up_budget_names_the_nodes_that_use_it():
    assert (
        "sick" in blockers(nodepool(budgets=(Budget("1"),)), node("sick", ready=False))[0].message
    )


@pytest.mark.parametrize(
    ("kind", "claims", "blocks"),
    [
        ("PodDisruptionBudget", (), True),
        ("Namespace", (), True),
        ("Deployment", (), True),
        ("StatefulSet", (), False),
        ("PersistentVolume", (), False),
        ("PersistentVolume", ("data",), True),
    ],
)
def test_an_unreadable_kind_keeps_the_nodes_that_depend_on_it(kind, claims, blocks):
    found = codes(deployment("web", "aa", volume_claims=claims), unreadable=[kind])
    assert found == ["unreadable"] * blocks


@pytest.mark.parametrize(
    ("resource", "amount"), [("cpu", 2600), ("memory", 11 * 2**30), ("nvidia.com/gpu", 3)]
)
def test_the_threshold_applies_to_each_resource(resource, amount):
    host = node("a", allocatable=node("a").allocatable | {"nvidia.com/gpu": 4})
    busy = pod("p", "a", spec=replace(spec(), requests=((resource, amount),)))
    assert codes(host, busy, utilization_threshold_percent=65) == ["utilization"]
    assert codes(host, busy, utilization_threshold_percent=76) == []


def test_an_empty_node_passes_any_threshold():
    assert codes(pod("p", "a", owner=DAEMON), utilization_threshold_percent=0) == []


def test_a_pod_under_two_pdbs_is_blocked_even_if_both_allow_and_both_are_named():
    found = blockers(deployment("web", "aa"), pdb("web", 5), pdb("web", 5, name="all"))
    assert {(each.code, each.object) for each in found} == {
        ("multiple-pdbs", "shop/web"),
        ("multiple-pdbs", "shop/all"),
    }


def test_always_allow_frees_an_unready_pod_but_not_a_ready_one():
    lenient = pdb("web", 0, always_allow_unhealthy=True)
    assert codes(pod("p", "a", ready=False), lenient) == []
    assert codes(pod("p", "a"), lenient) == ["pdb"]
    assert codes(pod("p", "a", ready=False), pdb("web", 0)) == ["pdb"]


def test_a_pdb_binds_only_its_namespace_and_not_while_its_status_lags():
    assert codes(pod("p", "a"), pdb("web", 0, namespace="other")) == []
    assert codes(pod("p", "a"), pdb("web", 1, is_current=False)) == ["pdb"]


def test_the_only_ready_replica_counts_as_single():
    web = deployment("web", ["a", "elsewhere"])
    assert codes(web, single_replica=SingleReplica.BLOCK) == []
    web[-1] = replace(web[-1], ready=False)
    assert codes(web, single_replica=SingleReplica.BLOCK) == ["single-replica"]
    assert codes(web, single_replica=SingleReplica.SURGE) == ["surge-unsafe"]


def with_volume(mode):
    claim = VolumeClaim(name="data", namespace="shop", access_modes=(mode,))
    return [*deployment("web", "a", volume_claims=("data",)), claim]


STATEFUL = [
    Workload(kind="StatefulSet", name="db", namespace="shop", replicas=1),
    pod("db-0", "a", owner=Owner("StatefulSet", "db")),
]
ONE_A_ZONE = spec(anti_affinity=(PodTerm(keys.ZONE, selector("web")),))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (
            [*deployment("web", "a"), Autoscaler(name="h", namespace="shop", target=WEB)],
            "HPA shop/h",
        ),
        (STATEFUL, "StatefulSet"),
        (with_volume("ReadWriteOnce"), "one node at a time"),
        (deployment("web", "a", pod_spec=spec(host_ports=(HostPort(80),))), "host port 80"),
        (deployment("web", "a", pod_spec=ONE_A_ZONE), "anti-affinity"),
        (altered(deployment("web", "a"), recreates=True), "Recreate"),
        (altered(deployment("web", "a"), owner=Owner("Grafana", "g")), "Grafana g controls"),
    ],
)
def test_surge_is_refused_with_the_reason(parts, cause):
    [blocker] = blockers(parts, single_replica=SingleReplica.SURGE)
    assert blocker.code == "surge-unsafe" and cause in blocker.message


def test_a_shared_volume_may_surge():
    assert codes(with_volume("ReadWriteMany"), single_replica=SingleReplica.SURGE) == []


@pytest.mark.parametrize(
    ("rule", "opens"),
    [
        ({"min_available": "1"}, True),
        ({"min_available": "50%"}, True),
        ({"min_available": "51%"}, False),
        ({"min_available": "2"}, False),
        ({"max_unavailable": "0"}, False),
        ({"max_unavailable": "0%"}, False),
    ],
)
def test_a_surging_pod_passes_a_pdb_only_if_the_second_pod_opens_it(rule, opens):
    parts = deployment("web", "a"), pdb("web", 0, current_healthy=1, expected_pods=1, **rule)
    assert codes(*parts, single_replica=SingleReplica.SURGE) == ([] if opens else ["pdb"])
    assert codes(*parts, single_replica=SingleReplica.EVICT) == ["pdb"]


def test_a_rollout_of_unknown_age_blocks_and_a_stuck_one_stops_blocking():
    options = {"wait_for_rollouts": True, "rollout_timeout_seconds": 600}
    for progressed_at, expected in ((None, ["rollout"]), (NOW - 599, ["rollout"]), (NOW - 600, [])):
        web = altered(deployment("web", "aa"), rolling_out=True, progressed_at=progressed_at)
        assert codes(web, **options) == expected


SKIPPED_BY_TRIGGER = {
    "underutilized-after",
    "delay-after-add",
    "delay-after-pod-change",
    "delay-after-delete",
    "delay-after-failure",
}
SAFETY_RULES = {
    "min-node-age", "min-pod-age", "rollout", "daily-limit", "paused", "window", "window-limit",
    "breaker", "stale",
}  # fmt: skip


def everything_waiting(**given):
    events = dict.fromkeys(
        ("node_added_at", "node_removed_at", "pod_added_at", "run_failed_at"), NOW
    )
    activity = Activity(
        pools={"default": PoolActivity(breaker_until=NOW + 9, nodes_removed_in_window=1, **events)},
        underutilized_since={"a": NOW},
        evictions={WEB: [NOW - 5, NOW - 4]},
    )
    timers = ("underutilized_after", "min_node_age", "min_pod_age")
    delays = (f"delay_after_{event}" for event in ("add", "pod_change", "delete", "failure"))
    waiting = {"activity": activity, "pauses": (ActivePause(expires_at=NOW + 9),), "stale": True}
    found = codes(
        node("a", created_at=NOW),
        altered(deployment("web", "aa", started_at=NOW), rolling_out=True),
        given=waiting | given,
        windows=CLOSED,
        wait_for_rollouts=True,
        max_evictions_per_workload_per_day=3,
        max_nodes_per_window=1,
        **{f"{name}_seconds": 60 for name in (*timers, *delays)},
    )
    return set(found)


def test_a_trigger_skips_timers_and_delays_but_no_safety_rule():
    assert everything_waiting() == SKIPPED_BY_TRIGGER | SAFETY_RULES
    assert everything_waiting(triggered=True) == SAFETY_RULES
    assert everything_waiting(triggered=True, ignore_windows=True) == SAFETY_RULES - {"window"}


def test_without_history_timers_delays_and_daily_limits_are_met():
    expected = SAFETY_RULES - {"daily-limit", "window-limit", "breaker"}
    assert everything_waiting(activity=None) == expected


def test_asking_what_could_be_saved_drops_only_what_passes():
    assert everything_waiting(hypothetical=True) == set()
    lasting = nodepool(budgets=(Budget("0"),)), pod("p", "a", annotations=PROTECTED)
    assert codes(*lasting, given={"hypothetical": True}) == ["budget", "do-not-disrupt"]


def test_a_pause_covers_its_own_pool_until_it_expires():
    for lease, expected in (
        (ActivePause(nodepool="default", expires_at=NOW + 1), ["paused"]),
        (ActivePause(nodepool="other", expires_at=NOW + 1), []),
        (ActivePause(expires_at=NOW), []),
    ):
        assert codes(given={"pauses": (lease,)}) == expected


def test_a_policy_that_cannot_be_read_closes_the_pool_even_to_a_trigger():
    given = {"triggered": True, "ignore_windows": True}
    assert codes(given=given, fault="spec.windows: bad") == ["bad-policy"]


@pytest.mark.parametrize(("completes", "expected"), [(True, ["job-pod"]), (False, [])])
def test_an_operators_pod_that_runs_to_completion_is_a_job(completes, expected):
    worker = spec(runs_to_completion=completes)
    trainer = Owner("PyTorchJob", "train")
    pods = [pod(f"worker-{host}", host, owner=trainer, spec=worker) for host in "ab"]
    assert codes(pods, **CAREFUL) == expected


def stateful_set(hosts, *, sick, in_order=True, **fields):
    owner, ailing = Owner("StatefulSet", "db"), fields or {"ready": False}
    counts = {"replicas": len(hosts), "starts_in_order": in_order}
    pods = [pod(f"db-{n}", host, owner=owner) for n, host in enumerate(hosts)]
    return [
        Workload(kind="StatefulSet", name="db", namespace="shop", **counts),
        *(replace(each, **ailing) if n == sick else each for n, each in enumerate(pods)),
    ]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (stateful_set("bba", sick=0), ["earlier-pod-unready"]),
        (stateful_set("aba", sick=1), ["earlier-pod-unready"]),
        (stateful_set("bbbbbbbbbba", sick=9), ["earlier-pod-unready"]),
        (stateful_set("bba", sick=0, deleted_at=NOW), ["earlier-pod-unready"]),
        (stateful_set("abb", sick=0), []),
        (stateful_set("abb", sick=2), []),
        (stateful_set("bba", sick=None), []),
        (stateful_set("bba", sick=0, in_order=False), []),
    ],
)
def test_a_stateful_set_would_not_recreate_a_pod_after_one_that_is_unready(parts, expected):
    assert codes(parts) == expected


@pytest.mark.parametrize("device", ["nvidia.com/mig-1g.10gb", "habana.ai/gaudi"])
def test_the_threshold_applies_to_accelerators_by_any_name(device):
    host = node("a", allocatable=node("a").allocatable | {device: 4})
    busy = pod("p", "a", spec=replace(spec(), requests=((device, 3),)))
    assert codes(host, busy, utilization_threshold_percent=65) == ["utilization"]
