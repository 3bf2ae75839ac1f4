"""The sidebar."""

from dataclasses import dataclass
from typing import NamedTuple

from django.urls import NoReverseMatch, reverse

from apps.accounts.access import Access, Role
from apps.dashboard.links import page_url


class Entry(NamedTuple):
    label: str
    view: str
    icon: str
    for_admins: bool = False


SECTIONS = {
    "": (
        Entry("Overview", "dashboard:overview", "overview"),
        Entry("Nodes", "dashboard:nodes", "nodes"),
        Entry("Runs", "dashboard:runs", "play"),
        Entry("Policies", "dashboard:policies", "policies"),
        Entry("Schedule", "dashboard:schedule", "schedule"),
    ),
    "History": (
        Entry("Replica churn", "insights:churn", "churn"),
        Entry("Spot ratio", "insights:spot", "spot"),
        Entry("Cost", "insights:cost", "cost"),
        Entry("Workload", "insights:workload", "search"),
    ),
    "Planning": (
        Entry("Replays", "replays:list", "replay"),
        Entry("Spot strategies", "capacity:strategies", "layers"),
        Entry("Prices", "capacity:prices", "tag"),
    ),
    "System": (
        Entry("Doctor", "doctor:report", "doctor"),
        Entry("Tokens", "accounts:tokens", "key", for_admins=True),
        Entry("Users", "accounts:users", "user", for_admins=True),
        Entry("Audit log", "accounts:audit", "audit"),
    ),
}


@dataclass
class Link:
    entry: Entry
    path: str
    url: str
    is_current: bool = False


def sections_for(access: Access, cluster: str, path: str) -> dict[str, list[Link]]:
    sections: dict[str, list[Link]] = {}
    for title, entries in SECTIONS.items():
        for entry in entries:
            if entry.for_admins and not access.allows(Role.ADMIN):
                continue
            try:
                link = Link(entry, reverse(entry.view), page_url(entry.view, cluster))
            except NoReverseMatch:
                continue
            sections.setdefault(title, []).append(link)
    above = [link for links in sections.values() for link in links if _is_under(path, link.path)]
    if above:
        max(above, key=lambda link: len(link.path)).is_current = True
    return sections


def _is_under(path: str, section: str) -> bool:
    return path == section or (section != "/" and path.startswith(section))
