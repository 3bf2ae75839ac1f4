import random

import pytest
from django.http import QueryDict
from django.utils import timezone

from apps.dashboard import tasks
from apps.dashboard.models import PolicyPreview
from apps.dashboard.policy_forms import WINDOW_PRESETS, PolicyForm, form_data
from apps.dashboard.tasks import plan_preview
from apps.policies.services import revision_of, save_policy
from karpweb.core.policy import DEFAULT_POLICY
from karpweb.core.policy.documents import dump_settings, dump_spec, parse_spec
from karpweb.core.policy.schema import FIELDS
from tests import builders as make
from tests.dashboard.scenes import staged, words

pytestmark = pytest.mark.django_db

EDITOR = "/policies/default/"
VALUES = {
    "duration": ["1s", "90s", "1h30m", "2d", None],
    "percent": [0, 5, "0.5%", 62.5, 100, None],
    "USD": [0, 0.00001, 12.5, None],
    "count": [1, 200, None],
    "boolean": [True, False],
    "list": [[], ["m5.large", "c6g.xlarge"]],
    "selector": [None, {}, {"matchLabels": {"team": "shop"}}],
}
WINDOWS = [
    {"action": "allow", "schedule": "0 22 * * 1-5", "duration": "8h", "timeZone": "Europe/Berlin"},
    {"action": "deny", "from": "2030-12-24T00:00:00+01:00", "until": "2030-12-27T00:00:30+01:00"},
    {"action": "deny", "from": "2030-06-01", "until": "2030-06-02", "timeZone": "Asia/Kolkata"},
    {
        "action": "allow",
        "from": "2030-10-27T02:30:00+01:00",
        "until": "2030-10-28T00:00:00+01:00",
        "timeZone": "Europe/Berlin",
    },
]


class Editing:
    """Holds the form as a browser would."""

    def __init__(self, browser, query=None):
        self.browser = browser
        self._show(browser.get(EDITOR, query))

    def send(self, **fields):
        self._show(self.browser.post(EDITOR, self.values | fields, follow=True))
        return words(self.response)

    def save(self, **fields):
        return self.send(step="save", reviewed=self.fingerprint, **fields)

    def _show(self, response):
        self.response, editor = response, response.context["editor"]
        buttons = ("step", "reviewed", "add_window", "remove_window")
        self.values = {k: v for k, v in editor.form.data.lists() if k not in buttons}
        self.values["revision"], self.fingerprint = editor.base_number, editor.fingerprint


@pytest.mark.parametrize("seed", range(25))
def test_opening_a_policy_and_sending_it_back_changes_nothing(seed):
    pick = random.Random(seed)
    spec = {"windows": pick.sample(WINDOWS, pick.randint(0, len(WINDOWS)))}
    for field in FIELDS:
        if field.kind.name != "windows":
            spec[field.name] = pick.choice(field.kind.choices or VALUES[field.kind.name])
    spec = {k: v for k, v in spec.items() if v is not None or not k.endswith("Timeout")}
    policy = parse_spec(spec | {"spotStrategy": "lowest-price"})
    assert PolicyForm(form_data(dump_settings(policy))).policy == policy


def test_an_off_hours_window_is_put_in_words_reviewed_and_saved(browser_as):
    cluster, browser = staged(assessed=False), browser_as("operator")
    browser.cookies["karpweb_zone"] = "Europe%2FBerlin"
    editing = Editing(browser)
    page = editing.send(add_window="off-hours")
    assert "Open for 8h, starting at 22:00 on Monday through Friday (Europe/Berlin)" in page
    assert page.count("22:00 to ") == 5 and "Not saved: windows" in page
    assert "karpweb will evict pods by itself" in editing.send(step="review")
    assert revision_of(cluster, "default").number == 1
    assert "Saved as revision 2" in editing.save()
    assert revision_of(cluster, "default").spec["windows"] == WINDOWS[:1]


def test_removing_a_window_leaves_the_others(browser_as):
    staged(policy=parse_spec({"windows": WINDOWS[:3]}), assessed=False)
    editing = Editing(browser_as("operator"))
    editing.send(remove_window="2")
    kept = editing.response.context["form"].policy.windows
    assert kept == parse_spec({"windows": [WINDOWS[0], WINDOWS[2]]}).windows


def test_every_error_stands_at_its_field_and_what_was_typed_is_kept(browser_as):
    cluster, editing = staged(assessed=False), Editing(browser_as("operator"))
    editing.send(add_window="off-hours")
    wrong = {"emptyAfter": "5", "utilizationThreshold": "0.5", "window-1-timeZone": "Berlin"}
    editing.save(**wrong)
    form = editing.response.context["form"]
    assert "needs a unit" in form.errors["emptyAfter"][0]
    assert "ambiguous" in form.errors["utilizationThreshold"][0]
    assert "did you mean Europe/Berlin?" in form.windows[0].errors["timeZone"][0]
    assert b'value="Berlin"' in editing.response.content
    assert revision_of(cluster, "default").number == 1


