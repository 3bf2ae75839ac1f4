"""Replays over REST and on their pages, from the recording to the applied policy."""

from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from apps.clusters.services import register_cluster, store_catalog, store_snapshot
from apps.policies.revisions import delete_policy
from apps.policies.services import policies_of, save_policy
from apps.replays import history, tasks, trials
from apps.replays.controllers import DemandRecorder
from apps.replays.models import RecordedStretch, Replay, StoredScenario, Trial
from karpweb.core.model.errors import KarpwebError
from karpweb.core.policy import HOUR, Mode
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.scenarios.demand import Scale
from tests import builders as b
from tests.replays.playing import play_here

URL = "/api/v1/replays/"


@pytest.fixture
def cluster(db):
    """Eight recorded hours, in which a Deployment shrinks after the seventh."""
    cluster = register_cluster("default", connection="simulated")
    snapshot = b.cluster(*map(b.node, "abcd"), b.deployment("web", list("abcd") * 7))
    simulated, recorder = SimulatedCluster(snapshot, b.CATALOG), DemandRecorder(cluster)
    watch = simulated.watch()
    for tick in range(49):
        simulated.advance(b.NOW + tick * 600)
        if tick == 42:
            simulated.workloads.scale("shop/Deployment/web", 8)
        recorder.reconcile(watch.poll())
    recorder.flush()
    store_catalog(cluster, b.CATALOG)
    store_snapshot(cluster, simulated.snapshot())
    return cluster


@pytest.fixture
def in_process(monkeypatch):
    """A process for each of a sweep's trials would take most of a minute."""
    monkeypatch.setattr(trials, "play_apart", play_here)


def start(client, **body):
    response = client.post(URL, body, format="json")
    assert response.status_code == 202, response.content
    return f"{URL}{response.json()['id']}/"


def test_a_range_starts_from_the_keyframe_before_it_and_counts_only_itself(cluster):
    scenario, _ = history.history_scenario(cluster, b.NOW + 6.5 * HOUR, b.NOW + 99 * HOUR)
    assert (scenario.snapshot.taken_at, scenario.lead_in_seconds) == (b.NOW + 6 * HOUR, HOUR / 2)
    assert scenario.demand == [Scale(b.NOW + 7 * HOUR, "shop/ReplicaSet/web-rs", 8)]
    assert scenario.end == b.NOW + 8 * HOUR


def test_forgetting_keeps_what_a_later_range_needs(cluster):
    history.forget_before(cluster, b.NOW + 7 * HOUR)
    assert history.recorded_range(cluster) == (b.NOW + 6 * HOUR, b.NOW + 8 * HOUR)


def test_the_history_is_compared_by_a_worker(cluster, api_as):
    client = api_as("operator")
    draft = {"name": "draft", "spec": {"mode": "drive", "underutilizedAfter": "0s"}}
    url = start(client, policies=["current", draft])
    assert client.get(url).json()["status"] == "pending"

    tasks.play_trials()

    replay = api_as("viewer").get(url).json()
    current, tried = replay["results"]
    assert (replay["status"], replay["progress"], replay["source"]) == ("succeeded", 1, "history")
    assert (current["evictions"], current["compute_cost"]) == (0, pytest.approx(8 * 4 * 0.192))
    assert tried["evictions"] > 0 and tried["compute_cost"] < current["compute_cost"]
    assert client.get(URL).json()["results"][0]["policies"] == ["current", "draft"]
    assert not StoredScenario.objects.exists()


def test_a_recommendation_is_shown_as_a_diff_and_applied(cluster, api_as, browser_as, in_process):
    save_policy(cluster, "default", {"singleReplica": "surge"}, actor="test")
    client, browser = api_as("operator"), browser_as("operator")
    url = start(client, goal="recommend", start="2026-12-01T06:00:00Z")
    assert client.post(f"{url}apply/").status_code == 409
    tasks.play_trials()

    advice = client.get(url).json()["recommendation"]
    page = url.removeprefix("/api/v1")
    assert {"field": "mode", "before": "observe", "after": "drive"} in advice["changes"]
    assert "Apply to default" in browser.get(page).text
    assert "Apply to default" not in browser_as("viewer").get(page).text
    for chart in ("frontier", "cost", "evictions"):
        assert browser.get(f"{page}charts/{chart}/").json()["data"]
    assert api_as("pauser").post(f"{url}apply/").status_code == 403
    assert client.post(f"{url}apply/", {"revision": 7}, format="json").status_code == 409

    assert browser.post(f"{page}apply/", {"revision": advice["revision"]}).status_code == 302
    policy = policies_of(cluster)["default"]
    assert (policy.mode, policy.single_replica) == (Mode.DRIVE, "surge")
    assert client.get(url).json()["recommendation"]["changes"] == []


def test_a_cancel_stops_the_trial_in_hand_and_those_waiting(cluster, api_as):
    client = api_as("operator")
    url = start(client)
    trial = trials.take_trial()
    assert client.post(f"{url}cancel/").json()["status"] == "cancelled"
    trials.play_trial(trial)
    tasks.play_trials()
    assert set(Trial.objects.values_list("status", "outcome")) == {("cancelled", None)}
    assert client.post(f"{url}cancel/").status_code == 409


