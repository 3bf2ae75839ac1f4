import argparse
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from django.db import connection

from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError


class Command(KarpwebCommand):
    help = "Copy the embedded database to a new file. Safe while karpweb runs."
    # A backup taken before an upgrade must not migrate anything.
    needs_database = False

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *args: Any, file: Path, **options: Any) -> None:
        if connection.vendor != "sqlite":
            raise InputError(
                "is set; back PostgreSQL up with pg_dump", field="KARPWEB_DATABASE_URL"
            )
        database = Path(connection.settings_dict["NAME"])
        if not database.is_file():
            raise InputError(f"there is no database at {database}", field="KARPWEB_DATA_DIR")
        try:
            file.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise InputError(error.strerror or "cannot be created", source=str(file)) from None
        try:
            with closing(sqlite3.connect(database, timeout=20)) as source:
                source.execute("VACUUM INTO ?", [str(file.absolute())])
        except sqlite3.Error as error:
            file.unlink()
            raise InputError(f"cannot copy {database}: {error}", source=str(file)) from None
        self.say(f"Copied {database} to {file}.")
