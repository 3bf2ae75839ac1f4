"""Each workload's replicas and pod starts, by the minute."""

from collections import defaultdict
from collections.abc import Mapping

from apps.insights import packing
from apps.insights.measures import DAY, MINUTE
from apps.insights.models import ReplicaDay
from karpweb.core.model.objects import Workload
from karpweb.core.model.snapshot import Snapshot

_MINUTE, _WANTED, _READY, _FEWEST, _STARTS = range(packing.REPLICA_COLUMNS)
_QUERY_BATCH = 500


def is_followed(workload: Workload) -> bool:
    """Whether a workload has a history of its own: not DaemonSets or owned ReplicaSets."""
    return workload.kind != "DaemonSet" and not (workload.kind == "ReplicaSet" and workload.owner)


class ReplicaRecorder:
    """Records each workload's wanted and ready replicas."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        # By workload key: wanted and ready.
        self.counts: dict[str, tuple[int, int]] = {}
        self._day = int(now // DAY)
        self._unsaved: defaultdict[tuple[str, int], list[list[int]]] = defaultdict(list)
        for workload in snapshot.workloads.values():
            self.change(None, workload, now)

    def advance(self, now: float) -> None:
        """Moves to `now`. Each day starts with every workload's counts, so it can be read alone."""
        while self._day < now // DAY:
            self._day += 1
            for key, counts in self.counts.items():
                self._note(key, self._day * DAY, *counts)

    def change(self, old: Workload | None, new: Workload | None, now: float) -> None:
        subject = new or old
        if subject is None or not is_followed(subject):
            return
        key = subject.key
        before = self.counts.pop(key, None)
        after = (max(new.replicas, 0), max(new.ready_replicas, 0)) if new else (0, 0)
        if new is not None:
            self.counts[key] = after
        if after != before:
            self._note(key, now, *after)

    def count_start(self, key: str, now: float) -> None:
        if key in self.counts:
            self._note(key, now, *self.counts[key], starts=1)

    def unsaved_workloads(self) -> dict[str, int | None]:
        return {key: entries[-1][_WANTED] for (key, _), entries in self._unsaved.items()}

    def save(self, workload_ids: Mapping[str, int]) -> None:
        unsaved = [((workload_ids[key], day), new) for (key, day), new in self._unsaved.items()]
        for offset in range(0, len(unsaved), _QUERY_BATCH):
            _append(dict(unsaved[offset : offset + _QUERY_BATCH]))
        self._unsaved.clear()

    def _note(self, key: str, at: float, wanted: int, ready: int, starts: int = 0) -> None:
        day, second = divmod(int(at), DAY)
        _extend(self._unsaved[key, day], [second // MINUTE, wanted, ready, ready, starts])


def _extend(entries: list[list[int]], entry: list[int]) -> None:
    if entries and entries[-1][_MINUTE] == entry[_MINUTE]:
        earlier = entries.pop()
        entry[_FEWEST] = min(entry[_FEWEST], earlier[_FEWEST])
        entry[_STARTS] += earlier[_STARTS]
    entries.append(entry)


def _append(new: dict[tuple[int, int], list[list[int]]]) -> None:
    found = ReplicaDay.objects.filter(
        workload__in={workload for workload, _ in new}, day__in={day for _, day in new}
    ).values_list("workload", "day", "minutes")
    stored = {(workload, day): minutes for workload, day, minutes in found}
    rows = []
    for (workload, day), entries in new.items():
        earlier = packing.unpack_rows(stored.get((workload, day), b""), packing.REPLICA_COLUMNS)
        joint: list[list[int]] = earlier[-1:].tolist()
        _extend(joint, entries[0])
        minutes = earlier[:-1].tobytes() + packing.pack_rows([*joint, *entries[1:]])
        rows.append(ReplicaDay(workload_id=workload, day=day, minutes=minutes))
    ReplicaDay.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["workload", "day"], update_fields=["minutes"]
    )
