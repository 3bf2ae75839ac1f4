"""Follows a cluster: each kind is listed once and then watched, on a thread of its own."""

import logging
import random
import threading
import time
from collections.abc import Iterable

import msgspec

from karpweb.core.model.errors import ClusterError, ClusterForbidden, ClusterUnavailable
from karpweb.core.model.gateway import Observation
from karpweb.core.model.objects import ClusterObject
from karpweb.core.model.snapshot import KINDS, POLICY_KIND, Change, Snapshot
from karpweb.kube.client import (
    CONNECT_SECONDS,
    Expired,
    KubeClient,
    NotFound,
    Stream,
    Throttled,
    error_for,
)
from karpweb.kube.resources import (
    PATIENCE_SECONDS,
    Hidden,
    NotInstalled,
    decoded,
    list_objects,
    path_of,
    read_kind,
)

logger = logging.getLogger(__name__)

# The server ends each watch after this long. One that is silent for longer has died unnoticed.
WATCH_SECONDS = 20
GRACE_SECONDS = 10.0
# How often to look again for a kind that is not installed or not open to us.
RECHECK_SECONDS = 30.0
# People apply a policy right after its definition.
RECHECK_POLICIES_SECONDS = 5.0
MAX_BACKOFF_SECONDS = 5.0
# An API server that is starting refuses kinds, or does not know them, for up to this long.
STARTUP_SECONDS = 10.0
PROBE_SECONDS = 2.0
# While nobody takes the changes we keep this many, and beyond that report a gap.
MAX_UNDELIVERED = 100_000


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Journal:
    """What the threads have seen and `poll` has not yet taken."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.changes: list[Change] = []
        self.gap = True
        self.hidden_kinds: set[str] = set()
        self.failures: dict[str, ClusterError] = {}


class _KindWatch:
    def __init__(self, client: KubeClient, kind: str, journal: _Journal) -> None:
        self._client, self._kind, self._journal = client, kind, journal
        self._objects: dict[str, ClusterObject] = {}
        self._version = ""
        self._was_readable = False
        self._refused_since: float | None = None
        self._stream: Stream | None = None
        self._closed = threading.Event()
        self.has_tried = threading.Event()
        threading.Thread(target=self._run, name=f"watch-{kind}", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.has_tried.set()
        if self._stream:
            self._stream.hang_up()

    def _run(self) -> None:
        failures = 0
        while not self._closed.is_set():
            started = time.monotonic()
            try:
                self._follow_or_do_without()
            except ClusterError as error:
                self._report(error)
                if isinstance(error, Throttled):
                    self._closed.wait(error.retry_after_seconds)
            except Exception as error:
                # A thread that ended would leave this kind frozen, yet looking current.
                logger.exception("Following %s failed", self._kind)
                self._version = ""
                self._report(ClusterUnavailable(f"Following {self._kind}: {type(error).__name__}"))
            failures = 0 if time.monotonic() - started > MAX_BACKOFF_SECONDS else failures + 1
            backoff = min(MAX_BACKOFF_SECONDS, 0.1 * (2 ** min(failures, 8) - 1))
            self._closed.wait(backoff * random.uniform(0.5, 1))

    def _follow_or_do_without(self) -> None:
        try:
            read_kind(self._client, self._kind, self._follow_through_restarts)
        except NotInstalled:
            self._do_without(hidden=False)
        except Hidden:
            self._do_without(hidden=True)

    def _do_without(self, *, hidden: bool) -> None:
        self._version, self._was_readable = "", False
        self._replace([], hidden=hidden)
        self._report(None)
        is_awaited = self._kind == POLICY_KIND and not hidden
        self._closed.wait(RECHECK_POLICIES_SECONDS if is_awaited else RECHECK_SECONDS)

    def _follow_through_restarts(self) -> None:
        try:
            self._follow()
        except (ClusterForbidden, NotFound) as refusal:
            if self._was_readable:
                self._refused_since = self._refused_since or time.monotonic()
                if time.monotonic() < self._refused_since + STARTUP_SECONDS:
                    raise ClusterUnavailable(f"Following {self._kind}: {refusal}") from None
            raise
        except Expired:
            self._version = ""
            raise Expired(f"Listing {self._kind} again after missing changes") from None

    def _follow(self) -> None:
        listing = None
        if not self._version:
            listing = list_objects(self._client, self._kind, patience_seconds=PATIENCE_SECONDS)
        version = listing.resource_version if listing else self._version
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        silence_seconds = WATCH_SECONDS + GRACE_SECONDS
        self._stream = self._client.stream(path_of(self._kind), query, silence_seconds)
        if self._closed.is_set():
            self._stream.hang_up()
        # Only now, since a list that we may not go on to watch would soon be wrong.
        if listing:
            self._replace(listing.items, hidden=False)
        self._version, self._refused_since, listing = version, None, None
        self._was_readable = True
        self._report(None)
        for line in self._stream:
            self._apply(msgspec.json.decode(line, type=_Event))

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object)
            # Also for "too large resource version", as after etcd was restored from a backup.
            self._version = ""
            raise error_for(status.get("code", 500), status.get("message", ""))
        if event.type == "BOOKMARK":
            self._version = msgspec.json.decode(event.object)["metadata"]["resourceVersion"]
            return
        item = decoded(self._kind, bytes(event.object))
        with self._journal.lock:
            self._put(item)
            if event.type == "DELETED":
                self._remove(item.key)
        self._version = item.resource_version

    def _replace(self, items: list[ClusterObject], *, hidden: bool) -> None:
        with self._journal.lock:
            self._journal.gap |= bool(items or self._objects)
            for key in self._objects.keys() - {item.key for item in items}:
                self._remove(key)
            for item in items:
                self._put(item)
            self._journal.hidden_kinds.discard(self._kind)
            if hidden:
                self._journal.hidden_kinds.add(self._kind)

    def _put(self, item: ClusterObject) -> None:
        old = self._objects.get(item.key)
        if old and old.uid != item.uid:
            self._remove(item.key)
            old = None
        if old != item:
            self._objects[item.key] = item
            self._journal.changes.append(Change(old, item))

    def _remove(self, key: str) -> None:
        self._journal.changes.append(Change(self._objects.pop(key), None))

    def _report(self, failure: ClusterError | None) -> None:
        with self._journal.lock:
            if failure:
                self._journal.failures[self._kind] = failure
            else:
                self._journal.failures.pop(self._kind, None)
        self.has_tried.set()


class KubeWatch:
    """A ClusterWatch over `kinds`. Call `poll` from one thread."""

    def __init__(self, client: KubeClient, kinds: Iterable[str] = KINDS) -> None:
        self._client, self._journal = client, _Journal()
        self._snapshot = Snapshot()
        self._undelivered: list[Change] = []
        self._is_first, self._gap = True, False
        self._probed_at = -PROBE_SECONDS
        self._closed = threading.Event()
        self._watches = [_KindWatch(client, kind, self._journal) for kind in kinds]

    def poll(self, wait_seconds: float) -> Observation:
        for watch in self._watches:
            watch.has_tried.wait()
        # Also after a failure, so that a caller's loop does not spin.
        if not self._is_first or self._journal.failures:
            self._closed.wait(wait_seconds)
        if self._closed.is_set():
            raise ClusterUnavailable("The watch is closed")
        if failure := self._absorb():
            raise type(failure)(str(failure))
        self._probe()
        changes = [] if self._is_first else self._undelivered
        observation = Observation(self._snapshot, changes, self._gap)
        self._undelivered, self._is_first, self._gap = [], False, False
        return observation

    def close(self) -> None:
        self._closed.set()
        for watch in self._watches:
            watch.close()

    def _absorb(self) -> ClusterError | None:
        journal = self._journal
        with journal.lock:
            changes, journal.changes = journal.changes, []
            self._gap, journal.gap = self._gap or journal.gap, False
            hidden = frozenset(journal.hidden_kinds)
            failure = next(iter(journal.failures.values()), None)
        snapshot = self._snapshot.changed(changes, taken_at=time.time())
        self._snapshot = msgspec.structs.replace(snapshot, unreadable=hidden)
        self._undelivered += changes
        if failure and len(self._undelivered) > MAX_UNDELIVERED:
            self._undelivered, self._gap = [], True
        return failure

    def _probe(self) -> None:
        """Checks that the server answers, since quiet watches and a lost network look alike."""
        if time.monotonic() - self._probed_at >= PROBE_SECONDS:
            self._client.request("GET", "/version", timeout_seconds=CONNECT_SECONDS)
            self._probed_at = time.monotonic()
