from karpweb.core.model import keys
from karpweb.core.planner.decide import decide
from karpweb.core.policy.durations import format_time
from tests.builders import CATALOG, NOW, deployment, node, pdb, policy
from tests.eligibility.timeline import Timeline


def test_a_kept_node_shows_every_blocker_since_when_and_what_clearing_them_would_save():
    line = Timeline(
        [node("a"), node("b", annotations={keys.KEEP: "true"})],
        [*deployment("db", "a"), *deployment("web", "b"), pdb("db", 0)],
        policy=policy(underutilized_after_seconds=600),
    ).at(60)

    plan = decide(line.snapshot, CATALOG, line.policies, line.plan_inputs())

    kept = next(each for each in plan.nodes if each.name == "a")
    assert [(each.code, each.object, each.clears_at) for each in kept.blockers] == [
        ("pdb", "shop/db", None),
        ("underutilized-after", "a", format_time(NOW + 600)),
    ]
    assert all(each.message and each.remedy for each in kept.blockers)
    assert (kept.underutilized_since, kept.savings_per_hour) == (format_time(NOW), 0.192)
    assert [(move.pod, move.to) for move in kept.moves] == [("shop/db-0", "b")]
