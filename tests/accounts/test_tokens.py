import io
import re
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from apps.accounts.models import AuditEntry, Token


def karpweb(*arguments):
    output = io.StringIO()
    call_command(*arguments, stdout=output)
    return output.getvalue()


def whoami(client, secret):
    return client.get("/api/v1/whoami/", headers={"Authorization": f"Bearer {secret}"})


def test_the_command_prints_only_a_token_that_works_and_is_not_stored(db, client):
    printed = karpweb("token", "create", "ci", "--role=pauser", "--nodepool=web")
    assert re.fullmatch(r"kw_\w+\n", printed)
    grant = {"role": "pauser", "clusters": [], "nodepools": ["web"]}
    assert whoami(client, printed.strip()).json() == {"actor": "token:ci", "grants": [grant]}
    stored = f"{list(Token.objects.values())}{list(AuditEntry.objects.values())}"
    assert printed.strip()[-48:] not in stored
    assert Token.objects.get().last_used_at


def test_the_command_lists_and_revokes(db, client):
    secret = karpweb("token", "create", "ci", "--role=viewer", "--expires-in=never").strip()
    karpweb("token", "revoke", "ci")
    assert whoami(client, secret).json()["code"] == "token_revoked"
    assert karpweb("token", "list").split()[-4:] == ["ci", "viewer", "revoked", "never"]


@pytest.mark.parametrize(
    "arguments",
    [["ci", "--expires-in=soon"], ["ci", "--expires-in=0s"], ["ci", "--cluster="], [""]],
)
def test_bad_arguments_exit_2_and_create_nothing(db, arguments):
    with pytest.raises(CommandError) as raised:
        karpweb("token", "create", "--role=admin", *arguments)
    assert raised.value.returncode == 2
    assert not Token.objects.exists()


def test_an_expired_token_is_refused(api_as):
    viewer = api_as("viewer")
    Token.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    reply = viewer.get("/api/v1/whoami/")
    assert (reply.status_code, reply.json()["code"]) == (401, "token_expired")


def test_a_wrong_secret_is_refused_even_with_a_real_prefix(api_as, client):
    for secret in (api_as("admin").secret[:-48] + "0" * 48, "", "é", "kw_"):
        assert whoami(client, secret).status_code == 401


def test_an_admin_creates_and_revokes_over_rest(api_as, client):
    admin = api_as("admin")
    sent = {"name": "deploys", "role": "pauser", "clusters": ["prod"], "expires_in": "30d"}
    made = admin.post("/api/v1/tokens/", sent).json()
    assert made.items() >= sent.items()
    assert whoami(client, made["token"]).status_code == 200
    assert made["token"] not in admin.get("/api/v1/tokens/").text
    assert admin.delete(f"/api/v1/tokens/{made['id']}/").status_code == 204
    assert whoami(client, made["token"]).status_code == 401
    assert AuditEntry.objects.get(action="token.revoke").actor == admin.actor


def test_a_misspelt_limit_is_refused_rather_than_dropped(api_as):
    reply = api_as("admin").post("/api/v1/tokens/", {"name": "a", "role": "admin", "cluster": "x"})
    assert reply.status_code == 400
    assert reply.json() == {"cluster": ["unknown field; did you mean clusters?"]}


@pytest.mark.parametrize("limit", ["clusters", "nodepools"])
def test_a_limited_admin_cannot_make_itself_a_wider_token(api_as, limit):
    limited = api_as("admin", **{limit: ["staging"]})
    assert limited.post("/api/v1/tokens/", {"name": "a", "role": "admin"}).status_code == 403


def test_the_page_shows_a_secret_once_and_names_as_text(browser_as, client):
    admin = browser_as("admin")
    page = admin.post("/tokens/", {"name": "<b>ci</b>", "role": "viewer", "expires_in": "7d"})
    secret = re.search(r"kw_\w{61}", page.text)[0]
    assert "no-store" in page.headers["Cache-Control"]
    assert "<b>ci" not in page.text
    assert secret not in admin.get("/tokens/").text
    assert whoami(client, secret).status_code == 200
    admin.post(f"/tokens/{Token.objects.get().pk}/revoke/")
    assert whoami(client, secret).status_code == 401
