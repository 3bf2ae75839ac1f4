"""Watches each cluster in its own thread. One observer process leads for each cluster."""

import logging
import threading
import time
import uuid
from collections.abc import Sequence
from copy import copy
from datetime import timedelta

from django.db import Error as DatabaseFailure
from django.db import connection
from django.db.models import Q
from django.utils import timezone

from apps.clusters import storage
from apps.clusters.controller import Controller, surviving
from apps.clusters.gateways import gateway_for
from apps.clusters.identity import check_identity
from apps.clusters.models import Cluster
from karpweb.core.disruption.permission import clock_fault
from karpweb.core.model.errors import KarpwebError
from karpweb.core.model.gateway import ClusterGateway, ClusterWatch, Observation
from karpweb.liveness import note_alive

POLL_SECONDS = 0.5
URGENT_POLL_SECONDS = 0.1
RETRY_SECONDS = 0.5
LEASE_SECONDS = 15.0
RENEW_SECONDS = 2.0
CONFIRM_SECONDS = 2.0
# Storing a large cluster takes a while, so we wait this many times as long before the next.
STORE_BACKOFF_FACTOR = 5

logger = logging.getLogger(__name__)


class SnapshotController(Controller):
    """Stores the snapshot for the other processes."""

    unsaved = True
    store_after = confirm_after = 0.0

    def reconcile(self, observation: Observation) -> None:
        self.unsaved |= observation.gap or bool(observation.changes)
        started = time.monotonic()
        if self.unsaved and started >= self.store_after:
            cpu_before = time.thread_time()
            storage.store_snapshot(self.cluster, observation.snapshot)
            self.unsaved = False
            self.store_after = started + STORE_BACKOFF_FACTOR * (time.thread_time() - cpu_before)
        elif not self.unsaved and started >= self.confirm_after:
            storage.confirm_snapshot(self.cluster, observation.snapshot.taken_at)
            self.confirm_after = started + CONFIRM_SECONDS

    def on_disconnect(self, cause: str) -> None:
        if cause != self.cluster.error:
            logger.warning("Cannot read the cluster: %s", cause, extra={"cluster": self.cluster})
            Cluster.objects.filter(pk=self.cluster.pk).update(error=cause)
            self.cluster.error = cause


class ClusterObserver(threading.Thread):
    """Watches one cluster, and hands each observation to the controllers in order."""

    def __init__(self, cluster: Cluster, kinds: Sequence[type[Controller]]) -> None:
        super().__init__(name=f"observer-{cluster.name}", daemon=True)
        self.cluster, self.kinds = cluster, kinds
        self.stopping, self.is_urgent = threading.Event(), threading.Event()
        self.gateway: ClusterGateway | None = None
        self.watch: ClusterWatch | None = None
        self.clock_fault = ""
        self.controllers: dict[type[Controller], Controller] = {}
        self.up_to_date: set[type[Controller]] = set()

    def run(self) -> None:
        try:
            while not self.stopping.is_set():
                self.dispatch(self.poll())
                connection.close_if_unusable_or_obsolete()
                self.is_urgent.wait(POLL_SECONDS)
                self.is_urgent.clear()
        finally:
            for kind, controller in self.controllers.items():
                with surviving(f"Closing {kind.__name__}", self.cluster.name):
                    controller.close()
            if self.watch is not None:
                self.watch.close()
            connection.close()

    def poll(self) -> Observation | str:
        """The next observation, or why the cluster cannot be read."""
        cause = "An unexpected fault; see the observer's log."
        with surviving("Reading the cluster", self.cluster.name):
            try:
                self.gateway = self.gateway or gateway_for(self.cluster)
                self.watch = self.watch or self.gateway.watch()
                observation = self.watch.poll(0)
                self.clock_fault = clock_fault(self.gateway)
                self.check_identity(observation)
                return observation
            except KarpwebError as error:
                cause = str(error)
        self.stopping.wait(RETRY_SECONDS)
        return cause

    def check_identity(self, observation: Observation) -> None:
        try:
            check_identity(self.cluster, observation.snapshot)
        except DatabaseFailure:
            # The first identity is accepted whatever it is, so recording it can wait.
            if self.cluster.identity:
                raise
            connection.close()

    def dispatch(self, polled: Observation | str) -> None:
        up_to_date, self.up_to_date = self.up_to_date, set()
        for kind in self.kinds:
            if self.stopping.is_set():
                return
            if not (self.cluster.is_led_by_us or kind.runs_without_database):
                continue
            with surviving(kind.__name__, self.cluster.name):
                if kind not in self.controllers:
                    self.controllers[kind] = kind(self.cluster)
                if isinstance(polled, str):
                    self.controllers[kind].on_disconnect(polled)
                elif self.clock_fault and not kind.runs_without_database:
                    # Nothing is stored under a wrong time.
                    self.controllers[kind].on_disconnect(self.clock_fault)
                else:
                    self.controllers[kind].reconcile(
                        polled._replace(gap=polled.gap or kind not in up_to_date)
                    )
                    self.up_to_date.add(kind)


