"""What the timers hand to other processes, and to themselves after a restart."""

from msgspec import Struct

from karpweb.core.eligibility.inputs import Activity


class TimerHistory(Struct, kw_only=True, omit_defaults=True):
    """The timers' saved state.

    Stored with these field names: add fields with defaults and rename none.
    """

    observed_at: float
    activity: Activity
    # By pool: when its nodes recently left.
    removals: dict[str, list[float]] = {}
