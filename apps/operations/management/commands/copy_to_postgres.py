import sqlite3
from contextlib import closing
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.management.color import no_style
from django.db import DataError, connection, transaction
from django.db.migrations.recorder import MigrationRecorder

from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError
from karpweb.database import explained_failures, prepare_database
from karpweb.environment import DATABASE_FILE, refuse


class Command(KarpwebCommand):
    help = "Copy the embedded database into the empty one at KARPWEB_DATABASE_URL."
    needs_database = False

    def handle(self, *args: Any, **options: Any) -> None:
        path = settings.DATA_DIR / DATABASE_FILE
        if connection.vendor == "sqlite":
            raise refuse("DATABASE_URL", "must name the PostgreSQL database to copy into")
        if not path.is_file():
            raise refuse("DATA_DIR", f"there is no database at {path}")
        prepare_database(migrate=True)
        with explained_failures():
            try:
                with closing(sqlite3.connect(path, timeout=20)) as source, transaction.atomic():
                    # One transaction sees one moment, while karpweb goes on writing.
                    source.execute("BEGIN")
                    _check(source)
                    rows = _copy(source)
            except (sqlite3.Error, DataError) as error:
                raise InputError(f"cannot be copied: {error}", source=str(path)) from None
        self.say(f"Copied {rows} rows from {path}, which is unchanged.")


def _check(source: sqlite3.Connection) -> None:
    applied = set(source.execute("SELECT app, name FROM django_migrations"))
    if applied != set(MigrationRecorder(connection).applied_migrations()):
        cause = "its database is of another release; run `karpweb migrate` on it first"
        raise refuse("DATA_DIR", cause)
    ours = (model for model in apps.get_models() if model.__module__.startswith("apps."))
    if any(model._default_manager.exists() for model in ours):
        raise refuse("DATABASE_URL", "that database already has karpweb's data; use an empty one")


def _copy(source: sqlite3.Connection) -> int:
    """Copies rows as stored. Models would set new times, and one of those names us in the Lease."""
    models, quote, rows = apps.get_models(include_auto_created=True), connection.ops.quote_name, 0
    tables = {
        quote(model._meta.db_table): ", ".join(
            quote(str(f.column)) for f in model._meta.concrete_fields
        )
        for model in models
    }
    with connection.cursor() as cursor, connection.wrap_database_errors:
        # Migrating has filled Django's own tables, perhaps with other ids.
        cursor.execute(f"TRUNCATE {', '.join(tables)}")
        for table, columns in tables.items():
            with cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as target:
                for row in source.execute(f"SELECT {columns} FROM {table}"):
                    target.write_row(row)
                    rows += 1
        for statement in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)
    return rows