class Observer:
    """Watches every cluster that no other observer process is known to lead."""

    def __init__(self, controllers: Sequence[type[Controller]]) -> None:
        self.controllers = controllers
        self.identity = uuid.uuid4().hex
        self.stopping = threading.Event()
        # As the database last gave them.
        self.clusters: dict[int, Cluster] = {}
        self.threads: dict[int, ClusterObserver] = {}

    def run(self) -> None:
        while not self.stopping.is_set():
            is_renewed = self.lead()
            connection.close_if_unusable_or_obsolete()
            note_alive()
            renew_at = time.monotonic() + RENEW_SECONDS
            with surviving("Looking for urgent work"):
                while is_renewed and time.monotonic() < renew_at:
                    self.wake_urgent()
                    if self.stopping.wait(URGENT_POLL_SECONDS):
                        break
            self.stopping.wait(renew_at - time.monotonic())
        self.resign()

    def wake_urgent(self) -> None:
        for kind in self.controllers:
            for key in kind.urgent_clusters(self.threads.keys()):
                self.threads[key].is_urgent.set()

    def lead(self) -> bool:
        """Renews our leases, and starts and stops threads to match. Returns whether it could renew.

        If the database fails, we go on watching without leading, so that the stop still holds.
        """
        led_until, now = time.monotonic() + LEASE_SECONDS, timezone.now()
        is_renewed = is_read = False
        with surviving("Renewing the observer's leases"):
            free = Q(observer=self.identity) | Q(observer_until=None) | Q(observer_until__lt=now)
            until = now + timedelta(seconds=LEASE_SECONDS)
            Cluster.objects.filter(free).update(observer=self.identity, observer_until=until)
            is_renewed = True
        with surviving("Listing the clusters"):
            self.clusters, is_read = Cluster.objects.in_bulk(), True
        ours = {
            key: cluster
            for key, cluster in self.clusters.items()
            if cluster.observer == self.identity or (cluster.observer_until or now) <= now
        }
        for key, thread in list(self.threads.items()):
            moved = key not in ours or ours[key].address != thread.cluster.address
            if moved or not thread.is_alive():
                thread.cluster.led_until = 0.0
                self.threads.pop(key).stopping.set()
        for key, cluster in ours.items():
            is_new = key not in self.threads
            if is_new:
                watched = copy(cluster)
                watched.observer, watched.led_until = self.identity, 0.0
                self.threads[key] = ClusterObserver(watched, self.controllers)
            if is_renewed and is_read and cluster.observer == self.identity:
                self.threads[key].cluster.led_until = led_until
            if is_new:
                self.threads[key].start()
        return is_renewed

    def resign(self) -> None:
        for thread in self.threads.values():
            thread.stopping.set()
        deadline = time.monotonic() + 3
        for thread in self.threads.values():
            thread.join(max(0.0, deadline - time.monotonic()))
        with surviving("Giving up the observer's leases"):
            Cluster.objects.filter(observer=self.identity).update(observer="", observer_until=None)
