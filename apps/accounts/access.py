"""What the caller of a page or an endpoint may see and do."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest

from apps.accounts.models import Token, User
from apps.accounts.roles import Grant, Role

if TYPE_CHECKING:
    from rest_framework.request import Request

__all__ = ["Access", "Role", "access_of"]

Rows = TypeVar("Rows", bound=QuerySet[Any])


@dataclass(frozen=True)
class Access:
    """An actor's grants. `actor` is a user's name or `token:NAME`.

    For a cluster or pool, None means all of them.
    """

    actor: str
    grants: tuple[Grant, ...] = ()

    def allows(self, role: Role, cluster: str | None = None, nodepool: str | None = None) -> bool:
        return any(grant.allows(role, cluster, nodepool) for grant in self.grants)

    def allows_somewhere(self, role: Role) -> bool:
        return any(grant.role.includes(role) for grant in self.grants)

    def require(self, role: Role, cluster: str | None = None, nodepool: str | None = None) -> str:
        """Refuses a caller who lacks the role. Returns `actor`, for the record of the change."""
        if not self.allows(role, cluster, nodepool):
            pools = f"pool {nodepool}" if nodepool else "every pool"
            clusters = f"cluster {cluster}" if cluster else "every cluster"
            raise PermissionDenied(f"This needs the {role} role on {pools} of {clusters}.")
        return self.actor

    def visible(self, queryset: Rows, cluster_field: str = "cluster__name") -> Rows:
        if self.allows(Role.VIEWER):
            return queryset
        names = {name for grant in self.grants for name in grant.clusters}
        return queryset.filter(**{f"{cluster_field}__in": names})


def access_of(request: "HttpRequest | Request") -> Access:
    token = getattr(request, "auth", None)
    if isinstance(token, Token):
        return Access(str(token), (token.grant,))
    user = getattr(request, "user", None)
    if isinstance(user, User) and user.is_active:
        return Access(user.username, user.granted)
    return Access("anonymous")
