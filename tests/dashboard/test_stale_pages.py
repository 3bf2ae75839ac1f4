"""A button on a page that has gone stale leads back to that page, with the cause."""

import pytest

from apps.policies.services import revision_of, save_policy
from apps.replays import services
from karpweb.core.policy import DEFAULT_POLICY
from tests import builders as make
from tests.dashboard.scenes import staged, words


@pytest.fixture
def replay(db):
    request = services.ReplayRequest(source="scenario", scenario="sawtooth", days=0.01)
    return services.start_replay(staged(assessed=False), request, actor="test")


def press(browser, page, target, **fields):
    reply = browser.post(target, fields, headers={"Referer": f"http://testserver{page}"})
    assert reply.url == f"http://testserver{page}"
    return words(browser.get(page))


def test_applying_advice_after_the_policy_changed(replay, browser_as, monkeypatch):
    replay.nodepool = "default"
    replay.save()
    save_policy(replay.cluster, "default", make.policy(approval=True), actor="grace")
    browser, page = browser_as("operator"), f"/replays/{replay.pk}/"

    def apply(replay, access, seen):
        return save_policy(
            replay.cluster, "default", DEFAULT_POLICY, actor="ada", expected_revision=seen
        )

    # A real sweep would take seconds.
    monkeypatch.setattr(services, "apply_advice", apply)
    assert "revision 2, saved by grace" in press(browser, page, f"{page}apply/", revision=1)
    assert revision_of(replay.cluster, "default").number == 2


def test_cancelling_a_replay_that_has_ended(replay, browser_as):
    services.cancel_replay(replay, "grace")
    page = f"/replays/{replay.pk}/"
    assert "That was not done." in press(browser_as("operator"), page, f"{page}cancel/")


def test_removing_what_someone_else_has_removed(browser_as):
    staged(assessed=False)
    page = press(browser_as("admin"), "/prices/", "/prices/discounts/7/remove/")
    assert "That was not done. It no longer exists." in page


def test_a_refusal_never_leads_to_another_site(browser_as):
    reply = browser_as("admin").post("/tokens/7/revoke/", headers={"Referer": "http://a.example/"})
    assert reply.status_code == 404
