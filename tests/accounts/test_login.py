import pytest
from django.test import Client

from apps.accounts import users
from apps.accounts.models import AuditEntry, User
from apps.accounts.roles import Grant, Role

PASSWORD = "correct horse battery"


@pytest.fixture
def sam(db):
    return users.create_user("sam", PASSWORD, [Grant(Role.ADMIN)], actor="test")


def log_in(client, password=PASSWORD, login="sam", **form):
    return client.post("/accounts/login/", {"login": login, "password": password, **form})


def is_in(client):
    return client.get("/api/v1/whoami/").status_code == 200


def test_a_user_logs_in_and_out(sam, client):
    assert log_in(client, next="/audit/").url == "/audit/"
    assert is_in(client)
    client.get("/accounts/logout/")
    assert is_in(client)
    client.post("/accounts/logout/")
    assert not is_in(client)


def test_a_login_never_leads_to_another_site(sam, client):
    assert log_in(client, next="https://elsewhere.example/").url == "/"


def test_five_wrong_passwords_lock_the_name_for_a_while(sam, client):
    for _ in range(5):
        log_in(client, "wrong")
    assert "Too many failed login attempts" in log_in(client).text
    assert not is_in(client)
    assert AuditEntry.objects.filter(action="user.login_failed").count() == 5


def test_one_address_cannot_try_many_names_whatever_it_claims_to_forward(sam):
    for number in range(10):
        log_in(Client(headers={"X-Forwarded-For": f"192.0.2.{number}"}), login=f"name{number}")
    assert "Too many failed login attempts" in log_in(Client()).text
    assert log_in(Client(REMOTE_ADDR="192.0.2.200")).status_code == 302


def test_a_session_needs_a_csrf_token_to_change_anything(sam):
    client = Client(enforce_csrf_checks=True)
    assert log_in(client).status_code == 403
    client.force_login(sam)
    fields = {"name": "ci", "role": "viewer"}
    assert client.post("/api/v1/tokens/", fields, "application/json").status_code == 403
    client.get("/tokens/")
    proof = {"X-CSRFToken": client.cookies["csrftoken"].value}
    reply = client.post("/api/v1/tokens/", fields, "application/json", headers=proof)
    assert reply.status_code == 201


def test_pages_allow_only_our_own_scripts_and_no_framing(db, client):
    headers = client.get("/accounts/login/").headers
    assert "script-src 'self'" in headers["Content-Security-Policy"].split("; ")
    assert headers["X-Frame-Options"] == "DENY"


def test_a_fragment_whose_session_ended_sends_the_whole_page_to_the_login(db, client):
    headers = {"HX-Request": "true", "HX-Current-URL": "http://testserver/audit/?page=2"}
    reply = client.get("/tokens/", headers=headers)
    assert reply.headers["HX-Redirect"] == "/accounts/login/?next=/audit/%3Fpage%3D2"


def test_changing_a_password_needs_the_old_one_and_ends_other_sessions(sam):
    here, there = Client(), Client()
    log_in(here), log_in(there)
    new = {"password": "another long phrase"}
    refused = here.post("/accounts/me/", new | {"current": "wrong"})
    assert "not your password" in refused.text
    assert refused.context["form"].errors["current"] == ["This is not your password."]
    assert "too short" in here.post("/accounts/me/", {"password": "a", "current": PASSWORD}).text
    assert is_in(there)
    here.post("/accounts/me/", new | {"current": PASSWORD})
    assert is_in(here) and not is_in(there)


@pytest.mark.parametrize("disabled_by", ["this release", "the first release"])
def test_a_user_who_is_enabled_again_must_log_in_again(sam, client, browser_as, disabled_by):
    log_in(client)
    admin, page = browser_as("admin"), f"/users/{sam.pk}/"
    admin.post(page, {"change": "enable"})
    assert is_in(client)
    if disabled_by == "this release":
        admin.post(page, {"change": "disable"})
    else:
        User.objects.filter(pk=sam.pk).update(is_active=False)
    admin.post(page, {"change": "enable"})
    assert not is_in(client) and is_in(admin)
    log_in(client)
    assert is_in(client)
