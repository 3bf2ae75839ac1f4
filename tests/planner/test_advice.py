import random

import pytest

from karpweb.core.advice import measuring, trials
from karpweb.core.advice.blockers import unblocked_savings
from karpweb.core.advice.measuring import advise
from karpweb.core.advice.trials import AdviceInputs
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model import keys
from karpweb.core.model.plan import Move, Plan, Step
from karpweb.core.policy.documents import dump_settings, parse_settings
from karpweb.core.pricing.catalog import Catalog
from tests.builders import CATALOG, NOW, cluster, deployment, node, pdb, pod, spec

XLARGE = 0.192
SCRATCH = spec(local_storage=("emptyDir",))


def scenario(*parts, nodes="abcd", catalog=CATALOG, **settings):
    snapshot = cluster([node(name) for name in nodes], *parts)
    return AdviceInputs(
        snapshot, catalog, {"default": parse_settings(settings)}, PlanInputs(now=NOW)
    )


def advice_for(scene):
    return advise(scene, scene.plan(explain=True))


def applied(scene, advice):
    """What planning with the change really adds."""
    policy = parse_settings(dump_settings(scene.policy_of(advice.nodepool)) | advice.set)
    before, after = scene.plan(explain=True), scene.plan({advice.nodepool: policy}, explain=True)
    return after.savings_per_hour - before.savings_per_hour, after.evictions - before.evictions


def web(hosts="abcd", **fields):
    return deployment("web", hosts, **fields)


def singles(hosts="abcd", **fields):
    return [part for host in hosts for part in deployment(f"app-{host}", [host], **fields)]


@pytest.mark.parametrize(
    ("parts", "settings", "expected"),
    [
        (web(pod_spec=SCRATCH), {}, {"localStorage": "evict-empty-dir"}),
        (web(pod_spec=spec(local_storage=("hostPath",))), {}, {"localStorage": "evict"}),
        (singles(), {}, {"singleReplica": "surge"}),
        (singles(), {"mode": "gate"}, {"singleReplica": "evict"}),
        ([pod(name, name, owner=None) for name in "abcd"], {}, {"barePods": "evict"}),
        (web(), {"utilizationThreshold": 5}, {"utilizationThreshold": None}),
        (web(), {"minNodeAge": "7d"}, {"minNodeAge": "2m"}),
        (web(), {"minPodAge": "7d"}, {"minPodAge": "0s"}),
        (web(), {"maxEvictionsPerRun": 1}, {"maxEvictionsPerRun": None}),
        (web(), {"maxNodesPerWindow": 1}, {"maxNodesPerWindow": None}),
        (web(), {"evictionCost": 5}, {"evictionCost": 0.006}),
        (web(), {"paybackTime": "1s"}, {"paybackTime": "2h"}),
        (web(pod_spec=spec(cpu=1900)), {"headroomPercent": 60}, {"headroomPercent": 2}),
        (
            singles(pod_spec=SCRATCH),
            {},
            {"localStorage": "evict-empty-dir", "singleReplica": "surge"},
        ),
        (
            web(pod_spec=SCRATCH),
            {"paybackTime": "1s"},
            {"localStorage": "evict-empty-dir", "paybackTime": "2h"},
        ),
    ],
)
def test_the_mildest_change_that_frees_the_nodes_is_advised_at_its_true_gain(
    parts, settings, expected
):
    scene = scenario(parts, **settings)
    (advice,) = advice_for(scene)
    assert (advice.nodepool, advice.set, advice.estimated) == ("default", expected, False)
    assert (advice.savings_per_hour, advice.evictions) == pytest.approx(applied(scene, advice))
    assert advice.savings_per_hour > 0 and advice.risk


@pytest.mark.parametrize(
    "scene",
    [
        scenario(web()),
        scenario(web(pod_spec=spec(cpu=3900, local_storage=("emptyDir",)))),
        scenario(web(pod_spec=SCRATCH), pdb("web", allowed=0)),
        scenario(web(pod_spec=SCRATCH), catalog=Catalog()),
        scenario(nodes=""),
    ],
    ids=["nothing blocks", "the nodes are full", "a PDB blocks too", "no prices", "no nodes"],
)
def test_what_would_not_save_is_not_advised(scene):
    assert advice_for(scene) == []


