"""Bringing the database to this release's schema, one process at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor

from karpweb.core.errors import KarpwebError
from karpweb.datadir import create_private_file, file_lock

MIGRATION_LOCK_ID = 0x6B617270  # "karp"


def prepare_database(*, migrate: bool = False) -> None:
    """SQLite is migrated unasked. PostgreSQL is shared, so its upgrade must be asked for."""
    if not settings.PREPARE_DATABASE:
        return
    with explained_failures():
        if connection.vendor == "sqlite":
            # The first connection switches the file to WAL, which does not wait for other users.
            with migration_lock():
                connection.ensure_connection()
        if not has_pending_migrations():
            return
        if not migrate and connection.vendor != "sqlite":
            raise KarpwebError(
                "the database's schema is behind this release: run `karpweb migrate`"
            )
        call_command("migrate", verbosity=0, interactive=False, skip_checks=True)


def has_pending_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


@contextmanager
def explained_failures() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        cause = str(error).strip().partition("\n")[0]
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
