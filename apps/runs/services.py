"""What other apps use of this one, beside its models."""

from apps.runs.advice import AdviceReport, load_advice
from apps.runs.assessment import preview
from apps.runs.assessment_store import load_plan_summary, move_lister
from apps.runs.breaker import reset_breaker
from apps.runs.inventory import Inventory, KnownCost, NodeRow, Potential, load_inventory
from apps.runs.plan_inputs import current_plan_inputs, pool_plan_inputs
from apps.runs.plan_summary import BlockerKey, Standing
from apps.runs.requesting import (
    SCHEDULER,
    approve_run,
    cancel_run,
    carry_out,
    may_start_unasked,
    refusal_to_carry_out,
    request_run,
    request_share_repair,
    save_past_run,
)
from apps.runs.rotations import RotationStatus, rotation_statuses
from apps.runs.schedule import ScheduleEntry, schedule_of
