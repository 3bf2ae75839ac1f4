"""Clients that hold a role. Limits are `clusters=[...]` and `nodepools=[...]`."""

import itertools

import pytest
from django.test import Client


def _grant(role, clusters=(), nodepools=()):
    from apps.accounts.roles import Grant, Role

    return Grant(Role(role), tuple(clusters), tuple(nodepools))


@pytest.fixture
def api_as(db):
    """Each client has a token of its own; `client.actor` is its name in records."""
    from rest_framework.test import APIClient

    from apps.accounts.tokens import create_token

    numbers = itertools.count(1)

    def make(role, **limits):
        token, secret = create_token(
            f"{role}-{next(numbers)}", _grant(role, **limits), actor="test"
        )
        client = APIClient()
        client.credentials(HTTP_AUTHORIZATION=f"Bearer {secret}")
        client.actor, client.secret = str(token), secret
        return client

    return make


@pytest.fixture
def browser_as(db):
    """Each client is logged in as a user of its own; `client.actor` is its name in records."""
    from apps.accounts.models import User

    numbers = itertools.count(1)

    def make(role, **limits):
        grants = [_grant(role, **limits).to_json()]
        user = User.objects.create(username=f"{role}-{next(numbers)}", grants=grants)
        client = Client()
        client.force_login(user)
        client.actor, client.user = user.username, user
        return client

    return make
