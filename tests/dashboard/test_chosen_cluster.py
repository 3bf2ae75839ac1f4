"""Pages stay on the cluster that the viewer chose, and need none named `default`."""

import html
import re

import pytest

from apps.accounts import tokens
from apps.accounts.roles import Grant, Role
from apps.dashboard.navigation import SECTIONS
from tests.dashboard.scenes import staged, words

PAGES = [entry.path for entries in SECTIONS.values() for entry in entries]
# These are about no cluster, or name their own.
OF_NO_CLUSTER = ("/static/", "/api/", "/accounts/logout/", "/report/export/")


@pytest.fixture
def admin(browser_as):
    return browser_as("admin")


def test_every_page_works_with_no_cluster_named_default(admin):
    assert {admin.get(path).status_code for path in PAGES} == {200}
    assert "No cluster is registered" in words(admin.get("/doctor/"))
    staged(name="prod", assessed=False)
    assert {admin.get(path, follow=True).status_code for path in PAGES} == {200}
    assert admin.get("/cost/?range=7d").url == "/cost/?range=7d&cluster=prod"
    assert admin.get("/api/v1/doctor/").status_code == 400


def test_every_link_and_form_keeps_the_cluster(admin):
    staged(assessed=False), staged(name="prod")
    tokens.create_token("ci", Grant(Role.VIEWER), actor="test")
    admin.user.set_password("correct horse battery"), admin.user.save()
    admin.force_login(admin.user)
    lost = set()
    # All clusters links to each of them.
    pages = [path for path in PAGES if path != "/clusters/"]
    for path in (*pages, "/policies/default/", f"/users/{admin.user.pk}/", "/accounts/me/"):
        page = admin.get(path, {"cluster": "prod"}).text
        for address in re.findall(r'(?:href|action|hx-post|chart-url)="([/?][^"]*)', page):
            if "cluster=" not in address and not address.startswith(OF_NO_CLUSTER):
                lost.add((path, html.unescape(address)))
        for form in re.findall(r'<form[^>]*method="get".*?</form>', page, re.S):
            if 'name="cluster" value="prod"' not in form:
                lost.add((path, form))
    assert lost == set()


def test_every_redirect_keeps_the_cluster(admin, browser_as):
    staged(assessed=False), staged(name="prod", assessed=False)
    token, _ = tokens.create_token("ci", Grant(Role.VIEWER), actor="test")
    user, password = f"/users/{browser_as('viewer').user.pk}/", "correct horse battery"
    admin.user.set_password(password), admin.user.save()
    admin.force_login(admin.user)
    for path, fields, target in (
        (f"/tokens/{token.pk}/revoke/", {}, "/tokens/"),
        (user, {"change": "disable"}, user),
        (user, {"change": "delete"}, "/users/"),
        ("/accounts/me/", {"current": password, "password": password + "!"}, "/accounts/me/"),
        ("/clusters/default/remove/", {"name": "default", "force": "on"}, "/clusters/"),
    ):
        assert admin.post(f"{path}?cluster=prod", fields).url == f"{target}?cluster=prod"


@pytest.mark.parametrize("path", ["/tokens/?cluster=removed", "/?cluster=removed", "/nowhere/"])
def test_the_way_on_from_a_page_leads_to_a_cluster_that_exists(admin, path):
    staged(name="prod", assessed=False)
    assert 'href="/?cluster=prod"' in admin.get(path).text
