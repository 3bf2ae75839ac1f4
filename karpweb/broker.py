"""The embedded broker: kombu's SQLAlchemy transport on a SQLite file of its own."""

from pathlib import Path
from queue import Empty
from typing import Any

from django.conf import settings
from kombu.transport import sqlalchemy as transport
from sqlalchemy import URL, Engine, create_engine, event, text

from karpweb.datadir import create_private_file, file_lock


def broker_file() -> Path:
    return Path(settings.DATA_DIR) / "broker.sqlite3"


def discard_messages() -> None:
    """Messages only wake workers, so none is worth keeping across a restart."""
    for suffix in ("", "-wal", "-shm"):
        Path(f"{broker_file()}{suffix}").unlink(missing_ok=True)


def _tune(connection: Any, _record: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=NORMAL")


class Channel(transport.Channel):
    def _engine_from_config(self) -> Engine:
        create_private_file(broker_file())
        address = URL.create("sqlite", database=str(broker_file()))
        engine = create_engine(address, connect_args={"timeout": 20}, max_overflow=-1)
        event.listen(engine, "connect", _tune)
        return engine

    def _new_queue(self, queue: str, **kwargs: Any) -> None:
        # kombu guards the creation of tables and queues against threads, but not processes.
        with file_lock(broker_file().with_suffix(".lock")):
            super()._new_queue(queue, **kwargs)
            self.session.commit()

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        # An idle poll must be cheap and take no write lock.
        waiting = self.session.execute(
            text(
                "SELECT 1 FROM kombu_message JOIN kombu_queue ON queue_id = kombu_queue.id"
                " WHERE name = :queue AND visible LIMIT 1"
            ),
            {"queue": queue},
        ).first()
        self.session.commit()
        if not waiting:
            raise Empty
        message = super()._get(queue)
        # kombu keeps delivered rows for ever.
        self.session.execute(text("DELETE FROM kombu_message WHERE NOT visible"))
        self.session.commit()
        return message


class Transport(transport.Transport):
    Channel = Channel
    # As a transport option this would be passed on to SQLAlchemy.
    polling_interval = 0.1
