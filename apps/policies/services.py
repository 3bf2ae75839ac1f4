"""What other apps use of this one, beside its models."""

from apps.policies.applying import adopt_waiting_policies, apply_file
from apps.policies.pauses import (
    CANNOT_STOP,
    active_pauses,
    begin_write,
    create_pause,
    end_pause,
    end_write,
    hold_fault,
    right_to_change,
    steering_status,
)
from apps.policies.plan_inputs import DEMAND, LIFT_TIME, lift_timer_holds, pauses_at, plan_inputs_of
from apps.policies.previews import WindowPreview, preview_windows, rotation_warnings
from apps.policies.released import ReleasedNodes
from apps.policies.revisions import (
    FieldChange,
    changes_between,
    current_revisions,
    policies_of,
    policy_in_force,
    require_right_to_save,
    revision_of,
    revisions_serving,
    save_policy,
    stored_policies,
)
