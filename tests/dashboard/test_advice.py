import html
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from apps.policies.services import save_policy
from apps.runs import advice, tasks
from apps.runs.models import StoredAdvice
from tests import builders as make
from tests.dashboard.scenes import XLARGE, staged, words

pytestmark = pytest.mark.django_db


def blocked(**options):
    """Four half-full nodes, each kept by an emptyDir. Two of them could go."""
    scratch = make.spec(cpu=1900, local_storage=("emptyDir",))
    nodes = [make.node(name) for name in "abcd"]
    return staged(nodes, make.deployment("web", "abcd", pod_spec=scratch), **options)


def test_rest_gives_the_advice(api_as):
    blocked()
    (first,) = api_as("viewer").get("/api/v1/advice/").json()["advice"]
    assert first["nodepool"] == "default" and first["set"] == {"localStorage": "evict-empty-dir"}
    assert (first["savings_per_hour"], first["evictions"]) == (2 * XLARGE, 2)


def test_the_overview_links_to_the_editor_with_the_change_made(browser_as):
    blocked(name="prod")
    browser = browser_as("operator")
    overview = browser.get("/", {"cluster": "prod"})
    assert "localStorage: evict-empty-dir NodePool default" in words(overview)
    (link,) = re.findall(r'href="([^"]+)">Open in the editor', overview.text)
    editor = browser.get(html.unescape(link)).context["editor"]
    assert editor.cluster.name == "prod"
    assert [(it.field, it.after) for it in editor.changes] == [("localStorage", "evict-empty-dir")]


@pytest.mark.parametrize("path", ["blockers/", "blockers/causes/", "blockers/namespaces/"])
def test_no_blocker_saves_more_than_a_plan_could(api_as, path):
    blocked()
    api = api_as("viewer")
    (row,) = api.get(f"/api/v1/{path}").json()["results"]
    assert row["nodes"] == list("abcd")
    assert row["savings_per_hour"] == row["sole_savings_per_hour"] == 2 * XLARGE
    StoredAdvice.objects.all().delete()
    assert api.get(f"/api/v1/{path}").json()["results"][0]["savings_per_hour"] == XLARGE


def test_the_page_groups_blockers_by_cause_and_opens_each(browser_as):
    staged()
    browser = browser_as("viewer")
    causes = browser.get("/nodes/blockers/").context["page"]
    assert {(it.code, *it.nodes) for it in causes} == {("pdb", *"ab"), ("do-not-disrupt", *"bc")}
    (one,) = browser.get("/nodes/blockers/", {"code": "pdb"}).context["page"]
    assert one.cause.object == "shop/db"


def test_advice_is_withdrawn_and_measured_again_when_a_policy_changes(api_as, browser_as):
    cluster, api = blocked(), api_as("viewer")
    save_policy(cluster, "default", make.policy(min_savings_percent=1), actor="sam")
    assert api.get("/api/v1/advice/").json()["code"] == "not-assessed"
    assert "A worker is measuring" in words(browser_as("viewer").get("/"))
    StoredAdvice.objects.update(not_before=timezone.now())
    tasks.advise_cluster(cluster.pk)
    assert api.get("/api/v1/advice/").json()["advice"]


def test_advice_is_otherwise_renewed_only_when_it_is_old():
    cluster = blocked()
    StoredAdvice.objects.update(not_before=timezone.now())
    assert not advice.is_advice_due(cluster)
    StoredAdvice.objects.update(measured_at=timezone.now() - advice.MAX_AGE)
    assert advice.is_advice_due(cluster)
    StoredAdvice.objects.update(not_before=timezone.now() + timedelta(minutes=1))
    assert not advice.is_advice_due(cluster)


def test_advice_is_renewed_after_the_clock_jumped_back():
    cluster, tomorrow = blocked(), timezone.now() + timedelta(days=1)
    StoredAdvice.objects.update(not_before=tomorrow, measured_at=tomorrow)
    advice.advise_if_due(cluster)
    assert StoredAdvice.objects.get().measured_at <= timezone.now()


@pytest.mark.parametrize(("mode", "value"), [("drive", 1), ("gate", 1), ("observe", 0)])
def test_a_metric_reports_a_pool_that_its_policy_blocks(client, mode, value):
    blocked(policy=make.policy(mode=make.Mode(mode)))
    sample = f'karpweb_policy_blocks_pool{{cluster="default",nodepool="default"}} {value}.0'
    assert sample in client.get("/metrics").text
