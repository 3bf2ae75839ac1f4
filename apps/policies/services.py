"""What other apps use of this one. Pauses are in `pauses`, and the calendar in `schedule`."""

from apps.policies.applying import adopt_waiting_policies, apply_file
from apps.policies.circumstances import circumstances_of, lift_timer_holds, lifts_of
from apps.policies.holds import hold_fault
from apps.policies.revisions import (
    changes_between,
    delete_policy,
    policies_of,
    revision_of,
    save_policy,
)

__all__ = [
    "adopt_waiting_policies",
    "apply_file",
    "changes_between",
    "circumstances_of",
    "delete_policy",
    "hold_fault",
    "lift_timer_holds",
    "lifts_of",
    "policies_of",
    "revision_of",
    "save_policy",
]
