"""Telling a user's protection of a node from our own hold on it."""

from collections.abc import Iterator

from karpweb.core.eligibility import codes
from karpweb.core.model import keys
from karpweb.core.model.objects import Machine, NodePool
from karpweb.core.model.plan import Blocker

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def is_true(value: str | None) -> bool:
    """Whether the value is "true" in any case. Whoever wrote `True` wanted the protection."""
    return value is not None and value.strip().lower() == "true"


def stops_karpenter(machine: Machine) -> bool:
    return machine.annotations.get(keys.DO_NOT_DISRUPT) == "true"


def template_protects(pool: NodePool | None) -> bool:
    return pool is not None and pool.template_annotations.get(keys.DO_NOT_DISRUPT) == "true"


def is_kept(machine: Machine) -> bool:
    return _carries(machine, keys.KEEP)


def user_protects(machine: Machine, pool: NodePool | None) -> bool:
    annotations = machine.annotations
    if keys.HELD in annotations and stops_karpenter(machine) and not template_protects(pool):
        return is_true(annotations.get(keys.HELD_OVER))
    return is_true(annotations.get(keys.DO_NOT_DISRUPT))


def is_protected(machine: Machine) -> bool:
    return any(protections(machine, None))


def protections(machine: Machine, pool: NodePool | None) -> Iterator[Blocker]:
    """Each way in which someone has marked it to stay."""
    marks = [(codes.KEEP, it) for it in (keys.KEEP, SCALE_DOWN_DISABLED) if _carries(machine, it)]
    if user_protects(machine, pool):
        marks.append((codes.DO_NOT_DISRUPT, keys.DO_NOT_DISRUPT))
    for code, key in marks:
        remedy = f"Remove {key} from it."
        yield Blocker(code, f"The node carries {key}.", machine.name, remedy=remedy)


def _carries(machine: Machine, key: str) -> bool:
    return is_true(machine.annotations.get(key)) or is_true(machine.labels.get(key))


def hold_patch(machine: Machine) -> dict[str, str | None]:
    """The annotations that hold a node. Empty if Karpenter is already kept off it."""
    if stops_karpenter(machine):
        return {}
    patch: dict[str, str | None] = {keys.DO_NOT_DISRUPT: "true", keys.HELD: "true"}
    if keys.DO_NOT_DISRUPT in machine.annotations:
        patch[keys.HELD_OVER] = machine.annotations[keys.DO_NOT_DISRUPT]
    return patch


def release_patch(machine: Machine, pool: NodePool | None) -> dict[str, str | None]:
    """Takes away what we wrote and nothing else. Empty if the hold is not ours.

    On a kept node do-not-disrupt stays, since its owner may have added one that we cannot see.
    """
    annotations = machine.annotations
    if keys.HELD not in annotations:
        return {}
    patch: dict[str, str | None] = {
        key: None for key in (keys.HELD, keys.HELD_OVER) if key in annotations
    }
    if stops_karpenter(machine) and not (template_protects(pool) or is_kept(machine)):
        patch[keys.DO_NOT_DISRUPT] = annotations.get(keys.HELD_OVER)
    return patch
