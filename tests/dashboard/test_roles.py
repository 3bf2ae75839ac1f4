"""A control that a role may not use is not offered, and is refused if sent anyway."""

import pytest

from apps.policies.pauses import active_pauses, create_pause
from apps.runs.models import Run
from tests.dashboard.scenes import staged, words

pytestmark = pytest.mark.django_db

ROLES = ["viewer", "pauser", "operator", "admin"]


@pytest.fixture
def controls():
    """Each is its least role, the page that offers it, its mark there, and where it posts."""
    cluster = staged()
    pause = create_pause(cluster, "default", duration_seconds=600, reason="x", owner="ci")
    run = Run.objects.create(cluster=cluster, nodepool="default", status="awaiting_approval")
    page = f"/runs/{run.pk}/"
    return [
        ("pauser", "/", 'data-open="pause"', "/pauses/"),
        ("operator", "/", f"/pauses/{pause.pk}/end/", f"/pauses/{pause.pk}/end/"),
        ("operator", "/", "/runs/start/", "/runs/start/"),
        ("operator", "/runs/", "/runs/start/", "/runs/start/"),
        ("operator", page, f"{page}approve/", f"{page}approve/"),
        ("operator", page, f"{page}cancel/", f"{page}cancel/"),
        ("operator", "/policies/default/", "Review changes", "/policies/default/"),
    ]


@pytest.mark.parametrize("role", ROLES)
def test_controls_follow_the_role(browser_as, controls, role):
    browser = browser_as(role)
    for least, page, mark, target in controls:
        is_allowed = ROLES.index(role) >= ROLES.index(least)
        assert (mark in browser.get(page).content.decode()) == is_allowed, mark
        is_refused = browser.post(target, {"nodepool": "default"}).status_code == 403
        assert is_refused != is_allowed, target


def test_an_operator_of_another_pool_changes_nothing_here(browser_as, controls):
    browser = browser_as("operator", nodepools=["batch"])
    for _, page, mark, target in controls:
        assert mark not in browser.get(page).content.decode()
        assert browser.post(target, {"nodepool": "default"}).status_code == 403


def test_a_pauser_of_one_pool_cannot_pause_the_cluster(browser_as):
    cluster, browser = staged(), browser_as("pauser", nodepools=["default"])
    assert "The whole cluster" not in words(browser.get("/"))
    response = browser.post("/pauses/", {"duration": "1h", "reason": "x"})
    assert response.status_code == 403 and "pauser role on every pool" in words(response)
    assert not active_pauses(cluster)


def test_someone_limited_to_a_cluster_lands_on_it_and_sees_no_other(browser_as):
    run = Run.objects.create(cluster=staged(), nodepool="default")
    staged(name="staging")
    browser = browser_as("admin", clusters=["staging"])
    landing = browser.get("/", follow=True)
    assert landing.redirect_chain == [("/?cluster=staging", 302)]
    assert b'href="/nodes/?cluster=staging"' in landing.content
    assert b"cluster=default" not in landing.content
    assert browser.get("/nodes/?cluster=default").status_code == 403
    assert browser.get(f"/runs/{run.pk}/").status_code == 404
    assert browser.post(f"/runs/{run.pk}/cancel/").status_code == 404


def test_actions_go_to_the_cluster_on_show(browser_as):
    default, staging, browser = staged(), staged(name="staging"), browser_as("operator")
    page = browser.get("/?cluster=staging").content.decode()
    assert 'action="/pauses/?cluster=staging"' in page
    assert 'action="/runs/start/?cluster=staging"' in page
    browser.post("/pauses/?cluster=staging", {"duration": "1h", "reason": "x"})
    assert active_pauses(staging) and not active_pauses(default)


def test_a_link_never_changes_anything(browser_as, controls):
    browser = browser_as("admin")
    assert {browser.get(target).status_code for *_, target in controls[:-1]} == {405}


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/?cluster=nowhere", 400),
        ("/nodes/?page=x&order=y&standing=z&nodepool=x&q=%25", 200),
        ("/nodes/named/gone/", 404),
        ("/runs/?status=x&nodepool=x&page=99", 200),
        ("/policies/Not%20A%20Name/", 400),
        ("/policies/default/?restore=%C2%B2", 200),
        ("/schedule/?start=soon", 400),
        ("/schedule/?start=9999-12-31", 400),
        ("/schedule/?start=0001-01-01", 200),
        ("/schedule/?nodepool=typo", 400),
        ("/nowhere/", 404),
    ],
)
def test_a_mistyped_address_gets_a_page_that_explains(browser_as, path, status):
    staged()
    browser = browser_as("viewer")
    browser.cookies["karpweb_zone"] = "Not%2FA_Zone"
    response = browser.get(path)
    assert response.status_code == status and words(response)
