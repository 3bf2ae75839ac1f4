"""The simulated API server's storage: objects, resource versions and the log of changes."""

from typing import Any, TypeVar

from msgspec.structs import replace

from karpweb.core.model.objects import ClusterObject
from karpweb.core.model.snapshot import FIELD_OF_TYPE, Change, Snapshot

Stored = TypeVar("Stored", bound=ClusterObject)


class Store:
    def __init__(self, snapshot: Snapshot) -> None:
        self._tables: dict[str, dict[str, Any]] = {
            field: dict(getattr(snapshot, field)) for field in FIELD_OF_TYPE.values()
        }
        # Its tables change under it, so read them and never its indexes.
        self.live: Snapshot = replace(snapshot, **self._tables)
        versions = (each.resource_version for each in snapshot.objects())
        self.version = max((int(each) for each in versions if each.isdecimal()), default=0)
        self._logs: list[list[Change]] = []

    def put(self, subject: Stored, **fields: Any) -> Stored:
        """Stores the object with these fields changed, under a new resource version."""
        self.version += 1
        new = replace(subject, resource_version=str(self.version), **fields)
        table, key = self._tables[FIELD_OF_TYPE[type(new)]], new.key
        for log in self._logs:
            log.append(Change(table.get(key), new))
        table[key] = new
        return new

    def delete(self, subject: ClusterObject) -> None:
        self.version += 1
        if (old := self._tables[FIELD_OF_TYPE[type(subject)]].pop(subject.key, None)) is not None:
            for log in self._logs:
                log.append(Change(old, None))

    def snapshot(self, now: float) -> Snapshot:
        copies = {field: table.copy() for field, table in self._tables.items()}
        return replace(self.live, taken_at=now, **copies)

    def open_log(self) -> list[Change]:
        """Returns a list to which every later change is appended. Its reader empties it."""
        self._logs.append([])
        return self._logs[-1]

    def close_log(self, log: list[Change]) -> None:
        self._logs = [each for each in self._logs if each is not log]
