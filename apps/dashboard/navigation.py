"""The sidebar."""

from dataclasses import dataclass
from typing import NamedTuple

from django.urls import NoReverseMatch, reverse

from apps.accounts.access import Access, Role
from apps.dashboard.links import page_url


class MenuEntry(NamedTuple):
    label: str
    view: str
    icon: str
    for_admins: bool = False


SECTIONS = {
    "": (
        MenuEntry("Overview", "dashboard:overview", "overview"),
        MenuEntry("Nodes", "dashboard:nodes", "nodes"),
        MenuEntry("Runs", "dashboard:runs", "play"),
        MenuEntry("Policies", "dashboard:policies", "policies"),
        MenuEntry("Schedule", "dashboard:schedule", "schedule"),
    ),
    "History": (
        MenuEntry("Replica churn", "insights:churn", "churn"),
        MenuEntry("Spot ratio", "insights:spot", "spot"),
        MenuEntry("Cost", "insights:cost", "cost"),
        MenuEntry("Workload", "insights:workload", "search"),
    ),
    "Planning": (
        MenuEntry("Replays", "replays:list", "replay"),
        MenuEntry("Spot strategies", "capacity:strategies", "layers"),
        MenuEntry("Prices", "capacity:prices", "tag"),
    ),
    "System": (
        MenuEntry("Doctor", "doctor:report", "doctor"),
        MenuEntry("Tokens", "accounts:tokens", "key", for_admins=True),
        MenuEntry("Users", "accounts:users", "user", for_admins=True),
        MenuEntry("Audit log", "accounts:audit", "audit"),
    ),
}


@dataclass
class Link:
    entry: MenuEntry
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
