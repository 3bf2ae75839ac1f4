"""The reasons for which a run disrupts pods, in Karpenter's sense of a method."""

from karpweb.core.disruption.methods.base import Method
from karpweb.core.disruption.methods.consolidation import Consolidation
from karpweb.core.disruption.methods.launch_ahead import LaunchAhead
from karpweb.core.disruption.methods.rotation import Rotation
from karpweb.core.disruption.methods.spot_rebalance import SpotRebalance
from karpweb.core.disruption.state import Cause, RunState
from karpweb.core.disruption.view import ClusterView

METHODS: dict[Cause, type[Method]] = {
    Cause.SCHEDULE: Consolidation,
    Cause.TRIGGER: Consolidation,
    Cause.SPOT_SHARE: SpotRebalance,
    Cause.FORECAST: LaunchAhead,
}


def method_of(run: RunState, view: ClusterView) -> Method:
    is_rotating = run.steps and run.step.planned.is_rotation
    return (Rotation if is_rotating else METHODS[run.cause])(run, view)
