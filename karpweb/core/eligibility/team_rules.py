"""The rules that a team writes on its Namespace, workloads and pods. They can only restrict."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any

import yaml

from karpweb.core.eligibility import codes
from karpweb.core.eligibility.waiting import clears_at
from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import ClusterObject, Node, Pod
from karpweb.core.model.plan import Blocker
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import Window, values
from karpweb.core.policy.durations import format_time
from karpweb.core.policy.window_spec import WINDOWS
from karpweb.core.policy.windows import window_state

MAX_WINDOWS_BYTES = 8192
# Less than for a policy, as a cluster may have thousands of these.
_EFFORT = 20


def team_blockers(pod: Pod, snapshot: Snapshot, now: float) -> Iterator[Blocker]:
    """The caller leaves out daemons, which these rules do not reach."""
    for subject in _rule_makers(pod, snapshot):
        if subject and not subject.annotations.keys().isdisjoint(keys.TEAM_RULES):
            yield from _blockers_of(subject, now)


def is_kept_by_team(node: Node, snapshot: Snapshot, now: float) -> bool:
    """Also if a workload, and so any rule on it, cannot be read."""
    return any(
        snapshot.workload_key(pod).split("/")[1] in snapshot.unreadable
        or any(team_blockers(pod, snapshot, now))
        for pod in snapshot.movable_on(node.name)
    )


def read_rule(key: str, text: str) -> bool | float | tuple[Window, ...]:
    """The value of one of TEAM_RULES. Raises InputError with the key as its field."""
    read: dict[str, Callable[[str], Any]] = {
        keys.KEEP: values.FLAG.read,
        keys.PAUSED_UNTIL: _read_time,
        keys.WINDOWS: _read_windows,
    }
    rule: bool | float | tuple[Window, ...] = values.read_field(key, read[key], text)
    return rule


def described(subject: ClusterObject) -> str:
    """Such as "Deployment shop/web"."""
    kind = getattr(subject, "kind", type(subject).__name__)
    name = f"{subject.namespace}/{subject.name}" if subject.namespace else subject.name
    return f"{kind} {name}"


def _rule_makers(pod: Pod, snapshot: Snapshot) -> Iterator[ClusterObject | None]:
    """Of its owners only the topmost: a ReplicaSet keeps stale copies of its Deployment's."""
    yield snapshot.namespaces.get(pod.namespace)
    yield snapshot.workload_of(pod)
    if pod.owner and pod.owner.kind == "Job":
        # We do not read Jobs, but a CronJob's are named after it and their time.
        name, _, minute = pod.owner.name.rpartition("-")
        yield snapshot.cron_jobs.get(f"{pod.namespace}/{name}") if minute.isdecimal() else None
    yield pod


def _blockers_of(subject: ClusterObject, now: float) -> Iterator[Blocker]:
    who = described(subject)
    name = who.partition(" ")[2]
    for key in (key for key in keys.TEAM_RULES if key in subject.annotations):
        remedy = f"Ask its team to change {key}."
        try:
            rule = read_rule(key, subject.annotations[key])
        except InputError as error:
            message = f"{who} has a bad {error}."
            yield Blocker(codes.BAD_ANNOTATION, message, name, remedy="Correct the annotation.")
            continue
        if rule is True:
            yield Blocker(codes.TEAM_KEEP, f"{who} carries {key}.", name, remedy=remedy)
        elif isinstance(rule, float) and now < rule:
            message = f"{who} is paused by its team until {format_time(rule)}."
            yield Blocker(codes.TEAM_PAUSE, message, name, clears_at(rule), remedy)
        elif isinstance(rule, tuple) and not (state := window_state(rule, now, _EFFORT)).is_open:
            message = f"{who} is closed by its team's windows. {state.reason}"
            yield Blocker(codes.TEAM_WINDOW, message, name, clears_at(state.changes_at), remedy)


def _read_time(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or not 1971 <= moment.year <= 2999:
        example = "such as 2027-01-31T18:00:00Z"
        raise InputError(f"{values.shown(text)} is not a time with an offset, {example}")
    return moment.timestamp()


@lru_cache(maxsize=16_384)
def _read_windows(text: str) -> tuple[Window, ...]:
    if len(data := text.encode(errors="replace")) > MAX_WINDOWS_BYTES:
        raise InputError(f"is longer than the limit of {MAX_WINDOWS_BYTES} bytes")
    try:
        # This loader makes nothing but text, lists and mappings.
        written = yaml.load(data, yaml.CBaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"is not YAML or JSON: {getattr(error, 'problem', 'it cannot be read')}"
        ) from None
    windows: tuple[Window, ...] = WINDOWS.read(written)
    return windows
