"""Migrates the database, one process at a time, and explains why it cannot be used."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, Error, connection
from django.db.migrations.executor import MigrationExecutor

from karpweb.core.model.errors import KarpwebError
from karpweb.datadir import create_private_file, file_lock

MIGRATION_LOCK_ID = 0x6B617270  # "karp"
MIN_FREE_BYTES = 2**20
DISK_FULL = "The database's disk is full, so nothing can be saved. Free some space on it."
DISK_UNWRITABLE = "The database cannot be written. Check whether its disk is full or read-only."
NO_ANSWER = "The database did not answer."
# By SQLite's primary result code, or PostgreSQL's SQLSTATE.
_DISK_FAILURES = {
    sqlite3.SQLITE_FULL: DISK_FULL,
    sqlite3.SQLITE_IOERR: DISK_UNWRITABLE,
    sqlite3.SQLITE_READONLY: DISK_UNWRITABLE,
    "53100": DISK_FULL,
    "25006": DISK_UNWRITABLE,
}


def prepare_database(*, migrate: bool = False) -> None:
    """SQLite is migrated unasked. PostgreSQL is shared, so its upgrade must be asked for."""
    if not settings.PREPARE_DATABASE:
        return
    with explained_failures():
        if connection.vendor == "sqlite":
            # The first connection switches the file to WAL, which does not wait for other users.
            with migration_lock():
                connection.ensure_connection()
        executor = MigrationExecutor(connection)
        if not executor.migration_plan(executor.loader.graph.leaf_nodes()):
            return
        if not migrate and connection.vendor != "sqlite":
            raise KarpwebError(
                "the database's schema is behind this release: run `karpweb migrate`"
            )
        call_command("migrate", verbosity=0, interactive=False, skip_checks=True)


def describe_failure(error: BaseException) -> str:
    """A sentence for users about a database error. It names no host or path."""
    if _is_disk_full():
        return DISK_FULL
    code = getattr(error.__cause__, "sqlstate", None) or _sqlite_code(error)
    return _DISK_FAILURES.get(code, NO_ANSWER)


def write_failure() -> str:
    """Try a write that changes nothing, and say why it fails. Empty if it works."""
    # A small write may still fit into SQLite's log when the disk has no room for a snapshot.
    if _is_disk_full():
        return DISK_FULL
    try:
        with connection.cursor() as cursor:
            if connection.vendor != "sqlite":
                cursor.execute("SELECT txid_current()")
                return ""
            waits_ms = cursor.execute("PRAGMA busy_timeout").fetchone()[0]
            cursor.execute("PRAGMA busy_timeout = 100")
            try:
                cursor.execute("PRAGMA user_version = 0")
            finally:
                cursor.execute(f"PRAGMA busy_timeout = {waits_ms}")
    except Error as error:
        # Busy means that someone else is writing.
        return "" if _sqlite_code(error) == sqlite3.SQLITE_BUSY else describe_failure(error)
    return ""


def _sqlite_code(error: BaseException) -> int:
    return getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF


def _is_disk_full() -> bool:
    if connection.vendor != "sqlite":
        return False
    try:
        return shutil.disk_usage(connection.settings_dict["NAME"]).free < MIN_FREE_BYTES
    except OSError:
        return False


@contextmanager
def explained_failures() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        cause = str(error).strip().partition("\n")[0]
        if (meaning := describe_failure(error)) != NO_ANSWER:
            cause += f". {meaning}"
        name = connection.settings_dict["NAME"]
        raise KarpwebError(f"cannot use the database {name}: {cause}") from error


@contextmanager
def migration_lock() -> Iterator[None]:
    if connection.vendor == "sqlite":
        path = Path(connection.settings_dict["NAME"])
        create_private_file(path)
        with file_lock(path.with_suffix(".lock")):
            yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [MIGRATION_LOCK_ID])
    try:
        yield
    finally:
        # Ending the session frees the lock even when the migration broke the connection.
        connection.close()
