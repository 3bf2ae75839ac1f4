import pytest

from karpweb.core.model import keys
from karpweb.core.model.objects import (
    CsiNode,
    HostPort,
    LabelSelector,
    NodeTerm,
    Owner,
    PodTerm,
    Requirement,
    Spread,
    Taint,
    Volume,
    VolumeClaim,
    Workload,
)
from karpweb.core.policy import SoftRules
from karpweb.kube.decode import decode_object
from tests.builders import (
    NOW,
    ZONES,
    cluster,
    deployment,
    node,
    nodepool,
    offering,
    pod,
    selector,
    spec,
)
from tests.planner.support import catalog, codes, kept, launched, plan_for

ONE_TYPE = catalog(offering("m5.xlarge"))
EBS = "ebs.csi.aws.com"


def one_of(key, *values):
    return NodeTerm((Requirement(key, "In", values),))


def disk(name, terms=None):
    return [
        Volume(name=name, driver=EBS, node_terms=terms),
        VolumeClaim(name=name, namespace="shop", volume_name=name, access_modes=("ReadWriteOnce",)),
    ]


def web_on(count, pod_spec, zones=ZONES[:1], **fields):
    nodes = [node(f"n{n}", zone=zones[n % len(zones)], **fields) for n in range(count)]
    return nodes + deployment("web", [each.name for each in nodes], pod_spec=pod_spec)


@pytest.mark.parametrize(
    ("order", "fits"), [(("sidecar", "init"), False), (("init", "sidecar"), True)]
)
def test_a_sidecar_adds_to_the_init_containers_after_it(order, fits):
    def container(name, cpu):
        return {"name": name, "resources": {"requests": {"cpu": cpu}}}

    early = {
        "sidecar": container("sidecar", "500m") | {"restartPolicy": "Always"},
        "init": container("init", "1"),
    }
    raw = {"containers": [container("app", "200m")], "initContainers": [early[n] for n in order]}
    decoded = decode_object("Pod", {"metadata": {"name": "web", "namespace": "shop"}, "spec": raw})
    pods = [pod("web", "a", spec=decoded.spec), pod("other", "b", spec=spec(2600))]
    assert bool(plan_for(cluster(node("a"), node("b"), pods), ONE_TYPE, held=["b"]).steps) == fits


@pytest.mark.parametrize(("real_cpu", "fits"), [(1630, False), (1000, True)])
def test_overhead_comes_from_the_real_daemon_pods(real_cpu, fits):
    room = {"cpu": 32_000, "memory": 2**37, "pods": 110}
    huge = offering("m5.4xlarge", usd_per_hour=2.0, vcpu=32)
    prices = catalog(huge, offering("m6a.4xlarge"))
    snapshot = cluster(
        node("a", "m5.4xlarge", allocatable=room),
        Workload(kind="DaemonSet", name="agent", namespace="shop", template=spec(0)),
        pod("agent-a", "a", app="agent", owner=Owner("DaemonSet", "agent"), spec=spec(real_cpu)),
        pod("web", "a", spec=spec(15_000)),
    )
    plan = plan_for(snapshot, prices)
    assert launched(plan) == ["m6a.4xlarge"] * fits
    assert not fits or plan.steps[0].launch[0].requests["cpu"] == 16_000


def test_twelve_volumes_at_five_a_node_need_three_nodes():
    names = [f"n{index}" for index in range(6)]
    parts = [node(name) for name in names]
    parts += [CsiNode(name=name, attach_limits={EBS: 5}) for name in names]
    for index in range(12):
        parts += disk(f"v{index}")
        parts.append(
            pod(f"db-{index}", names[index % 6], spec=spec(10), volume_claims=(f"v{index}",))
        )
    plan = plan_for(cluster(parts))
    assert len(plan.nodes) + len(launched(plan)) == 3


def test_a_volumes_zone_binds_every_affinity_term_and_every_option():
    either = (one_of(keys.ZONE, ZONES[0]), one_of(keys.ZONE, ZONES[1]))
    ebs_zone = f"topology.{EBS}/zone"
    snapshot = cluster(
        node("a", zone=ZONES[1], labels={ebs_zone: ZONES[1]}),
        node("b", zone=ZONES[0], labels={ebs_zone: ZONES[0]}),
        disk("data", (one_of(ebs_zone, ZONES[1]),)),
        pod("db-0", "a", spec=spec(node_terms=either), volume_claims=("data",)),
    )
    (launch,) = plan_for(snapshot, held=["b"]).steps[0].launch
    assert {option.zone for option in launch.options} == {ZONES[1]}


