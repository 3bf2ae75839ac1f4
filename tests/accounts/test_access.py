import pytest
from django.core.exceptions import PermissionDenied

from apps.accounts import audit
from apps.accounts.access import Access, Role
from apps.accounts.models import AuditEntry
from apps.accounts.roles import Grant


def access(*grants):
    return Access("someone", grants)


@pytest.mark.parametrize("held", Role)
def test_a_role_includes_the_lesser_ones_only(held):
    order = ["viewer", "pauser", "operator", "admin"]
    allowed = [role for role in Role if access(Grant(held)).allows(role, "prod", "web")]
    assert allowed == order[: order.index(held) + 1]


def test_a_pool_limit_narrows_changes_but_not_reading():
    limited = access(Grant(Role.OPERATOR, ("prod",), ("web",)))
    assert limited.allows(Role.OPERATOR, "prod", "web")
    assert not limited.allows(Role.PAUSER, "prod", "batch")
    assert not limited.allows(Role.PAUSER, "prod")
    assert not limited.allows(Role.PAUSER, "prod", "")
    assert limited.allows(Role.VIEWER, "prod") and not limited.allows(Role.VIEWER, "staging")
    assert not limited.allows(Role.VIEWER)


def test_grants_do_not_lend_each_other_their_reach():
    mixed = access(Grant(Role.VIEWER), Grant(Role.OPERATOR, ("staging",)))
    assert mixed.allows(Role.OPERATOR, "staging", "web")
    with pytest.raises(PermissionDenied, match="operator role on pool web of cluster prod"):
        mixed.require(Role.OPERATOR, "prod", "web")


def test_visible_keeps_the_rows_of_granted_clusters(db):
    for cluster in ("prod", "staging"):
        audit.record("someone", "pause.create", "pause", cluster=cluster)

    def seen(*grants):
        return {row.cluster for row in access(*grants).visible(AuditEntry.objects.all(), "cluster")}

    assert seen(Grant(Role.VIEWER, ("prod",))) == {"prod"}
    assert seen(Grant(Role.VIEWER)) == {"prod", "staging"}
    assert seen() == set()


def test_the_schema_is_served(api_as):
    assert api_as("viewer").get("/api/v1/schema/").status_code == 200
