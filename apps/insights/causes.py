"""Why a pod or a node went."""

from django.db import models

from karpweb.core.model.plan import ROTATION_REASONS


class Cause(models.TextChoices):
    KARPWEB = "karpweb", "karpweb"
    ROTATION = "rotation", "karpweb rotation"
    CONSOLIDATION = "consolidation", "Karpenter consolidation"
    DRIFT = "drift", "Drift"
    EXPIRY = "expiry", "Expiry"
    INTERRUPTION = "interruption", "Spot interruption"
    UNKNOWN = "unknown", "Unknown"
    ROLLOUT = "rollout", "Rollout"
    SCALING = "scaling", "Scaling"


# A workload chose these itself, so they are no evictions.
OWN_DOING = (Cause.ROLLOUT, Cause.SCALING)
EVICTION_CAUSES = tuple(cause for cause in Cause if cause not in OWN_DOING)
# The palette's blue for scaling is too close to ours to be stacked on it.
COLORS = {cause.value: cause.value for cause in Cause} | {Cause.SCALING.value: "7"}
# The node went because it seemed not to be needed.
CONSOLIDATIONS = (Cause.KARPWEB, Cause.CONSOLIDATION)


def cause_of_step(reason: str | None) -> Cause:
    """Of one of our own steps, by the reason in its plan."""
    return Cause.ROTATION if reason in ROTATION_REASONS else Cause.KARPWEB
