"""The Lease in kube-system that says which installation of karpweb manages the cluster."""

import logging
import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from karpweb.core.model.errors import (
    ClusterConflict,
    ClusterError,
    ClusterForbidden,
    ClusterRejected,
)
from karpweb.core.model.gateway import ClusterGateway
from karpweb.kube.client import KubeClient, NotFound
from karpweb.kube.gateway import KubeGateway
from karpweb.kube.resources import path_of

LEASE_NAME, LEASE_NAMESPACE = "karpweb", "kube-system"
LEASE_PATH = path_of("Lease", LEASE_NAME, LEASE_NAMESPACE)
LEASE_SECONDS = 30
RENEW_SECONDS = 5
# After this long without a renewal, another observer of the same installation may take over.
ABANDONED_SECONDS = 12
# How long we wait for an installation that gave up the Lease, in case it is only restarting.
RESTART_SECONDS = 15
FORBIDDEN_RETRY_SECONDS = 15
# Short, since the holds wait for these calls.
CALL_SECONDS = 3.0

logger = logging.getLogger(__name__)


class Holder(NamedTuple):
    """One observer process of one installation."""

    installation: str
    observer: str
    host: str

    def __str__(self) -> str:
        return f"{self.installation}/{self.observer}@{self.host}"

    @classmethod
    def parse(cls, text: str) -> "Holder":
        names, _, host = "".join(filter(str.isprintable, text[:400])).partition("@")
        installation, _, observer = names.partition("/")
        return cls(installation, observer, host or "an unknown host")


class Lease(NamedTuple):
    holder: Holder
    resource_version: str
    # Since it was last written.
    age_seconds: float

    @property
    def is_alive(self) -> bool:
        return bool(self.holder.installation) and self.age_seconds < LEASE_SECONDS


def read_lease(client: KubeClient) -> Lease | None:
    """Read the Lease. Its age is by the API server's clock, since hosts' clocks may disagree."""
    try:
        manifest, now = client.get_with_server_time(LEASE_PATH, CALL_SECONDS)
    except NotFound:
        return None
    metadata = manifest["metadata"]
    # The server stamps these itself, whereas `renewTime` is by the holder's clock.
    writes = [each["time"] for each in metadata.get("managedFields", ()) if "time" in each]
    written_at = datetime.fromisoformat(max(writes, default=metadata["creationTimestamp"]))
    holder = Holder.parse(manifest.get("spec", {}).get("holderIdentity", ""))
    return Lease(holder, metadata["resourceVersion"], now - written_at.timestamp())


def _write_lease(client: KubeClient, holder: Holder, replaced: Lease | None) -> None:
    metadata = {"name": LEASE_NAME, "resourceVersion": replaced and replaced.resource_version}
    spec = {
        "holderIdentity": str(holder),
        "leaseDurationSeconds": LEASE_SECONDS,
        "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
    }
    # PUT also creates. Unlike a POST it names the object, so RBAC can allow this one Lease only.
    body = {"metadata": metadata, "spec": spec}
    client.request("PUT", LEASE_PATH, body=body, timeout_seconds=CALL_SECONDS)


def _delete_lease(client: KubeClient, lease: Lease) -> None:
    body = {"preconditions": {"resourceVersion": lease.resource_version}}
    client.request("DELETE", LEASE_PATH, body=body, timeout_seconds=CALL_SECONDS)


