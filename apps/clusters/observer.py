"""The observer: one thread a cluster, and one leader a cluster among observer processes."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from django.db import Error as DatabaseFailure
from django.db import connection
from django.db.models import Q
from django.utils import timezone

from apps.clusters import storage
from apps.clusters.controller import Controller
from apps.clusters.gateways import gateway_for
from apps.clusters.identity import check_identity
from apps.clusters.models import Cluster
from karpweb.core.errors import KarpwebError
from karpweb.core.gateway import ClusterWatch, Observation
from karpweb.liveness import note_alive

POLL_SECONDS = 0.5
RETRY_SECONDS = 1.0
LEASE_SECONDS = 15.0
RENEW_SECONDS = 2.0
CONFIRM_SECONDS = 2.0
# Storing a large cluster takes a while, so we rest this many times as long before the next.
STORE_REST_FACTOR = 5

logger = logging.getLogger(__name__)


@contextmanager
def surviving(activity: str, cluster: str = "") -> Iterator[None]:
    """Log a failure and go on: the loops here must outlive any one fault."""
    try:
        yield
    except (DatabaseFailure, KarpwebError) as error:
        logger.warning("%s failed: %s", activity, error, extra={"cluster": cluster})
        if isinstance(error, DatabaseFailure):
            connection.close()
    except Exception:
        logger.exception("%s failed", activity, extra={"cluster": cluster})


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
            self.store_after = started + STORE_REST_FACTOR * (time.thread_time() - cpu_before)
        elif not self.unsaved and started >= self.confirm_after:
            storage.confirm_snapshot(self.cluster, observation.snapshot.taken_at)
            self.confirm_after = started + CONFIRM_SECONDS

    def on_disconnect(self, cause: str) -> None:
        if cause != self.cluster.error:
            logger.warning("Cannot read the cluster: %s", cause, extra={"cluster": self.cluster})
            Cluster.objects.filter(pk=self.cluster.pk).update(error=cause)
            self.cluster.error = cause


class ClusterObserver(threading.Thread):
    def __init__(self, cluster: Cluster, kinds: Sequence[type[Controller]]) -> None:
        super().__init__(name=f"observer-{cluster.name}", daemon=True)
        self.cluster, self.kinds = cluster, kinds
        self.stopping = threading.Event()
        self.leads_until = 0.0
        self.watch: ClusterWatch | None = None
        self.controllers: dict[type[Controller], Controller] = {}
        self.up_to_date: set[type[Controller]] = set()

    def run(self) -> None:
        try:
            while not self.stopping.is_set():
                self.pass_on(self.poll())
        finally:
            if self.watch is not None:
                self.watch.close()
            connection.close()

    def poll(self) -> Observation | str:
        """What happened, or why we cannot tell."""
        cause = "An unexpected fault; see the observer's log."
        with surviving("Reading the cluster", self.cluster.name):
            try:
                self.watch = self.watch or gateway_for(self.cluster).watch()
                observation = self.watch.poll(POLL_SECONDS)
                check_identity(self.cluster, observation.snapshot)
                return observation
            except KarpwebError as error:
                cause = str(error)
        self.stopping.wait(RETRY_SECONDS)
        return cause

    def pass_on(self, news: Observation | str) -> None:
        up_to_date, self.up_to_date = self.up_to_date, set()
        for kind in self.kinds:
            if self.stopping.is_set() or time.monotonic() > self.leads_until:
                return
            with surviving(kind.__name__, self.cluster.name):
                if kind not in self.controllers:
                    self.controllers[kind] = kind(self.cluster)
                if isinstance(news, str):
                    self.controllers[kind].on_disconnect(news)
                else:
                    self.controllers[kind].reconcile(
                        news._replace(gap=news.gap or kind not in up_to_date)
                    )
                    self.up_to_date.add(kind)


class Observer:
    """Leads every cluster that no other observer process does."""

    def __init__(self, controllers: Sequence[type[Controller]]) -> None:
        self.controllers = controllers
        self.identity = uuid.uuid4().hex
        self.stopping = threading.Event()
        self.threads: dict[int, ClusterObserver] = {}

    def run(self) -> None:
        while not self.stopping.is_set():
            with surviving("Renewing the observer's leases"):
                self.lead()
            note_alive()
            self.stopping.wait(RENEW_SECONDS)
        self.resign()

    def lead(self) -> None:
        leads_until, now = time.monotonic() + LEASE_SECONDS, timezone.now()
        free = Q(observer=self.identity) | Q(observer_until=None) | Q(observer_until__lt=now)
        until = now + timedelta(seconds=LEASE_SECONDS)
        Cluster.objects.filter(free).update(observer=self.identity, observer_until=until)
        ours = Cluster.objects.filter(observer=self.identity).in_bulk()
        for key, thread in list(self.threads.items()):
            moved = key not in ours or ours[key].address != thread.cluster.address
            if moved or not thread.is_alive():
                self.threads.pop(key).stopping.set()
        for key, cluster in ours.items():
            is_new = key not in self.threads
            if is_new:
                self.threads[key] = ClusterObserver(cluster, self.controllers)
            self.threads[key].leads_until = leads_until
            if is_new:
                self.threads[key].start()

    def resign(self) -> None:
        for thread in self.threads.values():
            thread.stopping.set()
        deadline = time.monotonic() + 3
        for thread in self.threads.values():
            thread.join(max(0.0, deadline - time.monotonic()))
        with surviving("Giving up the observer's leases"):
            Cluster.objects.filter(observer=self.identity).update(observer="", observer_until=None)