@pytest.mark.parametrize(
    "rule",
    [
        {"anti_affinity": (PodTerm(keys.HOSTNAME, selector("web")),)},
        {"host_ports": (HostPort(80),)},
        {"spreads": (Spread(keys.HOSTNAME, selector=selector("web")),)},
    ],
)
def test_pods_that_must_be_apart_each_get_a_small_node(rule):
    plan = plan_for(cluster(web_on(3, spec(**rule))), soft_rules=SoftRules.IGNORE)
    assert launched(plan) == ["m5.large"] * 3


def test_a_zone_spread_keeps_a_node_in_each_zone():
    spread = spec(spreads=(Spread(keys.ZONE, selector=selector("web")),))
    snapshot = cluster(web_on(6, spread, ZONES))
    plan = plan_for(snapshot, ONE_TYPE)
    assert sorted(snapshot.nodes[each.name].zone for each in plan.nodes) == list(ZONES)


def test_a_pod_follows_the_one_that_it_must_be_beside():
    follower = spec(900, affinity=(PodTerm(keys.HOSTNAME, selector("db")),))
    pods = [pod("web", "a", spec=follower), pod("db", "a", app="db", spec=spec(100))]
    (step,) = plan_for(cluster(node("a"), pods)).steps
    assert [(move.pod, move.to) for move in step.moves] == [
        ("shop/db", "new-1"),
        ("shop/web", "new-1"),
    ]


def test_a_daemons_host_port_is_taken_on_a_new_node_too():
    ports = spec(100, host_ports=(HostPort(80),))
    daemon = Workload(kind="DaemonSet", name="proxy", namespace="shop", template=ports)
    assert codes(plan_for(cluster(node("a"), daemon, pod("web", "a", spec=ports))), "a") == [
        "no-room"
    ]


SOFT = {
    "spread": {"spreads": (Spread(keys.HOSTNAME, required=False, selector=selector("web")),)},
    "anti-affinity": {"anti_affinity": (PodTerm(keys.HOSTNAME, selector("web"), weight=100),)},
}


@pytest.mark.parametrize("name", SOFT)
def test_soft_rules_are_respected_and_priced_unless_the_policy_trades_them(name):
    snapshot = cluster(web_on(3, spec(**SOFT[name])))
    plan = plan_for(snapshot, ONE_TYPE)
    assert plan.steps == () and codes(plan, "n0") == ["soft-rule"]
    assert name in kept(plan, "n0").blockers[0].message
    assert kept(plan, "n0").savings_per_hour == 0.192
    assert len(plan_for(snapshot, ONE_TYPE, soft_rules=SoftRules.IGNORE).removed_nodes) == 2


@pytest.mark.parametrize("name", SOFT)
def test_a_soft_rule_that_is_broken_already_does_not_stop_a_move_that_is_no_worse(name):
    snapshot = cluster(node("a"), deployment("web", "aaa", pod_spec=spec(**SOFT[name])))
    assert launched(plan_for(snapshot)) == ["m5.large"]


@pytest.mark.parametrize("name", SOFT)
def test_a_pod_goes_before_the_scheduler_uses_up_the_room_that_keeps_its_soft_rule(name):
    """The scheduler would put `large` on `roomy`, the only node without a pod of `web`."""
    nodes = [node(it, "m5.2xlarge") for it in ("a", "b", "roomy", "tight")]
    pods = [
        pod("large", "a", app="large", spec=spec(3000)),
        pod("resident", "roomy", app="resident", spec=spec(3500)),
        pod("other", "tight", app="other", spec=spec(2000)),
        *deployment("web", ["b", "tight"], pod_spec=spec(2000, **SOFT[name])),
    ]
    snapshot, one_type = cluster(nodes, pods), catalog(offering("m5.2xlarge"))
    plan = plan_for(snapshot, one_type, held=["roomy", "tight"], headroom_percent=2)
    assert plan.removed_nodes == ["b", "a"]


@pytest.mark.parametrize("name", SOFT)
def test_a_node_is_launched_for_a_soft_rule_even_if_a_larger_pod_would_fill_it_better(name):
    web = deployment("web", "ab", pod_spec=spec(600, **SOFT[name]))
    large = pod("large", "a", app="large", spec=spec(1500))
    snapshot = cluster(node("a"), node("b", "m5.2xlarge"), web, large)
    assert launched(plan_for(snapshot, held=["b"], headroom_percent=2)) == ["m5.large"]


