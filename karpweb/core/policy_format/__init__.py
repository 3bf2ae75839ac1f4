"""Policies as people write them."""

from karpweb.core.policy_format.documents import (
    PolicyDocument,
    dump_document,
    dump_settings,
    dump_spec,
    json_schema,
    parse_document,
    parse_name,
    parse_settings,
    parse_spec,
    parse_stored_spec,
    spec_schema,
)
from karpweb.core.policy_format.fields import FIELDS, GROUPS, Field

__all__ = [
    "FIELDS",
    "GROUPS",
    "Field",
    "PolicyDocument",
    "dump_document",
    "dump_settings",
    "dump_spec",
    "json_schema",
    "parse_document",
    "parse_name",
    "parse_settings",
    "parse_spec",
    "parse_stored_spec",
    "spec_schema",
]
