"""Django's SQLite backend, extended to open a database whose disk is full."""

import sqlite3
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any
from weakref import WeakSet

from django.db.backends.sqlite3 import base

# The smallest size of a write-ahead log's index.
INDEX_BYTES = 32 * 1024

_opening = threading.Lock()
_read_only: WeakSet["DatabaseWrapper"] = WeakSet()


class DatabaseWrapper(base.DatabaseWrapper):
    """Opens the database read-only when there is no room for the index of its write-ahead log.

    A process's connections share that index, so none can write until every read-only one has
    closed. These therefore expire at once, and close at the end of their request, task or pass.
    """

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        path = Path(conn_params["database"])
        with _opening:
            _read_only.discard(self)
            if not any(each.connection for each in _read_only) and not _still_lacks_room(path):
                with closing(sqlite3.connect(path)) as trial:
                    if _has_room_for_index(trial):
                        return super().get_new_connection(conn_params)
            address = f"{path.as_uri()}?mode=ro&readonly_shm=1"
            self.connection = super().get_new_connection(conn_params | {"database": address})
            self.close_at = time.monotonic()
            _read_only.add(self)
            return self.connection


def _still_lacks_room(path: Path) -> bool:
    """Asks the disk, since a failed attempt at the index also fails other processes' reads."""
    try:
        if Path(f"{path}-shm").stat().st_size < INDEX_BYTES:
            with tempfile.TemporaryFile(dir=path.parent) as probe:
                probe.write(bytes(INDEX_BYTES))
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def _has_room_for_index(connection: sqlite3.Connection) -> bool:
    try:
        connection.execute("PRAGMA schema_version")
    except sqlite3.OperationalError as error:
        return not error.sqlite_errorname.startswith("SQLITE_IOERR_SHM")
    return True
