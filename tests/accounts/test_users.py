import io

import pytest
from django.core.management import call_command

from apps.accounts import audit, users
from apps.accounts.models import AuditEntry, User

PASSWORD = "correct horse battery"
SAM = {"username": "sam", "password": PASSWORD, "grants": [{"role": "operator"}]}


def test_an_admin_manages_a_user_over_rest(api_as, client):
    admin = api_as("admin")
    address = f"/api/v1/users/{admin.post('/api/v1/users/', SAM).json()['id']}/"
    assert client.login(username="sam", password=PASSWORD)
    admin.patch(address, {"grants": [{"role": "viewer", "clusters": ["prod"]}]})
    assert client.get("/api/v1/whoami/").json()["grants"][0]["clusters"] == ["prod"]
    admin.patch(address, {"is_active": False})
    assert client.get("/api/v1/whoami/").status_code == 401
    assert admin.delete(address).status_code == 204
    assert not User.objects.exists()
    assert PASSWORD not in str(list(AuditEntry.objects.values()))


@pytest.mark.parametrize(
    "change",
    [{"username": "token:ci"}, {"username": "SAM"}, {"username": "karpweb"}, {"password": "short"}],
)
def test_a_bad_user_is_refused_by_field(api_as, change):
    admin = api_as("admin")
    admin.post("/api/v1/users/", SAM)
    reply = admin.post("/api/v1/users/", SAM | {"username": "alex"} | change)
    assert (reply.status_code, list(reply.json())) == (400, list(change))


def test_the_last_local_admin_cannot_be_removed(api_as, browser_as):
    admin, address = api_as("admin"), f"/api/v1/users/{browser_as('admin').user.pk}/"
    for change in ({"is_active": False}, {"grants": []}):
        assert admin.patch(address, change).json()["code"] == "last_admin"
    assert admin.delete(address).status_code == 409
    browser_as("admin")
    assert admin.delete(address).status_code == 204


def test_an_admin_manages_a_user_from_the_pages(browser_as, client):
    admin = browser_as("admin")
    password = admin.post("/users/", {"username": "sam", "role": "viewer"}).context["secret"]
    assert client.login(username="sam", password=password)
    page = f"/users/{users.get_user('sam').pk}/"
    admin.post(page, {"change": "grant", "role": "pauser", "nodepools": "web, batch"})
    admin.post(page, {"change": "withdraw", "grant": "viewer"})
    assert list(map(str, users.get_user("sam").granted)) == ["pauser of pools web, batch"]
    renewed = admin.post(page, {"change": "password"}).context["secret"]
    assert users.get_user("sam").check_password(renewed)
    admin.post(page, {"change": "delete"})
    assert not User.objects.filter(username="sam").exists()


def test_the_command_lets_a_disabled_admin_back_in(db, client):
    call_command("user", "create", "rescue", "--role=admin", stdout=io.StringIO())
    User.objects.update(is_active=False)
    call_command("user", "password", "rescue", stdout=(printed := io.StringIO()))
    assert client.login(username="rescue", password=printed.getvalue().strip())


def test_the_trail_shows_each_caller_its_own_clusters_and_accounts_only_to_admins(
    api_as, browser_as
):
    for cluster in ("prod", "staging"):
        audit.record("sam", "pause.create", "p", cluster=cluster, details={"why": f"<{cluster}>"})

    def seen(client, query=""):
        return {row["cluster"] for row in client.get(f"/api/v1/audit/{query}").json()["results"]}

    assert seen(api_as("viewer", clusters=["prod"])) == {"prod"}
    assert seen(api_as("operator")) == {"prod", "staging"}
    assert seen(api_as("admin")) == {"prod", "staging", ""}
    assert seen(api_as("admin"), "?action=token") == {""}
    page = browser_as("viewer", clusters=["prod"]).get("/audit/").text
    assert "&lt;prod&gt;" in page and "staging" not in page


def test_the_trail_takes_a_time_with_any_offset_and_refuses_one_out_of_range(api_as):
    admin = api_as("admin")
    assert admin.get("/api/v1/audit/", {"since": "2020-01-01T00:00:00+20:14"}).json()["count"] == 1
    assert admin.get("/api/v1/audit/", {"since": "0001-01-01T00:00:00+10:00"}).status_code == 400
