import json

import pytest
import requests
from django.test import Client

from apps.accounts import users
from apps.accounts.group_roles import groups_in, parse_group_roles
from apps.accounts.models import AuditEntry, User
from apps.accounts.roles import Grant, Role
from karpweb.core.model.errors import InputError
from tests.accounts.identity_provider import CLIENT_ID, IdentityProvider

SHOP = {"role": "pauser", "clusters": ["prod"], "nodepools": ["shop"]}
PASSWORD = "correct horse battery"


@pytest.fixture
def provider(db, settings):
    provider = IdentityProvider()
    settings.OIDC_ISSUER = provider.issuer
    settings.OIDC_GROUP_ROLES = json.dumps({"sre": "admin", "shop": SHOP, "staff": "viewer"})
    application = {
        "provider_id": "oidc",
        "name": "Example ID",
        "client_id": CLIENT_ID,
        "secret": provider.client_secret,
        "settings": {"server_url": provider.issuer, "oauth_pkce_enabled": True},
    }
    settings.SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [application]}}
    provider.person = {"sub": "1", "preferred_username": "sam", "groups": ["sre"]}
    yield provider
    provider.stop()


def callback_for(client, **form):
    start = client.post("/accounts/oidc/login/", form)
    return requests.get(start.url, allow_redirects=False, timeout=30).headers["Location"]


def sign_on(**form):
    client = Client()
    client.landed_on = client.get(callback_for(client, **form)).url
    return client


def whoami(client):
    reply = client.get("/api/v1/whoami/")
    return reply.json() if reply.status_code == 200 else None


def login_page(client):
    return client.get("/accounts/login/").text


def test_groups_become_grants_and_the_user_lands_where_they_were_going(provider):
    provider.person["groups"] = ["shop", "staff", "unrelated"]
    assert "Example ID" in login_page(Client())
    client = sign_on(next="/audit/")
    viewer = {"role": "viewer", "clusters": [], "nodepools": []}
    assert whoami(client) == {"actor": "sam", "grants": [SHOP, viewer]}
    assert client.landed_on == "/audit/"
    assert AuditEntry.objects.get(action="user.login").details["method"] == "single sign-on"


def test_groups_that_only_the_id_token_carries_count(provider):
    provider.id_token_only = {"groups": provider.person.pop("groups")}
    assert whoami(sign_on())["grants"][0]["role"] == "admin"


def test_someone_in_no_mapped_group_gets_no_account(provider):
    provider.person["groups"] = ["sales"]
    client = sign_on()
    assert whoami(client) is None
    assert "None of your groups" in login_page(client)
    assert not User.objects.exists()


def test_leaving_a_group_takes_the_role_from_older_sessions_at_the_next_login(provider):
    older = sign_on()
    provider.person["groups"] = ["staff"]
    sign_on()
    assert [grant["role"] for grant in whoami(older)["grants"]] == ["viewer"]
    provider.person["groups"] = []
    assert whoami(sign_on()) is None
    assert whoami(older) is None


def test_sharing_a_name_with_a_local_admin_gives_nothing_of_theirs(provider):
    local = users.create_user("sam", PASSWORD, [Grant(Role.ADMIN)], actor="test")
    provider.person["groups"] = ["staff"]
    assert whoami(sign_on())["actor"] == "sam-2"
    local.refresh_from_db()
    assert users.is_admin(local)


def test_an_identity_is_never_attached_to_the_local_account_that_is_logged_in(provider, browser_as):
    client = browser_as("admin")
    client.get(callback_for(client, process="connect"))
    assert whoami(client)["actor"] == "sam"
    assert not client.user.socialaccount_set.exists()


def test_a_disabled_user_stays_out(provider):
    sign_on()
    User.objects.update(is_active=False)
    assert whoami(sign_on()) is None


@pytest.mark.parametrize("claims", [{"aud": "another-app"}, {"iss": "elsewhere"}, {"exp": 1}])
def test_an_id_token_that_is_not_for_us_now_is_refused(provider, claims):
    provider.id_token_only = claims
    client = sign_on()
    assert whoami(client) is None
    assert "did not complete" in login_page(client)


def test_a_callback_works_only_in_the_browser_that_began_the_login(provider):
    other = Client()
    other.get(callback_for(Client()))
    assert whoami(other) is None


def test_the_local_login_works_while_the_provider_is_down(provider):
    users.create_user("rescue", PASSWORD, [Grant(Role.ADMIN)], actor="test")
    provider.stop()
    client = Client()
    assert "did not answer" in client.post("/accounts/oidc/login/", follow=True).text
    client.post("/accounts/login/", {"login": "rescue", "password": PASSWORD})
    assert whoami(client)["actor"] == "rescue"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sre=admin", "JSON object"),
        ('{"sre": "root"}', "'root' is not one of"),
        ('{"shop": {"role": "pauser", "nodepool": ["shop"]}}', "nodepool: is not one of"),
        ('{"shop": {"role": "pauser", "clusters": ["*"]}}', "not a valid name"),
    ],
)
def test_a_bad_group_map_names_its_fault(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_group_roles(text)


def test_the_groups_claim_may_be_nested_dotted_or_single():
    assert groups_in({"realm_access": {"roles": ["a"]}}, "realm_access.roles") == ["a"]
    assert groups_in({"https://example.com/groups": ["a"]}, "https://example.com/groups") == ["a"]
    assert groups_in({"groups": "a"}, "groups") == ["a"]
    assert groups_in({}, "groups") == []