def test_a_gain_within_the_noise_of_the_rearranged_steps_does_not_count():
    def plan(**savings):
        steps = (Step(remove=(name,), savings_per_hour=usd) for name, usd in savings.items())
        return Plan(steps=tuple(steps))

    def gain(trial):
        return measuring._gain(plan(a=5.0), trial, measuring.NOISE_SHARE).savings_per_hour

    assert gain(plan(b=5.2)) == 0
    assert gain(plan(a=5.0, b=0.2)) == pytest.approx(0.2)
    assert gain(plan(b=6.0)) == pytest.approx(1.0)


def test_a_churn_price_gets_a_full_plan_though_its_quick_trial_gains_nothing(monkeypatch):
    monkeypatch.setattr(AdviceInputs, "extend", lambda self, plan, changed: plan)
    (advice,) = advice_for(scenario(web(), paybackTime="1s"))
    assert advice.set == {"paybackTime": "2h"}


@pytest.mark.parametrize("seed", range(4))
def test_on_random_clusters_advice_is_true_ordered_and_repeatable(seed):
    chance, names = random.Random(seed), [f"n{index}" for index in range(10)]
    parts = [
        deployment(
            f"app{index}",
            chance.sample(names, chance.choice([1, 1, 3])),
            pod_spec=spec(cpu=300, local_storage=chance.choice([(), ("emptyDir",), ("hostPath",)])),
        )
        for index in range(10)
    ]
    scene = scenario(*parts, nodes=names)
    advice = advice_for(scene)
    assert advice and advice == advice_for(scene)
    assert advice == sorted(advice, key=lambda each: -each.savings_per_hour)
    for each in advice:
        assert (each.savings_per_hour, each.evictions) == pytest.approx(applied(scene, each))


def test_a_large_cluster_is_estimated_from_a_sample_of_bounded_size(monkeypatch):
    monkeypatch.setattr(measuring, "FULL_PLANS", {})
    monkeypatch.setattr(trials, "MAX_SAMPLE_NODES", 20)
    names = [f"n{index}" for index in range(60)]
    pairs = [deployment(f"app{i}", names[i::30], pod_spec=SCRATCH) for i in range(30)]
    scene = scenario(*pairs, nodes=names)
    assert len(trials.sample_of(scene, scene.plan()).scenario.snapshot.nodes) == 20
    (advice,) = advice_for(scene)
    assert advice.estimated and advice.set == {"localStorage": "evict-empty-dir"}
    assert advice.savings_per_hour == pytest.approx(applied(scene, advice)[0], rel=0.15)


def test_a_churn_price_is_not_estimated_from_a_sample(monkeypatch):
    scene = scenario(web(), paybackTime="1s")
    assert advice_for(scene)
    monkeypatch.setattr(measuring, "FULL_PLANS", {})
    assert advice_for(scene) == []


def test_nodes_that_compete_for_room_do_not_save_more_together_than_a_plan_can():
    kept = {keys.DO_NOT_DISRUPT: "true"}
    scene = scenario(web(pod_spec=spec(cpu=1900), annotations=kept))
    plan = scene.plan(explain=True)
    unblocked = unblocked_savings(scene, plan)
    assert sum(each.savings_per_hour for each in plan.nodes) == pytest.approx(4 * XLARGE)
    assert unblocked.estimate(plan.nodes) == pytest.approx(2 * XLARGE)
    assert unblocked.estimate(plan.nodes, "do-not-disrupt") == pytest.approx(2 * XLARGE)
    assert unblocked.estimate(plan.nodes[:1]) == pytest.approx(XLARGE)


def test_a_step_says_why_it_is_taken():
    plan = scenario(web("ab"), nodes="abc").plan()
    assert {step.reason for step in plan.steps if step.moves} == {"underutilized"}
    assert Step(remove=("a",)).reason == "empty"
    assert Step(moves=(Move("shop/web-0", "b"),)).reason == "spot-share"
