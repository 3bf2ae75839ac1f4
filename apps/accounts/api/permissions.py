from typing import TYPE_CHECKING

from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from apps.accounts.access import Role, access_of

if TYPE_CHECKING:
    from rest_framework.views import APIView


class HasAnyRole(BasePermission):
    """Requires some role. Each endpoint then checks the cluster and pool that it touches."""

    message = "You have been granted no role."

    def has_permission(self, request: Request, view: "APIView") -> bool:
        return access_of(request).allows_somewhere(Role.VIEWER)


class IsAdmin(BasePermission):
    """Requires an admin of everything. A limited one could grant itself the rest."""

    message = "This needs the admin role on every cluster."

    def has_permission(self, request: Request, view: "APIView") -> bool:
        return access_of(request).allows(Role.ADMIN)
