from datetime import UTC, datetime

import pytest

from apps.accounts.models import AuditEntry


@pytest.fixture
def admin(browser_as):
    for hour, actor, cluster in (
        (16, "token:deploys", "prod"),
        (18, "token:redeploys", "staging"),
        (21, "deploys", ""),
    ):
        at = datetime(2026, 12, 23, hour, tzinfo=UTC)
        AuditEntry.objects.create(at=at, actor=actor, action="a.b", target="t", cluster=cluster)
    client = browser_as("admin")
    client.cookies["karpweb_zone"] = "Europe%2FBerlin"
    return client


def hours(reply):
    return sorted(entry.at.hour for entry in reply.context["page"])


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"actor": "deploys"}, [16, 21]),
        ({"actor": "token:deploys"}, [16]),
        ({"in_cluster": "staging"}, [18]),
        ({"cluster": "staging"}, [16, 18, 21]),
        ({"since": "2026-12-23T19:00"}, [18, 21]),
        ({"until": "2026-12-23T19:00"}, [16]),
    ],
)
def test_each_filter_narrows_the_log(admin, query, found):
    assert hours(admin.get("/audit/", query, follow=True)) == found


def test_rest_still_takes_the_whole_name_of_an_actor(admin):
    assert admin.get("/api/v1/audit/", {"actor": "deploys"}).json()["count"] == 1


def test_a_link_shows_the_same_entries_in_another_time_zone(admin):
    link = admin.get("/audit/", {"since": "2026-12-23T18:00", "until": "2026-12-23T22:00"}).url
    assert link == "/audit/?since=2026-12-23T17:00:00Z&until=2026-12-23T21:00:00Z"
    admin.cookies["karpweb_zone"] = "America%2FNew_York"
    reply = admin.get(link)
    assert hours(reply) == [18] and 'value="2026-12-23T12:00:00"' in reply.text


@pytest.mark.parametrize("until", ["2026-12-22T00:00", "soon", "0001-01-01T00:00:00+10:00"])
def test_a_bad_time_has_its_error_at_its_field(admin, until):
    reply = admin.get("/audit/", {"since": "2026-12-23T18:00", "until": until})
    assert list(reply.context["form"].errors) == ["until"] and hours(reply) == []
    assert 'value="2026-12-23T18:00"' in reply.text
