import re
from datetime import timedelta

import pytest
from django.utils import timezone

from apps.clusters.models import Cluster
from apps.clusters.services import register_cluster
from apps.policies.pauses import active_pauses, create_pause
from apps.runs.models import PoolState
from karpweb.core.model import keys
from karpweb.core.model.objects import Namespace
from karpweb.core.policy import Window
from karpweb.core.pricing.catalog import Catalog
from tests import builders as make
from tests.dashboard.scenes import shop, staged, words

pytestmark = pytest.mark.django_db

PAUSE = {"duration": "1h", "reason": "deploying"}


def test_it_shows_the_cost_and_what_could_be_saved(browser_as):
    staged()
    page = words(browser_as("viewer").get("/"))
    assert "Consolidation is allowed now" in page
    assert "Cost now $1.15/h $829.44 in 30 days" in page
    assert "Could be saved $0.384/h" in page


def test_a_missing_price_is_not_taken_for_zero(browser_as):
    nodes = [make.node("a"), make.node("b", "m5.large")]
    cluster = staged(nodes, catalog=Catalog(offerings=(make.offering(),)))
    assert "Cost now over $0.192/h 1 node without a price" in words(browser_as("viewer").get("/"))
    staged(nodes, name=cluster.name, catalog=Catalog())
    page = words(browser_as("viewer").get("/"))
    assert "Cost now unknown" in page and "Could be saved unknown" in page


def test_pausing_shows_who_and_why_and_resuming_ends_it(browser_as):
    cluster, browser = staged(), browser_as("pauser")
    page = words(browser.post("/pauses/", PAUSE, follow=True))
    assert "Consolidation is paused" in page
    assert f"{browser.actor} paused the whole cluster until" in page and "deploying" in page
    assert "Taking effect" in page
    (pause,) = active_pauses(cluster)
    assert "allowed now" in words(browser.post(f"/pauses/{pause.pk}/end/", follow=True))


def test_resuming_says_when_another_pause_is_still_on(browser_as):
    cluster = staged()
    first, _ = (create_pause(cluster, None, duration_seconds=600, reason=r, owner=r) for r in "xy")
    page = words(browser_as("operator").post(f"/pauses/{first.pk}/end/", follow=True))
    assert "another is still on" in page and "Consolidation is paused" in page


@pytest.mark.parametrize("wrong", [{"duration": "91d"}, {"reason": " "}, {"nodepool": "typo"}])
def test_a_refused_pause_says_that_nothing_is_paused(browser_as, wrong):
    cluster = staged()
    page = words(browser_as("pauser").post("/pauses/", PAUSE | wrong, follow=True))
    assert f"Nothing was paused. {next(iter(wrong))}:" in page
    assert not active_pauses(cluster)


def test_a_reason_stays_text(browser_as):
    reason = '<b id="x">bold</b> `<i>`'
    create_pause(staged(), None, duration_seconds=600, reason=reason, owner="ci")
    for path in ("/", "/schedule/", "/runs/"):
        response = browser_as("admin").get(path)
        assert b'<b id="x">' not in response.content and b"<code><i>" not in response.content
        assert '<b id="x">bold</b>' in words(response)


def test_a_closed_pool_names_its_next_window_in_the_viewers_zone(browser_as):
    nightly = Window(allow=True, schedule="0 0 29 2 *", duration_seconds=1)
    staged(policy=make.policy(windows=(nightly,)))
    browser = browser_as("operator")
    browser.cookies["karpweb_zone"] = "Asia%2FTokyo"
    response = browser.get("/")
    assert "Consolidation is not allowed now" in words(response)
    assert re.search(r"It next opens \w+ 29 Feb (\d{4} )?09:00", words(response))
    assert b'name="ignore_windows" required' in response.content


def test_windows_do_not_close_a_pool_that_karpweb_only_observes(browser_as):
    closed = (Window(allow=True, start=4_102_444_800.0, end=4_102_448_400.0),)
    pool = make.nodepool(consolidate_after="0s")
    staged(*shop(), pool, policy=make.policy(mode=make.Mode.OBSERVE, windows=closed))
    page = words(browser_as("operator").get("/"))
    assert "Consolidation is allowed now Karpenter consolidates; karpweb watches." in page
    assert "Consolidate now" not in page and "Dry run" in page


def test_the_emergency_stop_is_the_first_thing_said(browser_as):
    staged(*shop(), Namespace(name="kube-system", annotations={keys.PAUSED: "true"}))
    page = words(browser_as("operator").get("/"))
    assert "The emergency stop is set" in page and "Consolidate now" not in page


def test_a_pause_promises_nothing_while_the_cluster_is_managed_elsewhere(browser_as):
    staged(*shop())
    browser = browser_as("operator")
    browser.post("/pauses/", {"duration": "1h", "reason": "release"})
    assert "karpweb evicts nothing" in words(browser.get("/"))
    Cluster.objects.update(other_installation="Run `karpweb cluster remove staging`.")
    response = browser.get("/")
    assert "Consolidation is decided elsewhere" in words(response)
    assert "karpweb evicts nothing" not in words(response)
    assert b"<code>karpweb cluster remove staging</code>" in response.content


def test_stale_data_is_flagged_with_its_cause(browser_as):
    staged()
    Cluster.objects.update(observed_at=timezone.now() - timedelta(hours=2), error="No route.")
    response = browser_as("viewer").get("/")
    assert "The cluster is not being read" in words(response)
    assert b"The data is stale" in response.content and b"No route." in response.content


def test_a_tripped_breaker_can_be_reset(browser_as):
    until = timezone.now() + timedelta(hours=1)
    PoolState.objects.create(cluster=staged(), nodepool="default", breaker_until=until)
    browser = browser_as("operator")
    assert "Breaker tripped" in words(browser.get("/"))
    assert "allowed now" in words(browser.post("/nodepools/default/reset-breaker/", follow=True))


@pytest.mark.parametrize("path", ["/", "/nodes/", "/nodes/blockers/", "/runs/", "/schedule/"])
def test_before_there_is_data_pages_say_what_to_do(browser_as, path):
    browser = browser_as("admin")
    assert "karpweb setup" in words(browser.get(path))
    register_cluster("default", connection=Cluster.Connection.IN_CLUSTER)
    assert "karpweb doctor" in words(browser.get(path))
    staged(make.nodepool(), name="empty", policy=None, assessed=False)
    assert browser.get(path, {"cluster": "empty"}).status_code == 200


def test_a_pause_that_is_still_on_shows_even_if_the_cluster_was_never_read(browser_as):
    cluster = register_cluster("default", connection=Cluster.Connection.IN_CLUSTER)
    page = words(browser_as("pauser").post("/pauses/", PAUSE, follow=True))
    assert active_pauses(cluster) and "deploying" in page and "Resume" in page


@pytest.mark.parametrize(("paused_days", "opens_in_days"), [(1, 2), (3, 3), (5, 10)])
def test_the_next_opening_is_after_the_pause(browser_as, paused_days, opens_in_days):
    now, day = timezone.now().timestamp(), 86400
    openings = [Window(allow=True, start=now + n * day, end=now + (n + 2) * day) for n in (2, 10)]
    cluster = staged(policy=make.policy(windows=tuple(openings)))
    create_pause(cluster, None, duration_seconds=paused_days * day, reason="sale", owner="ada")
    moment, _ = browser_as("viewer").get("/").context["next_opening"]
    assert moment == pytest.approx(now + opens_in_days * day, abs=60)