def test_an_empty_field_turns_its_limit_off(browser_as):
    cluster = staged(policy=make.policy(max_evictions_per_run=5), assessed=False)
    editing = Editing(browser_as("operator"))
    editing.send(step="review", maxEvictionsPerRun="", drainTimeout="")
    editing.save()
    spec = revision_of(cluster, "default").spec
    assert (spec["maxEvictionsPerRun"], spec["drainTimeout"]) == (None, "10m")


def test_only_what_was_reviewed_is_saved(browser_as):
    cluster, editing = staged(assessed=False), Editing(browser_as("operator"))
    editing.send(step="review", emptyAfter="1h")
    assert "Nothing is saved yet" in editing.save(barePods="evict")
    assert revision_of(cluster, "default").number == 1


def test_a_concurrent_edit_is_shown_and_both_changes_survive(browser_as):
    cluster, editing = staged(assessed=False), Editing(browser_as("operator"))
    editing.send(step="review", emptyAfter="1h")
    save_policy(cluster, "default", make.policy(approval=True), actor="grace")
    assert "grace saved revision 2 while you were editing" in editing.save()
    assert revision_of(cluster, "default").number == 2
    editing.save()
    spec = revision_of(cluster, "default").spec
    assert (spec["approval"], spec["emptyAfter"]) == (True, "1h")


@pytest.mark.parametrize(
    ("mine", "theirs", "merged"),
    [
        ({"add_window": "off-hours"}, [1, 2, 3], [1, 2, 0, 3]),
        ({"add_window": "off-hours"}, [2], [2, 0]),
        ({"add_window": "off-hours"}, [1, 2, 0], [1, 2, 0]),
        ({"remove_window": "1"}, [1, 2, 3], [2, 3]),
    ],
)
def test_two_peoples_changes_of_windows_both_survive(browser_as, mine, theirs, merged):
    def policy(numbers):
        return parse_spec({"windows": [WINDOWS[number] for number in numbers]})

    cluster, browser = staged(policy=policy([1, 2]), assessed=False), browser_as("operator")
    browser.cookies["karpweb_zone"] = "Europe%2FBerlin"
    editing = Editing(browser)
    editing.send(**mine)
    save_policy(cluster, "default", policy(theirs), actor="grace")
    editing.send(step="review")
    editing.save()
    assert revision_of(cluster, "default").resolved == policy(merged)


@pytest.mark.parametrize("preset", WINDOW_PRESETS)
def test_a_preset_that_is_in_the_form_is_not_added_again(browser_as, preset):
    staged(assessed=False)
    editing = Editing(browser_as("operator"))
    for _ in range(2):
        editing.send(add_window=preset)
    assert len(editing.response.context["form"].windows) == 1


def test_an_earlier_revision_fills_the_form_without_saving(browser_as):
    cluster = staged(assessed=False)
    save_policy(cluster, "default", make.policy(approval=True), actor="grace")
    editing = Editing(browser_as("operator"), {"restore": 1})
    assert "Not saved: approval" in words(editing.response)
    assert revision_of(cluster, "default").number == 2


def test_the_review_previews_the_edit_on_the_present_cluster(browser_as):
    staged(assessed=False)
    page = Editing(browser_as("operator")).send(step="review", maxEvictionsPerRun="1")
    assert "In force 2 0 2 $0.384/h With your changes 1 0 1 $0.192/h" in page
    assert "1 node would now stay" in page


def test_the_preview_is_in_rest_and_saves_nothing(api_as):
    cluster = staged(assessed=False)
    spec = dump_spec(make.policy(max_evictions_per_run=1))
    body = {"nodepool": "default", "spec": spec}
    preview = api_as("operator").post("/api/v1/policy-previews/", body).json()
    assert preview["changes"] == [{"field": "maxEvictionsPerRun", "before": None, "after": 1}]
    assert [preview[side]["savings_per_hour"] for side in ("current", "proposed")] == [0.384, 0.192]
    assert [node["blockers"][0]["code"] for node in preview["kept"]] == ["max-evictions-per-run"]
    assert revision_of(cluster, "default").number == 1


@pytest.mark.parametrize(
    ("role", "body", "status", "key"),
    [
        ("pauser", {"nodepool": "default", "spec": {}}, 403, "detail"),
        ("operator", {"nodepool": "typo", "spec": {}}, 400, "nodepool"),
        ("operator", {"nodepool": "default"}, 400, "spec"),
        ("operator", {"nodepool": "default", "spec": {"emptyAftr": "1m"}}, 400, "spec.emptyAftr"),
    ],
)
def test_a_bad_preview_request_names_its_cause(api_as, role, body, status, key):
    staged(assessed=False)
    response = api_as(role).post("/api/v1/policy-previews/", body)
    assert response.status_code == status and key in response.json()


@pytest.fixture
def woken(monkeypatch):
    """Makes six nodes a large cluster, and lists the previews that a worker was woken for."""
    keys = []
    monkeypatch.setattr(tasks, "MAX_NODES_AT_ONCE", 5)
    monkeypatch.setattr(tasks, "wake", lambda task, key: keys.append(key))
    monkeypatch.setattr("apps.dashboard.api.views.PREVIEW_WAIT_SECONDS", 0)
    return keys