class LeaseElector:
    """Takes, renews and gives up the Lease for one observer, and says who else holds it."""

    def __init__(self, client: KubeClient, us: Holder) -> None:
        self._client, self._us = client, us
        self._may_hold = False
        self._other: Holder | None = None
        # Monotonic times.
        self._other_seen_at = self._contested_at = -math.inf
        self._read_after = self._write_after = -math.inf

    def sync(self, *, wanted: bool, is_leader: bool) -> Holder | None:
        """Hold the Lease if it is `wanted` and free. Returns whoever we must leave the cluster to.

        `is_leader` says that the database confirms us as our installation's leading observer.
        """
        now = time.monotonic()
        if now < self._read_after:
            return None
        is_restarting = now - self._other_seen_at < RESTART_SECONDS
        try:
            lease = read_lease(self._client)
        except ClusterForbidden:
            # A role that is being replaced must not make us forget the other installation.
            if is_restarting:
                return self._other
            self._read_after = now + FORBIDDEN_RETRY_SECONDS
            return None
        if lease is None and is_restarting:
            return self._other
        if lease and lease.is_alive and lease.holder.installation != self._us.installation:
            self._other, self._other_seen_at = lease.holder, now
            return lease.holder
        if not wanted:
            self.release()
        elif lease and lease.is_alive and lease.holder != self._us:
            return self._take_over(lease, is_leader)
        elif lease is None or lease.holder != self._us or lease.age_seconds >= RENEW_SECONDS:
            return self._write(lease)
        return None

    def release(self) -> None:
        """Delete the Lease if we hold it."""
        if self._may_hold:
            self._may_hold = False
            if (lease := read_lease(self._client)) and lease.holder == self._us:
                with suppress(ClusterConflict):
                    _delete_lease(self._client, lease)

    def _take_over(self, lease: Lease, is_leader: bool) -> Holder | None:
        """Take the Lease from another observer of our installation, as after a restart.

        If it takes the Lease back, it leads in a running copy of our database, and we give way.
        """
        is_renewed = lease.age_seconds < ABANDONED_SECONDS
        if not is_leader:
            return lease.holder if is_renewed else None
        now = time.monotonic()
        if is_renewed and now - self._contested_at < LEASE_SECONDS:
            self._contested_at = now
            return lease.holder
        return self._write(lease)

    def _write(self, replaced: Lease | None) -> Holder | None:
        """Take or renew the Lease. Returns the installation that was faster, if one was."""
        if time.monotonic() < self._write_after:
            return None
        try:
            self._may_hold = True
            _write_lease(self._client, self._us, replaced)
            if replaced and replaced.is_alive and replaced.holder != self._us:
                self._contested_at = time.monotonic()
        except ClusterForbidden:
            self._write_after = time.monotonic() + FORBIDDEN_RETRY_SECONDS
        except (ClusterConflict, ClusterRejected):
            lease = read_lease(self._client)
            if lease is None or lease.resource_version == (replaced and replaced.resource_version):
                raise
            if lease.holder.installation != self._us.installation:
                return lease.holder
        return None


def live_holder(gateway: ClusterGateway) -> Holder | None:
    """Who holds an unexpired Lease. None also for a simulated cluster, or if we cannot read it."""
    with suppress(ClusterError):
        lease = read_lease(gateway.client) if isinstance(gateway, KubeGateway) else None
        if lease and lease.is_alive:
            return lease.holder
    return None


def running_installation(gateway: ClusterGateway) -> str:
    """A warning for whoever removes karpweb's marks while an installation runs, or else ""."""
    if (holder := live_holder(gateway)) is None:
        return ""
    return f"karpweb at {holder.host} is still running, and will put back the marks that it wants."


def remove_expired_lease(gateway: ClusterGateway) -> str:
    """Delete the Lease unless it is being renewed, and return `running_installation`.

    A holder that has just died leaves a live Lease, so this waits for a renewal or the expiry.
    """
    if not isinstance(gateway, KubeGateway):
        return ""
    try:
        first = lease = read_lease(gateway.client)
        for _ in range(LEASE_SECONDS + 1):
            if not (first and lease and lease.is_alive):
                break
            if lease.resource_version != first.resource_version:
                break
            time.sleep(1)
            lease = read_lease(gateway.client)
        if lease and not lease.is_alive:
            _delete_lease(gateway.client, lease)
    except ClusterError as error:
        logger.info("The Lease %s/%s was left: %s", LEASE_NAMESPACE, LEASE_NAME, error)
    return running_installation(gateway)
