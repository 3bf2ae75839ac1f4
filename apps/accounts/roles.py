"""Roles, and grants of a role over some clusters and pools."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.db import models

from karpweb.core.model.errors import InputError

NAME_PATTERN = r"[a-z0-9]([a-z0-9._-]{0,251}[a-z0-9])?"


class Role(models.TextChoices):
    """Each role includes those above it."""

    VIEWER = "viewer"
    PAUSER = "pauser"
    OPERATOR = "operator"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return Role.values.index(self) >= Role.values.index(other)


@dataclass(frozen=True)
class Grant:
    """A role over some clusters and NodePools. Naming none means all, present and future."""

    role: Role
    clusters: tuple[str, ...] = ()
    nodepools: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "role": self.role.value,
            "clusters": list(self.clusters),
            "nodepools": list(self.nodepools),
        }

    def allows(self, role: Role, cluster: str | None, nodepool: str | None) -> bool:
        if not self.role.includes(role) or (self.clusters and cluster not in self.clusters):
            return False
        # Pods move between pools, so reading is per cluster; a pool limit narrows only changes.
        return role == Role.VIEWER or not self.nodepools or nodepool in self.nodepools

    def __str__(self) -> str:
        pools = f" of pools {', '.join(self.nodepools)}" if self.nodepools else ""
        clusters = f" in {', '.join(self.clusters)}" if self.clusters else ""
        return f"{self.role.value}{pools}{clusters}"


def make_grant(role: str, clusters: Iterable[str] = (), nodepools: Iterable[str] = ()) -> Grant:
    """A grant from what someone typed. The names need not exist yet."""
    if role not in Role.values:
        raise InputError(f"{role!r} is not one of {', '.join(Role.values)}", field="role")
    return Grant(Role(role), _names(clusters, "clusters"), _names(nodepools, "nodepools"))


def _names(given: Iterable[str], field: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(given))
    for name in names:
        if not (isinstance(name, str) and re.fullmatch(NAME_PATTERN, name)):
            raise InputError(f"{name!r} is not a valid name", field=field)
    return names
