"""Every route that the site has, read from its URL configuration."""

import re
from typing import NamedTuple

from django.urls import get_resolver

CHANGING = ("POST", "PUT", "PATCH", "DELETE")


class Route(NamedTuple):
    # Such as /api/v1/pauses/{}/renew/
    pattern: str
    # What a REST view accepts. None for a page, whose view does not say.
    methods: frozenset[str] | None


def _walk(entries, prefix):
    for entry in entries:
        part = re.sub(r"\(\?P<\w+>[^)]*\)|<[^>]+>", "{}", str(entry.pattern)).strip("^$")
        if hasattr(entry, "url_patterns"):
            yield from _walk(entry.url_patterns, prefix + part)
        else:
            yield Route(prefix + part, _methods_of(entry.callback))


def _methods_of(view):
    if not hasattr(view, "cls"):
        return None
    names = getattr(view, "actions", None) or dir(view.cls)
    return frozenset(name.upper() for name in names) & {"GET", *CHANGING}


def routes():
    return list(_walk(get_resolver().url_patterns, "/"))
