"""The forms for users and tokens."""

import re

import pytest
from django.db import connection

from apps.accounts.models import AuditEntry
from tests.dashboard.scenes import staged, words

TOKEN = {"name": "ci", "role": "pauser", "expires_in": "7d"}
USER = {"username": "sam", "role": "pauser"}
ROLE = {"change": "grant", "role": "pauser"}


@pytest.fixture
def admin(browser_as):
    client, person = browser_as("admin"), browser_as("viewer").user
    client.address = lambda path: path.format(person.pk)
    return client


def filled_in(client, path, fields):
    csrf = re.search(r'csrfmiddlewaretoken" value="(\w+)', client.get(path).text)[1]
    return fields | {"csrfmiddlewaretoken": csrf}


@pytest.mark.parametrize(
    ("path", "fields"),
    [("/tokens/", TOKEN), ("/users/", USER), ("/users/{}/", {"change": "password"})],
)
def test_a_form_that_is_sent_again_makes_no_second_secret(admin, path, fields):
    path = admin.address(path)
    sent = filled_in(admin, path, fields)
    secret = admin.post(path, sent).context["secret"]
    again = admin.post(path, sent, follow=True)
    assert "already sent" in words(again) and 'id="secret"' not in again.text
    assert AuditEntry.objects.count() == 1
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {table}")
            assert secret not in str(cursor.fetchall())
    assert secret not in f"{dict(admin.session.items())}{admin.cookies}"


def test_the_same_fields_on_a_fresh_page_make_another_token(admin):
    replies = [admin.post("/tokens/", filled_in(admin, "/tokens/", TOKEN)) for _ in range(2)]
    assert len({reply.context["secret"] for reply in replies}) == 2


@pytest.mark.parametrize(
    ("path", "fields"), [("/tokens/", TOKEN), ("/users/", USER), ("/users/{}/", ROLE)]
)
def test_a_role_with_an_unknown_name_is_saved_with_a_warning(admin, path, fields):
    staged(name="prod", assessed=False)
    path, limits = admin.address(path), {"clusters": "prod, prd", "nodepools": "default, defualt"}
    for reply in (admin.post(path, fields | limits, follow=True), admin.get(path)):
        page = words(reply)
        assert "pauser of pools default, defualt in prod, prd" in page
        assert "No cluster is named prd. Did you mean prod?" in page
        assert "defualt has been seen in this role's clusters. Did you mean default?" in page
        assert "named prod" not in page and "named default" not in page


def test_a_pool_is_looked_for_only_in_the_roles_clusters_and_rest_takes_any(admin, api_as):
    staged(name="prod", assessed=False)
    rest, sent = api_as("admin"), TOKEN | {"nodepools": ["default"]}
    assert rest.post("/api/v1/tokens/", sent).status_code == 201
    assert "No NodePool" not in words(admin.get("/tokens/"))
    assert rest.post("/api/v1/tokens/", sent | {"clusters": ["next"]}).status_code == 201
    assert "No NodePool named default" in words(admin.get("/tokens/"))


def test_a_refused_role_has_its_error_at_its_field_and_keeps_the_input(admin):
    form = admin.post(admin.address("/users/{}/"), ROLE | {"nodepools": "Web"}).context["form"]
    assert form.errors == {"nodepools": ["'Web' is not a valid name."]}
    assert form["nodepools"].value() == "Web"
