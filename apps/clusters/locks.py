"""Database transactions and locks that a frozen process cannot keep."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, transaction

from apps.clusters.models import Cluster, EvictionLock

IDLE_TRANSACTION_SECONDS = 10


@contextmanager
def bounded_transaction() -> Iterator[None]:
    """A transaction whose locks PostgreSQL frees if this process freezes inside it."""
    with transaction.atomic():
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute(
                    "SELECT set_config('idle_in_transaction_session_timeout', %s, true)",
                    [f"{IDLE_TRANSACTION_SECONDS}s"],
                )
        yield


@contextmanager
def eviction_lock(cluster: Cluster) -> Iterator[None]:
    """Take the lock that orders pauses and evictions.

    A pause is created under it, and a run checks for pauses and announces each write under it.
    On SQLite every transaction takes the one write lock, which does the same.
    """
    with bounded_transaction():
        EvictionLock.objects.select_for_update().get_or_create(cluster=cluster)
        yield
