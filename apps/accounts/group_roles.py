"""KARPWEB_OIDC_GROUP_ROLES: which grants each of the provider's groups brings."""

import json
from collections.abc import Mapping
from typing import Any

from apps.accounts.roles import Grant, make_grant
from karpweb.core.model.errors import InputError

EXAMPLE = '{"sre": "admin", "shop": {"role": "pauser", "nodepools": ["shop"]}}'


def parse_group_roles(text: str) -> dict[str, list[Grant]]:
    try:
        mapping = json.loads(text)
    except (ValueError, RecursionError):
        mapping = None
    if not isinstance(mapping, dict) or not mapping:
        raise InputError(f"must be a JSON object such as {EXAMPLE}")
    parsed = {}
    for group, given in mapping.items():
        try:
            parsed[group] = [_grant(each) for each in _as_list(given)]
        except InputError as error:
            raise error.within(f"group {group!r}") from None
    return parsed


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _grant(given: object) -> Grant:
    fields = given if isinstance(given, dict) else {"role": given}
    # A misspelt limit would otherwise grant the role everywhere.
    if unknown := sorted(fields.keys() - {"role", "clusters", "nodepools"}):
        raise InputError("is not one of role, clusters, nodepools", field=unknown[0])
    clusters, nodepools = (_as_list(fields.get(key, [])) for key in ("clusters", "nodepools"))
    return make_grant(str(fields.get("role")), map(str, clusters), map(str, nodepools))


def groups_in(claims: Mapping[str, Any], claim: str) -> list[str]:
    """The groups under `claim`: a name, or a path such as Keycloak's `realm_access.roles`."""
    value: Any = claims.get(claim)
    if value is None:
        value = claims
        for part in claim.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
    return [group for group in _as_list(value) if isinstance(group, str)]
