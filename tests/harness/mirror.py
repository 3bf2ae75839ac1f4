"""A live copy of some kinds, and the base of the controllers that the rig runs on it."""

import logging
import threading
from contextlib import contextmanager

from tests.harness.api import TRANSPORT_ERRORS, ApiError, path_of

logger = logging.getLogger(__name__)


class Mirror:
    """Each listener is called with (plural, before, after); None is an absent object."""

    def __init__(self, api, plurals):
        self._api = api
        self._objects = {plural: {} for plural in plurals}
        self._hang_ups = {}
        self._stopped = threading.Event()
        self.listeners = []

    def all(self, plural):
        return list(self._objects[plural].values())

    def start(self):
        for plural in self._objects:
            version = self._list(plural)
            threading.Thread(target=self._follow, args=(plural, version), daemon=True).start()
        return self

    def stop(self):
        self._stopped.set()
        for hang_up in list(self._hang_ups.values()):
            hang_up()

    def _list(self, plural):
        page = self._api.request("GET", path_of(plural))
        listed = {item["metadata"]["uid"]: item for item in page["items"]}
        # Additions first, so that a replacement counts before the pod that it replaced leaves.
        for uid in [*listed, *(self._objects[plural].keys() - listed.keys())]:
            self._store(plural, uid, listed.get(uid))
        return page["metadata"]["resourceVersion"]

    def _follow(self, plural, version):
        def on_open(hang_up):
            self._hang_ups[plural] = hang_up
            if self._stopped.is_set():
                hang_up()

        while not self._stopped.is_set():
            with tolerating_faults():
                for event in self._api.watch(plural, version or self._list(plural), on_open):
                    if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                        break
                    after = None if event["type"] == "DELETED" else event["object"]
                    self._store(plural, event["object"]["metadata"]["uid"], after)
            version = None
            self._stopped.wait(0.3)

    def _store(self, plural, uid, after):
        objects = self._objects[plural]
        before = objects.get(uid)
        if after is None:
            objects.pop(uid, None)
        else:
            objects[uid] = after
        for listener in self.listeners:
            listener(plural, before, after)


@contextmanager
def tolerating_faults():
    """Lost races and a restarting API server are normal; the next pass tries again."""
    try:
        yield
    except ApiError as error:
        if error.status in (400, 422):
            logger.warning("The API server rejected a request of the rig: %s", error)
    except (*TRANSPORT_ERRORS, ValueError):
        pass


class Controller:
    """Calls `reconcile` soon after each change, and a few times a second for its timers."""

    def __init__(self, api, mirror):
        self.api, self.mirror = api, mirror
        #: Between two passes. Each looks at every object, so a large cluster needs more.
        self.rest_seconds = 0.03
        self._changed, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        mirror.listeners.append(lambda *_: self._changed.set())

    def reconcile(self):
        raise NotImplementedError

    def start(self):
        self._thread.start()
        return self

    def stop(self):
        self._stopped.set()
        self._changed.set()
        self._thread.join()

    def _run(self):
        while not self._stopped.wait(self.rest_seconds):
            self._changed.wait(0.25)
            self._changed.clear()
            with tolerating_faults():
                self.reconcile()
