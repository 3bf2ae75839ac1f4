"""What a replay says of the policies that it played."""

import json
from datetime import UTC, datetime
from io import StringIO

import msgspec
import pytest
import yaml
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from msgspec.structs import replace

from apps.policies.models import PolicyRevision
from apps.policies.services import save_policy
from apps.replays import history, tasks
from apps.replays.models import Replay
from apps.replays.printing import verdict
from karpweb.core.policy import HOUR, Mode
from karpweb.simulation.replay import recommend, variants
from tests import builders as b
from tests.replays.test_app import cluster, in_process, start  # noqa: F401
from tests.simulation.test_replay import entry, sweep

pytestmark = pytest.mark.usefixtures("in_process")
# The Deployment shrinks within this range.
RANGE = {"start": "2026-12-01T06:50:00Z", "end": "2026-12-01T08:00:00Z"}
DRIVE = {"mode": "drive", "underutilizedAfter": "0s"}


@pytest.fixture
def driven_since_today(cluster):  # noqa: F811
    """Manual through the recorded range, and automatic since."""
    save_policy(cluster, "default", {"mode": "drive", "interval": None}, actor="test")
    PolicyRevision.objects.update(created_at=datetime.fromtimestamp(b.NOW - HOUR, UTC))
    save_policy(cluster, "default", DRIVE, actor="test")
    return cluster


def compare(browser, draft, **fields):
    fields = {"goal": "compare", "demand": "history", "nodepool": "default", **RANGE} | fields
    return browser.post("/replays/", fields | {"draft": draft}, follow=True)


@pytest.mark.parametrize(("in_force_usd", "did"), [(100, True), (120, False)])
def test_the_verdict_says_who_kept_within_the_tolerance(in_force_usd, did):
    in_force = entry(variants.named("current"), (in_force_usd, 9), (100, 9))
    # The cheapest in compute, though not with its evictions.
    restless = entry(variants.of_policy("restless", b.policy()), (100.5, 9000), (99, 9))
    found = recommend.recommend([in_force, restless, *sweep((105, 400))], 0)
    said = " ".join(verdict(found))
    assert "No policy" not in said and "restless cost least of them" in said
    assert ("The policy in force kept within" in said) == did


def test_the_page_does_not_recommend_what_costs_too_much(driven_since_today, api_as, browser_as):
    url = start(api_as("operator"), goal="recommend", **RANGE)
    for trial in Replay.objects.get().trials.all():
        half = (100, 500) if trial.variant.karpenter or trial.variant.is_latest else (120, 0)
        trial.outcome = msgspec.to_builtins(entry(trial.variant, half, half)[1])
        trial.save()
    Replay.objects.update(status="succeeded")
    viewer, path = browser_as("viewer"), url.removeprefix("/api/v1")
    page = viewer.get(path).text
    assert "Recommendation: keep the policy in force" in page and ">Recommended<" not in page
    assert viewer.get(f"{path}charts/frontier/").json()["data"][-1]["name"] == "Closest"


def test_the_policy_in_force_is_played_beside_the_past_revisions(
    driven_since_today, api_as, browser_as
):
    url = start(client := api_as("operator"), **RANGE)
    tasks.play_trials()
    evictions = {it["policy"]: it["evictions"] for it in client.get(url).json()["results"]}
    assert evictions["current"] == 0 < evictions["latest"]
    rows = browser_as("viewer").get(url.removeprefix("/api/v1")).context["rows"]
    assert [row["trial"].variant.name for row in rows if "policy in force" in row["about"]] == [
        "latest"
    ]


def test_the_command_plays_the_policy_in_force_too(driven_since_today):
    arguments = ["--history", "--policy=current", "--policy=latest", "--jobs=1", "-o", "json"]
    call_command("replay", *arguments, f"--start={RANGE['start']}", stdout=(out := StringIO()))
    current, latest = json.loads(out.getvalue())["results"]
    assert current["evictions"] == 0 < latest["evictions"]


@pytest.mark.parametrize(
    "draft",
    [
        "emptyAfter: 1m",
        "{apiVersion: karpweb.io/v2, kind: ConsolidationPolicy, metadata: {name: a}}",
    ],
)
def test_a_draft_without_a_mode_is_played_in_drive_mode(driven_since_today, browser_as, draft):
    page = compare(browser_as("operator"), draft).text
    assert "draft sets no mode, so it is played in drive mode" in page
    assert Replay.objects.get().trials.last().variant.policies[""].mode == Mode.DRIVE


@pytest.mark.parametrize("mode", [Mode.OBSERVE, Mode.GATE])
def test_a_pool_that_nothing_consolidates_is_named(driven_since_today, mode):
    scenario, _ = history.history_scenario(driven_since_today)
    pools = {"default": b.nodepool("default", consolidate_after="Never")}
    scenario = replace(scenario, snapshot=replace(scenario.snapshot, nodepools=pools))
    said = " ".join(variants.notes_on([variants.of_policy("x", b.policy(mode=mode))], scenario))
    assert "nothing consolidates NodePool default" in said and "figures are Karpenter's" not in said


def test_drafts_can_be_read_back_and_told_apart(driven_since_today, browser_as, api_as):
    browser = browser_as("operator")
    drafts = ["singleReplica: surge", "minPodAge: 7m", "minPodAge: 8m", "minPodAge: 9m"]
    page = compare(browser, "\n---\n".join(drafts))
    row = page.context["rows"][-4]
    assert row["about"] == "v1 defaults, with mode drive, singleReplica surge"
    assert yaml.safe_load(row["yaml"])["spec"]["singleReplica"] == "surge"
    assert "minPodAge: 7m" in page.text
    path = page.request["PATH_INFO"]
    [document] = api_as("viewer").get(f"/api/v1{path}").json()["trials"][-1]["documents"]
    assert document["spec"]["minPodAge"] == "9m"

    tasks.play_trials()
    names = [row["trial"].variant.name for row in page.context["rows"]]
    for chart, look in (("frontier", "marker"), ("cost", "line"), ("evictions", "line")):
        traces = browser.get(f"{path}charts/{chart}/").json()["data"]
        assert [trace["name"] for trace in traces] == names
        assert len({str(trace[look]) for trace in traces}) == len(names)


@pytest.mark.parametrize(
    ("draft", "fields", "field"),
    [
        ("emptyAfta: 1m", {}, "draft"),
        ("", {"demand": "trace"}, "trace"),
        ("", {"demand": "trace", "trace": SimpleUploadedFile("t.csv", b"a,b\n")}, "trace"),
        ("", {"end": "2026-12-01T01:00:00Z"}, "end"),
    ],
)
def test_a_refusal_is_beside_its_field(driven_since_today, browser_as, draft, fields, field):
    refused = compare(browser_as("operator"), draft, **fields)
    assert refused.status_code == 400 and list(refused.context["form"].errors) == [field]
