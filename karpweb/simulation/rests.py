"""Spares the planner the full nodes that it has just tried in vain.

They would take most of a replay's time. Leaving them out can only delay a saving.
"""

from karpweb.core.plan import Blocker, Plan
from karpweb.core.planner.outcomes import Cause
from karpweb.core.policy import HOUR
from karpweb.simulation.world import Host, World

REST_SECONDS = HOUR
FULL_SHARE = 0.8

_RESTING = Blocker("resting", "The planner tried it a short while ago.")
_IN_VAIN = frozenset(
    {Cause.NO_ROOM, Cause.NOT_CHEAPER, Cause.MIN_SAVINGS, Cause.PAYBACK, Cause.SCHEDULER}
)


def _is_full(host: Host) -> bool:
    size = host.node.allocatable
    free_share = min(host.cpu / (size.get("cpu") or 1), host.memory / (size.get("memory") or 1))
    return free_share <= 1 - FULL_SHARE


class Rests:
    def __init__(self, world: World) -> None:
        self._world = world
        self._until: dict[Host, float] = {}

    def resting(self) -> dict[str, Blocker]:
        now = self._world.agenda.now
        self._until = {host: until for host, until in self._until.items() if now < until}
        return {host.name: _RESTING for host in self._until if _is_full(host)}

    def note(self, plan: Plan) -> None:
        for node in plan.nodes:
            if node.blockers[0].code in _IN_VAIN:
                self._until[self._world.hosts[node.name]] = self._world.agenda.now + REST_SECONDS