def test_a_quiet_workers_trial_goes_to_another_and_its_late_result_is_dropped(
    cluster, api_as, in_process
):
    start(api_as("operator"), policies=["default"])
    first = trials.take_trial()
    Trial.objects.update(heard_at=timezone.now() - timedelta(hours=1))
    tasks.sweep_trials()
    second = trials.take_trial()
    trials.play_trial(first)
    assert Replay.objects.get().status == "running"
    trials.play_trial(second)
    assert Replay.objects.get().status == "succeeded"


def test_a_trial_that_dies_fails_the_replay_with_the_cause(cluster, api_as, monkeypatch):
    def die(*_):
        raise KarpwebError("It ended early.")

    monkeypatch.setattr(trials, "play_apart", die)
    url = start(client := api_as("operator"), policies=["default"])
    tasks.play_trials()
    replay = client.get(url).json()
    assert (replay["status"], replay["trials"][0]["error"]) == ("failed", "It ended early.")


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"scenario": "monday"}, "scenario"),
        ({"senario": "ci"}, "senario"),
        ({"nodepool": "absent"}, "nodepool"),
        ({"policies": ["/etc/passwd"]}, "policies"),
        ({"policies": [{"name": "x", "spec": {"emptyAfta": "1m"}}]}, "policies"),
        ({"trace": "time,replicas\nsoon,1\n"}, "trace"),
        ({"trace": "time,replicas\n0,1\n"}, "trace"),
        ({"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}, "start"),
        ({"start": "2026-12-01T02:00:00Z", "end": "2026-12-01T01:00:00Z"}, "end"),
        ({"scenario": "ci", "start": "2026-12-01T02:00:00Z"}, "start"),
    ],
)
def test_bad_requests_name_their_field(cluster, api_as, body, field):
    response = api_as("operator").post(URL, body, format="json")
    assert (response.status_code, list(response.json())) == (400, [field])


def test_roles_and_limits_apply(cluster, api_as):
    assert api_as("pauser").post(URL, {}, format="json").status_code == 403
    limited = api_as("operator", nodepools=["default"])
    assert limited.post(URL, {}, format="json").status_code == 403
    url = start(limited, nodepool="default")
    assert api_as("admin", clusters=["other"]).get(url).status_code == 404


def test_unfinished_replays_are_limited(cluster, api_as):
    client = api_as("operator")
    replies = [client.post(URL, {"policies": ["default"]}, format="json") for _ in range(6)]
    assert [each.status_code for each in replies] == [202] * 5 + [409]


def test_the_form_takes_a_trace_and_a_draft_and_keeps_them_on_an_error(cluster, browser_as):
    def post(draft):
        upload = SimpleUploadedFile("<b>.csv", b"time,replicas\n0,2\n600,9\n")
        fields = {"goal": "compare", "demand": "trace", "nodepool": "default", "draft": draft}
        return browser.post("/replays/", fields | {"trace": upload}, follow=True)

    browser = browser_as("operator")
    refused = post("mode: drive\nemptyAfta: 1m")
    assert refused.status_code == 400 and refused.text.count("emptyAfta") >= 2
    page = post("mode: drive").text
    assert "&lt;b&gt;.csv" in page and "draft" in page and "Waiting for a worker" in page


def test_without_a_record_the_page_offers_a_scenario(cluster, browser_as, api_as):
    RecordedStretch.objects.all().delete()
    assert "Nothing is recorded yet" in browser_as("operator").get("/replays/").text
    assert api_as("operator").post(URL, {}, format="json").status_code == 400


def test_a_spec_without_a_version_is_v1(cluster, api_as):
    v2 = {"name": "b", "apiVersion": "karpweb.io/v2", "spec": {}}
    start(api_as("operator"), policies=[{"name": "a", "spec": {}}, v2, "default"])
    tried = [each.variant.policies[""] for each in Trial.objects.order_by("pk")]
    assert [each.local_storage for each in tried] == ["block", *["evict-empty-dir"] * 2]


def test_a_sweep_made_under_v1_gives_a_pool_without_a_policy_v1(cluster, api_as, in_process):
    save_policy(cluster, "default", {}, actor="test")
    client = api_as("operator")
    url = start(client, goal="recommend", start="2026-12-01T06:00:00Z")
    tasks.play_trials()
    delete_policy(cluster, "default", actor="test")
    assert client.post(f"{url}apply/").json()["spec"]["localStorage"] == "block"


def test_a_recommendation_keeps_a_selecting_policys_safeguards(cluster, api_as, in_process):
    spec = {"nodePoolSelector": {}, "approval": True, "drift": "managed"}
    save_policy(cluster, "everywhere", spec, actor="test")
    limited = api_as("operator", nodepools=["default"])
    url = start(limited, goal="recommend", nodepool="default", start="2026-12-01T06:00:00Z")
    tasks.play_trials()
    saved = limited.post(f"{url}apply/").json()["spec"]
    assert {name: saved[name] for name in spec} == spec | {"nodePoolSelector": None}
    save_policy(cluster, "default", spec, actor="test")
    assert limited.post(f"{url}apply/").status_code == 403
