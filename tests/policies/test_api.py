from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from apps.clusters.services import store_snapshot
from apps.policies.models import Pause, PolicyRevision
from apps.policies.services import policies_of, save_policy
from karpweb.core.model.objects import Budget
from tests import builders as b

PAUSES, POLICIES = "/api/v1/pauses/", "/api/v1/policies/"
POLICY = f"{POLICIES}default/"
ASKED = {"nodepool": "default", "duration": "90s", "reason": "deploy"}
NIGHTS = {"action": "allow", "schedule": "0 22 * * *", "duration": "8h", "timeZone": "UTC"}

pytestmark = pytest.mark.usefixtures("cluster")


def test_a_pause_echoes_its_fields_and_ends_once(api_as):
    api = api_as("pauser")
    made = api.post(PAUSES, ASKED)
    pause, url = made.json(), f"{PAUSES}{made.json()['id']}/"
    assert made.status_code == 201 and pause.items() >= ASKED.items()
    assert (pause["state"], pause["owner"]) == ("pending", api.actor) and pause["cannot_stop"]
    assert [api.delete(url).status_code for _ in range(2)] == [204, 204]
    assert api.get(url).json()["state"] == "ended"
    assert [api.get(PAUSES, {"past": past}).json()["count"] for past in (False, True)] == [0, 1]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        *(({"duration": each}, "duration") for each in ("0s", "999ms", "90d1s", "soon", 30, None)),
        ({"reason": ""}, "reason"),
        ({"nodepool": "defualt"}, "nodepool"),
        ({"node_pool": "gpu"}, "node_pool"),
        ({"cluster": "other"}, "cluster"),
    ],
)
def test_a_bad_pause_names_its_field(api_as, change, field):
    reply = api_as("pauser").post(PAUSES, ASKED | change)
    assert (reply.status_code, list(reply.json())) == (400, [field])
    assert not Pause.objects.exists()


def test_pauses_overlap_unless_a_key_repeats_one(api_as):
    api, keyed = api_as("pauser"), {"HTTP_IDEMPOTENCY_KEY": "build-7"}
    bodies = ASKED, ASKED, ASKED | {"duration": "1h"}
    assert [api.post(PAUSES, body, **keyed).status_code for body in bodies] == [201, 200, 409]
    assert api.post(PAUSES, ASKED | {"duration": "90d"}).status_code == 201
    assert api_as("pauser").post(PAUSES, ASKED, **keyed).status_code == 201
    assert api.get(PAUSES, {"mine": True}).json()["count"] == 2


def test_a_pause_is_renewed_only_while_it_lasts(api_as):
    api = api_as("pauser")
    url = f"{PAUSES}{api.post(PAUSES, ASKED).json()['id']}/renew/"
    assert api.post(url, {"duration": "2h"}).status_code == 200
    assert Pause.objects.get().expires_at > timezone.now() + timedelta(hours=1)
    Pause.objects.update(expires_at=timezone.now())
    assert api.post(url).json()["code"] == "pause-over"


def test_a_pause_that_no_observer_confirms_is_unenforced(api_as):
    api = api_as("pauser")
    api.post(PAUSES, ASKED)
    Pause.objects.update(checked_state="holding", checked_at=timezone.now() - timedelta(minutes=2))
    [pause] = api.get(PAUSES).json()["results"]
    assert pause["state"] == "unenforced" and "observer" in pause["cause"]


def test_a_pauser_reaches_only_its_own_pools_and_pauses(api_as):
    narrow = api_as("pauser", nodepools=["gpu"])
    pools = "gpu", "default", None
    assert [narrow.post(PAUSES, ASKED | {"nodepool": p}).status_code for p in pools] == [
        201,
        403,
        403,
    ]
    url = f"{PAUSES}{Pause.objects.get().pk}/"
    assert [api_as(role).delete(url).status_code for role in ("pauser", "operator")] == [403, 204]


def test_saving_shows_the_changes_and_the_windows_in_words(api_as):
    saved = api_as("operator").put(POLICY, {"spec": {"mode": "gate", "windows": [NIGHTS]}})
    body = saved.json()
    assert (saved.status_code, body["revision"], body["spec"]["windows"]) == (201, 1, [NIGHTS])
    assert [change["field"] for change in body["changes"]] == ["mode", "windows"]
    assert "22:00" in body["windows"]["in_words"][0] and len(body["windows"]["next_openings"]) == 5


def test_concurrent_edits_conflict(api_as, cluster):
    api = api_as("operator")
    api.post(POLICIES, {"nodepool": "default", "spec": {"emptyAfter": "1m"}})
    edits = [{"revision": 1, "spec": {"emptyAfter": each}} for each in ("2m", "3m")]
    edits.append({"spec": {"emptyAfter": "4m"}})
    assert [api.put(POLICY, edit).status_code for edit in edits] == [200, 409, 409]
    assert api.patch(POLICY, {"spec": {"mode": "drive"}}).json()["spec"]["emptyAfter"] == "2m"
    assert policies_of(cluster)["default"].mode == "drive"


def test_a_dry_run_or_a_bad_spec_saves_nothing(api_as):
    api = api_as("operator")
    assert api.put(POLICY, {"spec": {"mode": "drive"}, "dry_run": True}).json()["changes"]
    refused = api.put(POLICY, {"spec": {"windows": [NIGHTS | {"schedule": "0 0 * * sat-sun"}]}})
    assert list(refused.json()) == ["spec.windows[0].schedule"]
    assert not PolicyRevision.objects.exists()


def test_revisions_outlive_a_deleted_policy(api_as, cluster):
    api = api_as("operator")
    save_policy(cluster, "default", {"mode": "drive"}, actor="ada")
    assert (api.delete(POLICY).status_code, api.get(POLICY).status_code) == (204, 404)
    assert api.put(POLICY, {"spec": {}}).json()["revision"] == 2
    assert api.get(f"{POLICY}revisions/").json()["results"][1]["author"] == "ada"


def test_the_schedule_warns_of_unbudgeted_hours_and_expiries_in_a_freeze(api_as, cluster):
    def expiring(name, hour):
        seconds = b.NOW + hour * 3600 - b.BORN
        return [b.node(name), b.claim_for(b.node(name), expire_after_seconds=seconds)]

    pool = b.nodepool(budgets=(Budget("1", "0 22 * * *", "8h"),))
    store_snapshot(cluster, b.cluster(pool, expiring("noon", 12), expiring("night", 23)))
    save_policy(cluster, "default", {"mode": "drive", "windows": [NIGHTS]}, actor="ada")
    day = {"start": datetime.fromtimestamp(b.NOW, UTC).isoformat(), "end": "2026-12-02T00:00:00Z"}

    [schedule] = api_as("viewer").get("/api/v1/schedule/", day).json()["nodepools"]

    warnings = {each["code"]: each["message"] for each in schedule["warnings"]}
    assert len(schedule["warnings"]) == 2
    assert "For 16h" in warnings["no-active-budget"] and "noon" in warnings["expiry-in-freeze"]
    opened = [each["start"] for each in schedule["entries"] if each["kind"] == "open"]
    assert opened == ["2026-12-01T00:00:00Z", "2026-12-01T22:00:00Z"]