def test_a_pod_stays_on_the_kind_of_node_that_it_prefers():
    prefers = spec(preferred_node_terms=(NodeTerm(one_of(keys.ZONE, ZONES[1]).labels, weight=1),))
    snapshot = cluster(node("a", zone=ZONES[1]), node("b"), pod("web", "a", spec=prefers))
    (launch,) = plan_for(snapshot, held=["b"]).steps[0].launch
    assert {option.zone for option in launch.options} == {ZONES[1]}


def test_a_prefer_no_schedule_taint_is_a_soft_rule():
    shy = node("b", taints=(Taint("spare", "PreferNoSchedule"),))
    plan = plan_for(cluster(node("a"), shy, pod("web", "a")), ONE_TYPE, held=["b"])
    assert codes(plan, "a") == ["soft-rule"]


BY_TEAM = PodTerm(keys.ZONE, selector("db"), (), LabelSelector((Requirement("team", "Exists"),)))


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"spec": spec(scheduler_name="volcano")}, "other-scheduler"),
        ({"spec": spec(unmodelled=("resourceClaims",))}, "unmodelled"),
        ({"spec": spec(anti_affinity=(BY_TEAM,))}, "unmodelled"),
        ({"volume_claims": ("missing",)}, "unknown-volume"),
    ],
)
def test_what_is_not_modelled_keeps_the_node(fields, code):
    plan = plan_for(cluster(node("a"), node("b"), pod("odd", "a", **fields)), held=["b"])
    assert codes(plan, "a") == [code] and kept(plan, "a").savings_per_hour is None


def test_pods_that_share_a_single_node_volume_keep_their_node():
    pods = [pod(name, "a", volume_claims=("data",)) for name in ("one", "two")]
    assert set(codes(plan_for(cluster(node("a"), disk("data"), pods)), "a")) == {"shared-volume"}


def test_a_pod_must_tolerate_the_pools_taints_to_be_given_a_new_node():
    snapshot = cluster(nodepool(taints=(Taint("team", "NoSchedule"),)), node("a"), pod("web", "a"))
    assert codes(plan_for(snapshot), "a") == ["no-room"]


@pytest.mark.parametrize(("replicas", "removed"), [(2, []), (1, ["a"])])
def test_a_node_stays_for_the_successor_of_a_terminating_stateful_pod(replicas, removed):
    database = {"owner": Owner("StatefulSet", "db"), "spec": spec(3000)}
    snapshot = cluster(
        node("a"),
        node("b"),
        Workload(kind="StatefulSet", name="db", namespace="shop", replicas=replicas),
        pod("db-0", "b", **database),
        pod("db-1", "a", deleted_at=NOW, **database),
    )
    plan = plan_for(snapshot, ONE_TYPE, held=["b"])
    assert plan.removed_nodes == removed
    assert removed or codes(plan, "a") == ["room-needed"]


def zones_offered_beside_a_spread(*parts, **rule):
    """The launch is for a plain pod. The spread pod goes to a running node in the same step."""
    spreading = spec(500, spreads=(Spread(keys.ZONE, selector=selector("web"), **rule),))
    snapshot = cluster(
        node("big", "m5.4xlarge"),
        node("a", "m5.large"),
        node("b", "m5.large", zone=ZONES[1]),
        pod("batch", "big", app="batch", spec=spec(4000)),
        deployment("web", ["big", "a", "b"], pod_spec=spreading),
        *parts,
    )
    (step,) = plan_for(snapshot, held=snapshot.nodes.keys() - {"big"}).steps
    assert {move.pod: move.to for move in step.moves}["shop/web-0"] in snapshot.nodes
    return {option.zone for launch in step.launch for option in launch.options}


def test_no_option_opens_a_zone_that_would_strand_a_spread_pod():
    assert zones_offered_beside_a_spread() == set(ZONES[:2])


def test_options_may_use_every_zone_that_a_spread_counts_already():
    third = node("c", "m5.large", zone=ZONES[2])
    assert zones_offered_beside_a_spread(third, max_skew=2) == set(ZONES)


def test_a_launch_keeps_its_zone_where_a_spread_has_min_domains():
    assert len(zones_offered_beside_a_spread(min_domains=2)) == 1
