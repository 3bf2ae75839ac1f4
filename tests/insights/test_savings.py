import pytest

from apps.insights.reports.savings import savings
from apps.insights.services import realised_savings
from tests.builders import node
from tests.dashboard.scenes import words
from tests.insights.script import Script, between, spot_node

pytestmark = pytest.mark.django_db


@pytest.fixture
def script():
    return Script(node("a"), node("b"), node("c"), node("unpriced", "m5.4xlarge"))


def settled(script, run, minute=600):
    """The run's figures, once we have checked that the cluster's agree."""
    script.at(minute).stop()
    found, whole = realised_savings(run), savings(script.history(0, minute))
    assert whole.realised_usd == pytest.approx(found.realised_usd)
    assert whole.spot_discount_usd == pytest.approx(found.spot_discount_usd)
    return found


def test_a_replacement_saves_the_difference_less_the_overlap(script):
    run = script.run()
    script.at(30).launch(node("new", "m5.large"), run, ordered_seconds_ago=360)
    script.at(60).remove("a", run=run)
    found = settled(script, run)
    assert found.overlap_usd == pytest.approx(0.6 * 0.096)
    assert found.realised_usd == pytest.approx(9 * 0.096 - 0.6 * 0.096)


@pytest.mark.parametrize(
    ("size", "credited", "discount"), [("large", 0.096, 0.066), ("xlarge", 0, 0.132)]
)
def test_the_move_to_spot_is_not_credited(script, size, credited, discount):
    run = script.run()
    script.at(60).launch(spot_node("new", f"m5.{size}"), run)
    script.remove("a", run=run)
    found = settled(script, run)
    assert found.realised_usd == pytest.approx(9 * credited)
    assert found.spot_discount_usd == pytest.approx(9 * discount)


def test_a_relaunch_takes_the_saving_back_even_on_spot(script):
    run = script.run()
    script.at(60).remove("a", run=run)
    script.at(120).launch(spot_node("half", "m5.large"))
    script.launch(node("elsewhere", pool="gpu"))
    script.at(240).launch(node("rest"))
    found = settled(script, run)
    assert found.realised_usd == pytest.approx(1 * 0.192 + 2 * 0.096)
    assert (found.saving_per_hour, found.taken_back_per_hour) == (0, 0.192)


def test_a_launch_that_replaced_nothing_only_costs(script):
    first, second = script.run(), script.run()
    script.at(60).launch(node("unused"), first)
    script.at(90).remove("unused", run=second)
    launcher, remover = settled(script, first), realised_savings(second)
    assert (launcher.launched_nodes, launcher.realised_usd) == (1, pytest.approx(-0.096))
    assert (remover.removed_nodes, remover.realised_usd) == (1, 0)


def test_a_run_that_ended_part_way_is_said_to_cost_more(script, browser_as):
    run = script.run()
    script.at(60).launch(node("new"), run)
    script.launch(node("newer"), run)
    script.remove("a", run=run)
    assert settled(script, run).saving_per_hour == pytest.approx(-0.192)
    assert "costs $0.192/h more" in words(browser_as("viewer").get("/cost/", between(0, 600)))


def test_an_unknown_price_makes_the_saving_unknown(script):
    run = script.run()
    script.at(60).remove("unpriced", run=run)
    assert settled(script, run).realised_usd is None


def test_karpenters_own_consolidation_is_not_ours(script):
    script.at(60).remove("a", "Underutilized")
    script.at(120).stop()
    assert savings(script.history(0, 120)).realised_usd == 0


def test_credit_survives_a_restart_and_ends_when_the_node_would_have_expired(script):
    run, claim = script.run(), script.claim("a")
    script.edit(claim, expire_after_seconds=script.now + 5 * 3600 - claim.created_at)
    script.at(60).remove("a", run=run)
    script.at(120).stop()
    script.restart()
    script.at(300)
    assert settled(script, run).realised_usd == pytest.approx(4 * 0.192)
