"""The kube-schedulers that a cluster declares, and how each scores nodes."""

from enum import StrEnum
from functools import lru_cache

from karpweb.core.model import keys
from karpweb.core.model.snapshot import Snapshot

DEFAULT_SCHEDULER = "default-scheduler"


class Scoring(StrEnum):
    LEAST_ALLOCATED = "LeastAllocated"
    MOST_ALLOCATED = "MostAllocated"


def declarations(snapshot: Snapshot) -> dict[str, Scoring | None]:
    """By scheduler name, as the annotation on kube-system has them. None if it cannot be read."""
    namespace = snapshot.namespaces.get("kube-system")
    return _parse(namespace.annotations.get(keys.SCHEDULERS, "") if namespace else "")


@lru_cache(maxsize=64)
def _parse(text: str) -> dict[str, Scoring | None]:
    """Every shape of pod asks for this. The result is shared: do not change it."""
    known = {each.lower(): each for each in Scoring}
    entries = (entry.partition("=") for entry in text.split(",") if entry.strip())
    return {name.strip(): known.get(value.strip().lower()) for name, _, value in entries}


def scoring_of(scheduler_name: str, snapshot: Snapshot) -> Scoring | None:
    """None for a scheduler that is not declared to be kube-scheduler."""
    name = scheduler_name or DEFAULT_SCHEDULER
    usual = Scoring.LEAST_ALLOCATED if name == DEFAULT_SCHEDULER else None
    return declarations(snapshot).get(name) or usual
