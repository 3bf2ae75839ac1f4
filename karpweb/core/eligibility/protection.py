"""Telling a user's protection of a node from our own hold on it."""

from karpweb.core.model import keys
from karpweb.core.model.objects import Machine, NodePool

# Beside a hold: the other value of do-not-disrupt that it replaced, to be put back.
HELD_OVER = "karpweb.io/held-over"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def is_true(value: str | None) -> bool:
    """Whether the value is "true" in any case. Whoever wrote `True` wanted the protection."""
    return value is not None and value.strip().lower() == "true"


def stops_karpenter(machine: Machine) -> bool:
    return machine.annotations.get(keys.DO_NOT_DISRUPT) == "true"


def template_protects(pool: NodePool | None) -> bool:
    return pool is not None and pool.template_annotations.get(keys.DO_NOT_DISRUPT) == "true"


def is_kept(machine: Machine) -> bool:
    return is_true(machine.annotations.get(keys.KEEP)) or is_true(machine.labels.get(keys.KEEP))


def user_protects(machine: Machine, pool: NodePool | None) -> bool:
    annotations = machine.annotations
    if keys.HELD in annotations and stops_karpenter(machine) and not template_protects(pool):
        return is_true(annotations.get(HELD_OVER))
    return is_true(annotations.get(keys.DO_NOT_DISRUPT))


def is_protected(machine: Machine) -> bool:
    """Whether someone has marked it to stay, in any of the ways that we know."""
    marks = (machine.annotations.get(SCALE_DOWN_DISABLED), machine.labels.get(SCALE_DOWN_DISABLED))
    return is_kept(machine) or user_protects(machine, None) or any(map(is_true, marks))


def hold_patch(machine: Machine) -> dict[str, str | None]:
    """The annotations that hold a node. Empty if Karpenter is already kept off it."""
    if stops_karpenter(machine):
        return {}
    patch: dict[str, str | None] = {keys.DO_NOT_DISRUPT: "true", keys.HELD: "true"}
    if keys.DO_NOT_DISRUPT in machine.annotations:
        patch[HELD_OVER] = machine.annotations[keys.DO_NOT_DISRUPT]
    return patch


def release_patch(machine: Machine, pool: NodePool | None) -> dict[str, str | None]:
    """Takes away what we wrote and nothing else. Empty if the hold is not ours.

    On a kept node do-not-disrupt stays, since its owner may have added one that we cannot see.
    """
    annotations = machine.annotations
    if keys.HELD not in annotations:
        return {}
    patch: dict[str, str | None] = {
        key: None for key in (keys.HELD, HELD_OVER) if key in annotations
    }
    if stops_karpenter(machine) and not (template_protects(pool) or is_kept(machine)):
        patch[keys.DO_NOT_DISRUPT] = annotations.get(HELD_OVER)
    return patch
