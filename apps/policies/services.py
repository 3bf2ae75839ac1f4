"""What other apps use of this one. Pauses are in `pauses`, and the calendar in `schedule`."""

from apps.policies.applying import adopt_waiting_policies, apply_file
from apps.policies.circumstances import circumstances_of, leases_of, lift_timer_holds, lifts_of
from apps.policies.pauses import active_pauses, begin_write, end_write, hold_fault
from apps.policies.released import ReleasedNodes
from apps.policies.revisions import (
    changes_between,
    delete_policy,
    policies_of,
    revision_of,
    save_policy,
)

__all__ = [
    "ReleasedNodes",
    "active_pauses",
    "adopt_waiting_policies",
    "apply_file",
    "begin_write",
    "changes_between",
    "circumstances_of",
    "delete_policy",
    "end_write",
    "hold_fault",
    "leases_of",
    "lift_timer_holds",
    "lifts_of",
    "policies_of",
    "revision_of",
    "save_policy",
]
