"""Watches what happens to pods and nodes, whoever causes it and whatever they report."""

import time
from collections import Counter
from typing import NamedTuple

from tests.harness.fields import (
    is_deleting,
    is_serving,
    is_tenant,
    is_unschedulable,
    labels_of,
    name_of,
    node_of,
    selects,
)


class Departure(NamedTuple):
    at: float
    pod: str
    app: str
    node: str


class Witness:
    def __init__(self, mirror):
        self._mirror = mirror
        self.reset()
        mirror.listeners.append(self._notice)

    def reset(self):
        """Forgets all that happened so far, such as the setting of the scene."""
        #: One sentence for each time a Ready pod left and took its PDB below the minimum.
        self.pdb_breaches = []
        #: The pods that each claim's node still had when the claim was deleted, if it had any.
        self.deleted_with_pods = {}
        #: Every pod, but for those of DaemonSets, that began to leave a node.
        self.departures = []
        #: The fewest Ready pods that each `app` label had just after losing one.
        self.fewest_ready = {}
        self.claims_created, self.claims_deleted = [], []
        self.unschedulable_pods = set()
        #: From creation to binding, summed over pods.
        self.pending_seconds = 0.0
        self.last_change_at = time.monotonic()
        self._created_at = {}

    def departures_by_app(self):
        return Counter(departure.app for departure in self.departures)

    def _notice(self, plural, before, after):
        if plural == "pods":
            self._notice_arrival(before, after)
            if _begins_to_leave(before, after):
                self._notice_departure(before)
        elif plural == "nodeclaims":
            self._notice_claim(before, after)

    def _notice_arrival(self, before, after):
        if after is None:
            return
        uid, now = after["metadata"]["uid"], time.monotonic()
        if before is None:
            self._created_at[uid] = now
        if is_unschedulable(after):
            self.unschedulable_pods.add(name_of(after))
        if node_of(after) and uid in self._created_at:
            waited = now - self._created_at.pop(uid)
            self.pending_seconds += waited if is_tenant(after) else 0

    def _notice_departure(self, pod):
        if not (is_tenant(pod) and node_of(pod)):
            return
        app, namespace = labels_of(pod).get("app", ""), pod["metadata"]["namespace"]
        self.last_change_at = time.monotonic()
        self.departures.append(Departure(time.time(), name_of(pod), app, node_of(pod)))
        if not is_serving(pod):
            return
        serving = [labels_of(p) for p in self._in("pods", namespace) if is_serving(p)]
        ready = sum(labels.get("app", "") == app for labels in serving)
        self.fewest_ready[app] = min(ready, self.fewest_ready.get(app, ready))
        for budget in self._in("poddisruptionbudgets", namespace):
            selector, needed = budget["spec"]["selector"], budget["status"]["desiredHealthy"]
            if not selects(selector, labels_of(pod)):
                continue
            if (left := sum(selects(selector, labels) for labels in serving)) < needed:
                self.pdb_breaches.append(
                    f"{name_of(budget)} needs {needed} and had {left} once {name_of(pod)} left"
                )

    def _notice_claim(self, before, after):
        if before is None:
            self.last_change_at = time.monotonic()
            self.claims_created.append(name_of(after))
        elif _begins_to_leave(before, after):
            self.last_change_at = time.monotonic()
            self.claims_deleted.append(name_of(before))
            node = before.get("status", {}).get("nodeName", "")
            pods = [p for p in self._mirror.all("pods") if node_of(p) == node and is_tenant(p)]
            if pods:
                self.deleted_with_pods[name_of(before)] = [name_of(pod) for pod in pods]

    def _in(self, plural, namespace):
        return [i for i in self._mirror.all(plural) if i["metadata"]["namespace"] == namespace]


def _begins_to_leave(before, after):
    return before is not None and not is_deleting(before) and (after is None or is_deleting(after))
