from random import Random

import pytest
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import LabelSelector, NodeTerm, Requirement, Taint, Toleration
from karpweb.core.model.selectors import matches, selects, tolerates
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.scheduling import ClusterFit
from karpweb.kube.decode import decode_object
from tests.builders import ZONES, cluster, deployment, node, pod, spec, why_not
from tests.scheduling.scenes import Scene


@pytest.mark.parametrize(
    ("operator", "values", "value", "expected"),
    [
        ("NotIn", ("a",), None, True),
        ("In", ("",), None, False),
        ("Exists", (), "", True),
        ("Gt", ("4",), "10", True),
        ("Gt", ("4",), "4", False),
        ("Gte", ("4",), "4", True),
        ("Lt", ("4",), "1_0", False),
        ("Lt", ("4",), None, False),
        ("Gt", (), "5", False),
        ("Like", ("a",), "a", False),
    ],
)
def test_requirements(operator, values, value, expected):
    labels = {} if value is None else {"key": value}
    assert matches(Requirement("key", operator, values), labels) is expected


def test_an_empty_selector_selects_all_and_a_missing_one_none():
    assert selects(LabelSelector(), {}) and not selects(None, {})


def test_a_toleration_must_agree_in_all_that_it_states():
    taint = Taint("use", "NoSchedule", "batch")
    assert tolerates([Toleration(operator="Exists")], taint)
    assert tolerates([Toleration("use", value="batch")], taint)
    assert not tolerates(
        [Toleration("use"), Toleration("use", "Exists", effect="NoExecute")], taint
    )


def test_the_scheduler_picks_the_emptiest_node_unless_it_is_discouraged():
    busy, new = pod("busy", "a", app="other", spec=spec(2000)), pod("new", "")
    fit = ClusterFit(cluster(node("a"), node("b"), busy))
    assert fit.likely_node(new) == "b"
    fit.update_node(node("b", taints=(Taint("later", "PreferNoSchedule"),)))
    assert fit.likely_node(new) == "a"


def test_the_scheduler_spreads_replicas_and_heeds_preferences():
    nodes = [node("a"), node("b", zone=ZONES[1])]
    other = pod("other", "b", app="other", spec=spec(1200))
    fit = ClusterFit(cluster(nodes, other, deployment("web", "aa")))
    assert fit.likely_node(pod("new", "")) == "b"
    wish = NodeTerm((Requirement(keys.ZONE, "In", ZONES[:1]),), weight=1)
    assert fit.likely_node(pod("new", "", spec=spec(preferred_node_terms=(wish,)))) == "a"


@pytest.mark.parametrize("seed", range(15))
def test_any_series_of_changes_leaves_the_verdicts_of_a_fresh_model(seed):
    rng, scene = Random(seed), Scene(seed)
    fixed = [
        decode_object(it["kind"], it) for it in (*scene.volumes, *scene.claims, *scene.csi_nodes)
    ]
    stock = [decode_object("Node", each) for each in scene.nodes]
    fit, nodes, pods = ClusterFit(Snapshot.of(fixed)), {}, {}
    for turn in range(60):
        name, luck = rng.choice(scene.node_names), rng.random()
        if name not in nodes or luck < 0.15:
            model = rng.choice(stock)
            nodes[name] = replace(model, name=name, labels=model.labels | {keys.HOSTNAME: name})
            fit.update_node(nodes[name])
        elif luck < 0.2:
            fit.remove_node(nodes.pop(name).name)
            pods = {key: each for key, each in pods.items() if each.node_name != name}
        elif luck < 0.5 and pods:
            fit.remove_pod(pods.pop(rng.choice(sorted(pods))))
        else:
            added = replace(decode_object("Pod", scene.pod(f"p{turn}", 0.6)), node_name=name)
            pods[added.key] = added
            fit.add_pod(added, name)
    fresh = ClusterFit(Snapshot.of([*fixed, *nodes.values(), *pods.values()]))
    for _ in range(20):
        probe = decode_object("Pod", scene.pod("probe", 0.3, among_pods=True))
        assert fit.hosts.keys() == fresh.hosts.keys()
        for name in nodes:
            assert bool(why_not(fit, probe, name)) == bool(why_not(fresh, probe, name))


@pytest.mark.parametrize("roomy", ["node-000", "node-251", "node-499"])
def test_the_only_node_with_room_is_found_in_a_large_cluster(roomy):
    names = [f"node-{number:03}" for number in range(500)]
    full = deployment("web", [name for name in names if name != roomy], pod_spec=spec(3000))
    fit = ClusterFit(cluster(*map(node, names), full))
    pending = pod("new", "", spec=spec(3000))
    assert {fit.likely_node(pending) for _ in range(7)} == {roomy}
