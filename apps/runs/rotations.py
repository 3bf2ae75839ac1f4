"""How far each pool is with replacing its drifted and expiring nodes."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.utils import timezone

from apps.clusters.models import Cluster
from apps.clusters.services import load_machines
from apps.policies.services import policies_of
from apps.runs.assessment_store import load_plan_summary
from apps.runs.plan_inputs import rotated_at
from karpweb.core.eligibility import codes
from karpweb.core.eligibility.rotation import is_past_deadline, outgoing_nodes
from karpweb.core.eligibility.timetable import Slot, Timetable
from karpweb.core.model.caching import cached_property
from karpweb.core.model.objects import NodeClaim
from karpweb.core.model.plan import KeptNode, Reason
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import counted
from karpweb.core.planner.outcomes import BlockerCode
from karpweb.core.policy import DAY, Drift, Mode, Policy, budgets
from karpweb.core.policy.durations import format_time
from karpweb.core.policy.spans import Span

# How far ahead rotations are looked at, so that a warning comes while windows can still be added.
LOOKAHEAD_SECONDS = 14 * DAY
# Without a deadline, drifted nodes that wait longer than this for a window get a warning.
LONG_WAIT_SECONDS = 7 * DAY
# These only leave a node to a later run.
_LATER_RUN = (BlockerCode.NOT_EVALUATED, BlockerCode.ROOM_NEEDED)
# These keep Karpenter from a node too, or keep our hold on it.
_BLOCKING_KARPENTER = (
    codes.PDB,
    codes.MULTIPLE_PDBS,
    codes.DO_NOT_DISRUPT,
    codes.KEEP,
    codes.BAD_ANNOTATION,
    *codes.TEAM_RULES,
)


@dataclass
class RotationStatus:
    nodepool: str
    policy: Policy
    now: float
    # By node name, under `drift: managed`.
    drifted: dict[str, NodeClaim]
    # Those that are outgoing now and within LOOKAHEAD_SECONDS. None is blocked.
    slots: list[Slot]
    # Nodes that would stay even in an open window, with the time since which each has waited.
    blocked: list[tuple[KeptNode, float | None]]
    # The nodes within `rotateBefore` of their expiry.
    expiring: dict[str, float]
    timetable: Timetable
    # A bad image has stopped it.
    is_halted: bool

    @property
    def nodes_left(self) -> int:
        return len(self.drifted) + len(self.expiring)

    @property
    def causes(self) -> list[str]:
        return sorted({claim.drift_reason or "cause unknown" for claim in self.drifted.values()})

    @property
    def drifted_since(self) -> float | None:
        return min(filter(None, (it.drifted_at for it in self.drifted.values())), default=None)

    @property
    def since(self) -> float | None:
        return min(filter(None, (self.drifted_since, *self.expiring.values())), default=None)

    @property
    def blocked_since(self) -> float | None:
        return min((since for _, since in self.blocked if since), default=None)

    @property
    def past_deadline(self) -> list[str]:
        claims = self.drifted.items()
        return [name for name, claim in claims if is_past_deadline(claim, self.policy, self.now)]

    @cached_property
    def last_window(self) -> Span | None:
        """The part of a window in which the last of the nodes that are left should go."""
        own = [it for it in self.slots if it.node.name in {*self.drifted, *self.expiring}]
        windows = [slot.window for slot in own if slot.window and slot.fits]
        if not own or len(windows) < len(own) or self.policy.interval_seconds is None:
            return None
        start, end = max(windows)
        count = sum(window.end > start for window in windows)
        return Span(start, min(end, start + self.timetable.seconds_for(count)))

    @cached_property
    def warnings(self) -> list[str]:
        return [*self._expiry_warnings(), *self._drift_warnings()]

    def _expiry_warnings(self) -> Iterator[str]:
        late = [it for it in self.slots if it.node.reason == Reason.EXPIRING and not it.fits]
        for slots, cause in (
            ([it for it in late if not it.window], "No window is open within rotateBefore of"),
            ([it for it in late if it.window], "The windows are probably too short to forestall"),
        ):
            if slots:
                first = format_time(int(min(it.node.claim.expires_at or 0 for it in slots)))
                yield (
                    f"{cause} the expiry of {counted(len(slots), 'node')}, the first at {first}. "
                    "Add a window, or raise rotateBefore."
                )

    def _drift_warnings(self) -> Iterator[str]:
        deadline = self.policy.drift_deadline_seconds

        def is_late(slot: Slot) -> bool:
            limit = (slot.node.since or self.now) + (deadline or LONG_WAIT_SECONDS)
            return slot.window is None or slot.window.start > max(limit, self.now)

        if late := sum(is_late(it) for it in self.slots if it.node.reason == Reason.DRIFTED):
            when = "before driftDeadline" if deadline else "within a week of the drift"
            yield f"The windows leave no time to replace {counted(late, 'drifted node')} {when}."


def rotation_statuses(cluster: Cluster, nodepool: str = "") -> list[RotationStatus]:
    """One for each pool, or only this one, whose policy has drift or expiry in hand."""
    policies = {
        name: policy
        for name, policy in sorted(policies_of(cluster).items())
        if policy.rotates and policy.mode != Mode.OBSERVE and nodepool in ("", name)
    }
    if not policies or (machines := load_machines(cluster)) is None:
        return []
    summary = load_plan_summary(cluster)[0]
    kept = {name: it.lasting for name, it in summary.nodes.items() if it.lasting} if summary else {}
    return [_status(cluster, name, policy, machines, kept) for name, policy in policies.items()]


def _status(
    cluster: Cluster, nodepool: str, policy: Policy, machines: Snapshot, kept: dict[str, KeptNode]
) -> RotationStatus:
    now = timezone.now().timestamp()
    staying = (it for it in machines.nodes_in(nodepool) if not budgets.is_leaving(it, machines))
    drifted = {
        node.name: claim
        for node in staying
        if (claim := machines.claim_of(node)) and claim.is_drifted and policy.drift == Drift.MANAGED
    }
    outgoing = outgoing_nodes(nodepool, machines, policy, now, now + LOOKAHEAD_SECONDS)
    starts = {it.name: it.since or 0.0 for it in outgoing if it.reason == Reason.EXPIRING}
    expiring = {name: since for name, since in starts.items() if since <= now}
    waiting = {name: claim.drifted_at for name, claim in drifted.items()} | expiring
    blocked = {name: since for name, since in waiting.items() if _is_blocked(kept.get(name))}
    timetable = Timetable(
        nodepool, machines, policy, now, rotated_at(cluster, nodepool, policy, now)
    )
    return RotationStatus(
        nodepool=nodepool,
        policy=policy,
        now=now,
        drifted=drifted,
        slots=timetable.slots([node for node in outgoing if node.name not in blocked]),
        blocked=[(kept[name], since) for name, since in sorted(blocked.items())],
        expiring=expiring,
        timetable=timetable,
        is_halted=any(it.breaker.is_halted for it in cluster.pool_states.filter(nodepool=nodepool)),
    )


def _is_blocked(lasting: KeptNode | None) -> bool:
    if lasting is None:
        return False
    if lasting.due:
        return any(each.code not in _LATER_RUN for each in lasting.blockers)
    return any(each.code in _BLOCKING_KARPENTER for each in lasting.blockers)