def test_a_large_clusters_preview_comes_from_a_worker(browser_as, woken):
    staged(assessed=False)
    browser = browser_as("operator")
    page = Editing(browser).send(step="review", maxEvictionsPerRun="1")
    assert "a worker is planning the preview" in page and "In force" not in page
    asked = {"preview": woken[0]}
    assert "hx-get" in browser.get(EDITOR, asked).text
    plan_preview(woken[0])
    part = browser.get(EDITOR, asked).text
    assert "$0.384/h" in part and "$0.192/h" in part and "hx-get" not in part
    assert browser_as("viewer").get(EDITOR, asked).status_code == 403
    assert "There is no preview" in browser.get("/policies/other/", asked).text


@pytest.mark.parametrize(("claims", "is_planned"), [(1, False), (20, True)])
def test_a_claim_on_a_preview_counts_unless_the_clock_jumped_back(
    browser_as, woken, claims, is_planned
):
    staged(assessed=False)
    Editing(browser_as("operator")).send(step="review", maxEvictionsPerRun="1")
    PolicyPreview.objects.update(due_at=timezone.now() + claims * tasks.CLAIM)
    plan_preview(woken[0])
    assert (PolicyPreview.objects.get().made_at is not None) == is_planned


def test_rest_is_asked_again_for_a_large_clusters_preview(api_as, woken, monkeypatch):
    cluster, api = staged(assessed=False), api_as("operator")
    body = {"nodepool": "default", "spec": dump_spec(make.policy(max_evictions_per_run=1))}

    def ask():
        return api.post("/api/v1/policy-previews/", body)

    assert [ask().status_code for _ in range(2)] == [202, 202]
    assert woken == [woken[0]] * 2
    plan_preview(woken[0])
    from_worker = ask().json()
    PolicyPreview.objects.update(made_at=timezone.now() - 2 * tasks.REUSED_FOR)
    assert ask().status_code == 202
    plan_preview(woken[0])
    with monkeypatch.context() as patch:
        patch.setattr(tasks, "MAX_NODES_AT_ONCE", 6)
        assert ask().json() == from_worker
    save_policy(cluster, "default", make.policy(max_evictions_per_run=5), actor="someone")
    assert ask().status_code == 202


def test_a_new_policy_is_v2_and_an_edited_one_keeps_its_version(browser_as):
    cluster, browser = staged(policy=None, assessed=False), browser_as("operator")
    Editing(browser).save()
    assert revision_of(cluster, "default").resolved == DEFAULT_POLICY
    save_policy(cluster, "default", {}, actor="test")
    editing = Editing(browser)
    editing.send(emptyAfter="5m", step="review")
    editing.save()
    assert revision_of(cluster, "default").resolved == parse_spec({"emptyAfter": "5m"})
    Editing(browser, {"restore": 1}).save()
    assert revision_of(cluster, "default").resolved == DEFAULT_POLICY


@pytest.mark.parametrize(("before", "after"), [("block", "evict-empty-dir"), ("evict", "evict")])
def test_a_move_to_v2_changes_only_the_fields_left_at_their_defaults(browser_as, before, after):
    cluster, browser = staged(policy=None, assessed=False), browser_as("operator")
    save_policy(cluster, "default", {"localStorage": before}, actor="test")
    (_, first_changes), *_ = browser.get(EDITOR).context["editor"].history
    assert {change.after for change in first_changes} <= {"evict"}
    Editing(browser, QueryDict(browser.get(EDITOR).context["move_query"])).save()
    moved = parse_spec({"localStorage": after}, "karpweb.io/v2")
    assert revision_of(cluster, "default").resolved == moved
    assert "Move to" not in words(browser.get(EDITOR))


def test_a_link_fills_the_form_and_saves_nothing(browser_as):
    cluster = staged(policy=None, assessed=False)
    asked = [
        "singleReplica:surge",
        "interval:null",
        "windows:[{action: deny, schedule: '@daily', duration: 1h}]",
    ]
    editing = Editing(browser_as("operator"), {"set": asked})
    assert "Not saved: interval, windows, singleReplica" in words(editing.response)
    assert revision_of(cluster, "default") is None
    editing.save()
    saved = revision_of(cluster, "default").resolved
    assert (saved.single_replica, saved.interval_seconds, len(saved.windows)) == ("surge", None, 1)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("singleReplica", "write field:value"),
        ("singleReplica:", "write field:value"),
        ("singleReplicas:surge", "did you mean singleReplica?"),
        ("singleReplica:<b>", "is not one of block, evict, surge"),
        ("windows:[", "windows"),
        ("mode:gate\nx: 1", "give one value"),
        ("apiVersion:v3", "must be karpweb.io/v1 or karpweb.io/v2"),
    ],
)
def test_a_bad_link_says_why_and_changes_nothing(browser_as, asked, message):
    staged(policy=None, assessed=False)
    page = browser_as("operator").get(EDITOR, {"set": ["jobPods:evict", asked]})
    assert message in page.context["link_error"] and "changes were not made" in words(page)
    assert not page.context["editor"].changes and b"<b>" not in page.content
