from datetime import timedelta

import msgspec
import pytest
from django.utils import timezone

from apps.dashboard.templatetags.dashboard import move_rows
from apps.policies.pauses import create_pause
from apps.runs.models import Eviction, Run, Step, StepNode
from karpweb.core.model import plan as plans
from karpweb.core.model.plan import Move
from tests.dashboard.scenes import staged, words

pytestmark = pytest.mark.django_db

MACHINE = {"instance_type": "m5.xlarge", "capacity_type": "on-demand", "zone": "us-east-1a"}
SMALL = MACHINE | {"instance_type": "m5.large"}
PLAN = plans.Plan(
    cost_per_hour=plans.CostPerHour(1.152, 0.864),
    steps=(
        plans.Step(
            launch=(plans.Launch(name="new-1", nodepool="default", usd_per_hour=0.096, **SMALL),),
            moves=(plans.Move("shop/web-0", "new-1", "e"),),
            remove=("e",),
            savings_per_hour=0.096,
        ),
        plans.Step(
            moves=(plans.Move("shop/web-1", "a", "f"),), remove=("f",), savings_per_hour=0.192
        ),
    ),
)


def planned_run(**fields):
    return Run.objects.create(
        cluster=staged(assessed=False),
        nodepool="default",
        requested_by="ada",
        plan=msgspec.to_builtins(PLAN),
        planned_nodes={name: MACHINE | {"usd_per_hour": 0.192} for name in "ef"},
        planned_savings_per_hour=0.288,
        **fields,
    )


def carry_out_first_step(run):
    step = Step.objects.create(run=run, number=1, spec=msgspec.to_builtins(PLAN.steps[0]))
    step.nodes.create(action="remove", state="deleted", node="e", usd_per_hour=0.192)
    step.nodes.create(action="launch", state="kept", node="g", usd_per_hour=0.1, **SMALL)
    for uid, state in enumerate((Eviction.State.SETTLED, Eviction.State.INTENDED)):
        run.evictions.create(step=step, pod="shop/web-0", pod_uid=uid, state=state)


@pytest.mark.parametrize(("extra", "is_dry"), [({}, False), ({"dry_run": ""}, True)])
def test_starting_a_run_leads_to_its_page(browser_as, extra, is_dry):
    staged(assessed=False)
    response = browser_as("operator").post("/runs/start/", {"nodepool": "default"} | extra)
    run = Run.objects.get()
    assert (run.dry_run, run.ignore_windows) == (is_dry, False)
    assert response.url == f"/runs/{run.pk}/"


def test_a_trigger_from_a_page_that_predates_a_pause_is_refused_with_the_cause(browser_as):
    create_pause(staged(assessed=False), None, duration_seconds=600, reason="deploy", owner="ci")
    response = browser_as("operator").post("/runs/start/", {"nodepool": "default"}, follow=True)
    assert "No run was started. Paused by ci" in words(response)
    assert not Run.objects.exists()


def test_a_plan_awaiting_approval_shows_before_and_after(browser_as):
    expires_at = timezone.now() + timedelta(hours=1)
    run = planned_run(status="awaiting_approval", phase="planning", approval_expires_at=expires_at)
    browser = browser_as("operator")
    response = browser.get(f"/runs/{run.pk}/")
    assert "Nodes to remove 2 Nodes to launch 1 Pods to evict 2" in words(response)
    assert "Cluster cost after $0.864/h Before: $1.15/h" in words(response)
    assert b"evict up to 2 pods and remove up to 2 nodes" in response.content
    browser.post(f"/runs/{run.pk}/approve/")
    assert Run.objects.get().approved_by == browser.actor
    assert "Nothing was approved" in words(browser.post(f"/runs/{run.pk}/approve/", follow=True))


def test_progress_counts_only_what_has_happened(browser_as):
    run = planned_run(status="running")
    carry_out_first_step(run)
    response = browser_as("viewer").get(f"/runs/{run.pk}/")
    assert "Nodes removed 1 Planned: 2" in words(response)
    assert "Pods evicted 1 Planned: 2" in words(response)
    assert "Saving so far $0.092/h Planned: $0.288/h" in words(response)
    assert b'<progress value="2" max="4"' in response.content
    assert [(node.name, node.state) for node in response.context["report"].after] == [
        ("g", "In service")
    ]


def test_a_cancelled_run_sets_what_it_realised_against_the_plan(browser_as):
    long_ago = timezone.now() - timedelta(hours=1)
    run = planned_run(status="cancelled", finished_at=long_ago, realised_savings_per_hour=0.092)
    carry_out_first_step(run)
    browser = browser_as("operator")
    response = browser.get(f"/runs/{run.pk}/")
    assert "Saving when it ended $0.092/h Planned: $0.288/h" in words(response)
    assert [node.state for node in response.context["report"].before] == ["Gone", "Left in service"]
    assert b"data-live=" not in response.content and b"/cancel/" not in response.content
    assert "$0.288/h $0.092/h" in words(browser.get("/runs/"))


def test_a_run_that_ended_before_its_first_step_promises_no_saving(browser_as):
    run = planned_run(status="cancelled", finished_at=timezone.now())
    page = words(browser_as("viewer").get(f"/runs/{run.pk}/"))
    assert "Nodes removed 0 Planned: 2" in page and "Saving when it ended $0.00/h" in page


def test_an_unknown_price_makes_the_saving_unknown(browser_as):
    run = planned_run(status="running")
    carry_out_first_step(run)
    StepNode.objects.filter(action="launch").update(usd_per_hour=None)
    assert "Saving so far unknown" in words(browser_as("viewer").get(f"/runs/{run.pk}/"))


def test_cancelling_is_shown_until_the_worker_has_cleaned_up(browser_as):
    run, browser = planned_run(status="running"), browser_as("operator")
    page = words(browser.post(f"/runs/{run.pk}/cancel/", follow=True))
    assert f"{browser.actor} asked to cancel" in page and "Cancel the run" not in page


def test_a_move_is_shown_as_text():
    rows = move_rows([Move("shop/<b>web</b>", "new-1", "a&b")])
    assert rows == "<tr><td>shop/&lt;b&gt;web&lt;/b&gt;</td><td>a&amp;b</td><td>new-1</td></tr>"


def test_a_run_that_saves_less_than_planned_says_where_the_rest_went(browser_as):
    run = planned_run(status="cancelled", realised_savings_per_hour=0.092, message="No room.")
    carry_out_first_step(run)
    page = words(browser_as("viewer").get(f"/runs/{run.pk}/"))
    assert "1 planned step not completed, for the reason above $0.192/h" in page
    assert "New nodes cost more than planned, or outlasted their step $0.004/h" in page


def test_nodes_that_were_launched_in_vain_are_counted(browser_as):
    run = planned_run(status="cancelled", realised_savings_per_hour=0)
    step = Step.objects.create(run=run, number=1, spec=msgspec.to_builtins(PLAN.steps[0]))
    step.nodes.create(action="launch", state="deleted", node="g", usd_per_hour=0.1, **SMALL)
    page = words(browser_as("viewer").get(f"/runs/{run.pk}/"))
    assert "Nodes launched 1 Planned: 1; 1 deleted unused" in page


def test_a_dry_run_offers_its_plan_to_an_operator(browser_as):
    dry_run = planned_run(status="succeeded", dry_run=True, finished_at=timezone.now())
    page, operator = f"/runs/{dry_run.pk}/", browser_as("operator")
    assert "Carry out this plan" in words(operator.get(page))
    assert "Carry out this plan" not in words(browser_as("viewer").get(page))
    response = operator.post(f"{page}carry-out/")
    assert response.url == f"/runs/{Run.objects.get(dry_run=False).pk}/"
    Run.objects.update(finished_at=timezone.now() - timedelta(hours=2))
    assert "older than approvalTimeout" in words(operator.get(page))


def test_the_overviews_headline_leads_to_a_plan_that_awaits_approval(browser_as):
    run = planned_run(status="awaiting_approval")
    response = browser_as("viewer").get("/")
    assert "A plan awaits approval" in words(response)
    assert f'href="/runs/{run.pk}/">Review the plan for default' in response.content.decode()
