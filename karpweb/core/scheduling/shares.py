"""A workload's split between spot and on-demand: what it asks for, and what it has.

The share is kept for each ReplicaSet and StatefulSet. Number its replicas from 0: each of these
slots is either on-demand or spot, so that the first N of them are the right split of N.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import (
    Labels,
    Node,
    NodeTerm,
    Pod,
    PodSpec,
    Requirement,
    Value,
    Workload,
)
from karpweb.core.model.plan import Blocker
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy.durations import parse_duration
from karpweb.core.pricing.catalog import capacity_type_of

# What the webhook puts on pods. STEERED is `spot`, `on-demand` or FALLBACK.
STEERED = "karpweb.io/steered-to"
FALLBACK = "on-demand-fallback"
SLOT = "karpweb.io/slot"

OWNER_KINDS = ("ReplicaSet", "StatefulSet")
CAPACITY_TYPES_OF = {keys.SPOT: (keys.SPOT,), keys.ON_DEMAND: (keys.ON_DEMAND, keys.RESERVED)}
CAPACITY_KEYS = (keys.CAPACITY_TYPE, "eks.amazonaws.com/capacityType")
MAX_REPLICAS = 1_000_000

_WHOLE_NUMBER = re.compile(r"[0-9]{1,7}")


class Share(Value, frozen=True):
    spot_percentage: int
    on_demand_base: int = 0

    def on_demand_of(self, replicas: int) -> int:
        """As in an Auto Scaling group, fractions round toward on-demand."""
        above_base = max(0, replicas - self.on_demand_base)
        return replicas - above_base * self.spot_percentage // 100

    def side_of_slot(self, slot: int) -> str:
        is_on_demand = self.on_demand_of(slot + 1) > self.on_demand_of(slot)
        return keys.ON_DEMAND if is_on_demand else keys.SPOT

    def slot_for(self, side: str, index: int) -> int:
        """The slot of a side's pod number `index`. Past the side's last slot, a very late one."""
        percentage, base = self.spot_percentage, self.on_demand_base
        if side == keys.SPOT:
            return base - (-(index + 1) * 100 // percentage) - 1 if percentage else _late(index)
        if index < base:
            return index
        return (
            base + (index - base) * 100 // (100 - percentage) if percentage < 100 else _late(index)
        )


def _late(index: int) -> int:
    return 100_000 + index


def share_of(annotations: Labels, labels: Labels) -> Share | None:
    """None for a pod that asks for no share. InputError for a bad value."""
    percentage = annotations.get(keys.SPOT_PERCENTAGE, labels.get(keys.SPOT_PERCENTAGE))
    base = annotations.get(keys.ON_DEMAND_BASE, labels.get(keys.ON_DEMAND_BASE))
    if percentage is None and base is None:
        return None
    fallback_seconds(annotations, None)
    return Share(
        0 if percentage is None else _number(percentage, keys.SPOT_PERCENTAGE, 100),
        0 if base is None else _number(base, keys.ON_DEMAND_BASE, MAX_REPLICAS),
    )


def fallback_seconds(annotations: Labels, default: float | None) -> float | None:
    """How long a spot pod may be Pending. None is for ever."""
    text = annotations.get(keys.SPOT_FALLBACK_AFTER)
    if text is None:
        return default
    is_never = text.strip().lower() == "never"
    return None if is_never else parse_duration(text, keys.SPOT_FALLBACK_AFTER)


def _number(text: str, field: str, most: int) -> int:
    if not _WHOLE_NUMBER.fullmatch(text.strip()) or int(text) > most:
        raise InputError(f"{text[:20]!r} is not a whole number from 0 to {most}", field=field)
    return int(text)


def has_capacity_rule(spec: PodSpec) -> bool:
    """Whether the pod itself says anything about capacity types."""
    terms = (*(spec.node_terms or ()), *spec.preferred_node_terms)
    named = {
        *(key for key, _ in spec.node_selector),
        *(requirement.key for term in terms for requirement in term.labels),
        *(rule.topology_key for rule in spec.spreads),
        *(rule.topology_key for rule in (*spec.affinity, *spec.anti_affinity)),
    }
    return not named.isdisjoint(CAPACITY_KEYS)


def governing_share(pod: Pod) -> Share | None:
    """The share that a live pod counts toward, if any."""
    if pod.owner is None or pod.owner.kind not in OWNER_KINDS or not pod.needs_moving:
        return None
    try:
        share = share_of(pod.annotations, pod.labels)
    except InputError:
        return None
    if share and STEERED not in pod.annotations and has_capacity_rule(pod.spec):
        return None
    return share


def side_of(pod: Pod, nodes: Mapping[str, Node]) -> str | None:
    """`spot` or `on-demand`, which includes reserved. None while nothing decides it."""
    if steered := pod.annotations.get(STEERED):
        return keys.SPOT if steered == keys.SPOT else keys.ON_DEMAND
    node = nodes.get(pod.node_name)
    if node is None:
        return None
    return keys.SPOT if capacity_type_of(node) == keys.SPOT else keys.ON_DEMAND


def is_fallback(pod: Pod) -> bool:
    return pod.annotations.get(STEERED) == FALLBACK


def slot_of(pod: Pod) -> int | None:
    text = pod.annotations.get(SLOT, "")
    return int(text) if _WHOLE_NUMBER.fullmatch(text) else None


def ordinal_slot(pod_name: str, owner: Workload | None) -> int | None:
    """A StatefulSet scales in from its last ordinal, so there the ordinal is the slot."""
    ordinal = pod_name.rpartition("-")[2]
    if not _WHOLE_NUMBER.fullmatch(ordinal):
        return None
    return max(0, int(ordinal) - (owner.first_ordinal if owner else 0))


def owner_key(pod: Pod) -> str:
    assert pod.owner is not None
    return f"{pod.namespace}/{pod.owner.kind}/{pod.owner.name}"


def steered_spec(spec: PodSpec, side: str, *, was_steered: bool) -> PodSpec:
    """`spec` as the webhook would admit it for that side."""
    ours = Requirement(keys.CAPACITY_TYPE, "In", CAPACITY_TYPES_OF[side])

    def steered(term: NodeTerm) -> NodeTerm:
        own = (each for each in term.labels if not (was_steered and each.key == ours.key))
        return replace(term, labels=(*own, ours)) if term.labels or term.fields else term

    terms = tuple(map(steered, spec.node_terms)) if spec.node_terms else (NodeTerm((ours,)),)
    return replace(spec, node_terms=terms)


@dataclass
class ShareGroup:
    """The live pods of one ReplicaSet or StatefulSet that has a share."""

    share: Share
    pods: list[Pod]
    owner: Workload | None
    nodes: Mapping[str, Node]

    @property
    def is_ordered(self) -> bool:
        return self.pods[0].in_stateful_set

    @property
    def is_whole(self) -> bool:
        return self.owner is not None and self.owner.replicas == len(self.pods)

    @property
    def is_ranked(self) -> bool:
        """A running webhook gives every pod a slot, even one that it did not admit."""
        return all(SLOT in pod.annotations for pod in self.pods)

    @property
    def replicas(self) -> int:
        return max(len(self.pods), self.owner.replicas if self.owner else 0)

    @cached_property
    def sides(self) -> dict[str | None, list[Pod]]:
        sides: dict[str | None, list[Pod]] = {keys.ON_DEMAND: [], keys.SPOT: [], None: []}
        for pod in self.pods:
            sides[side_of(pod, self.nodes)].append(pod)
        return sides

    def surplus(self, side: str) -> tuple[int, list[Pod]]:
        """How many pods too many the side has, and those whose replacement would leave it."""
        if self.is_ordered:
            wrong = [pod for pod in self.sides[side] if self._ordinal_side(pod) not in (side, None)]
            return len(wrong), wrong
        on_demand = self.share.on_demand_of(self.replicas)
        wanted = on_demand if side == keys.ON_DEMAND else self.replicas - on_demand
        extra = len(self.sides[side]) - wanted
        if extra <= 0:
            return 0, []
        fallbacks = [pod for pod in self.sides[side] if is_fallback(pod)]
        return extra, fallbacks if len(fallbacks) >= extra else self.sides[side]

    def ranks(self) -> dict[str, int]:
        """By pod name, the slots that make any scale-in keep the share. Few pods change theirs."""
        if self.is_ordered:
            slots = {pod.name: ordinal_slot(pod.name, self.owner) for pod in self.pods}
            return {name: slot for name, slot in slots.items() if slot is not None}
        ranks: dict[str, int] = {}
        for side in CAPACITY_TYPES_OF:
            pods = sorted(self.sides[side], key=lambda pod: (pod.created_at, pod.name))
            free = {self.share.slot_for(side, index) for index in range(len(pods))}
            for pod in pods:
                if (slot := slot_of(pod)) is not None and slot in free:
                    ranks[pod.name] = slot
                    free.remove(slot)
            unranked = [pod.name for pod in pods if pod.name not in ranks]
            ranks.update(zip(unranked, sorted(free), strict=True))
        return ranks

    def _ordinal_side(self, pod: Pod) -> str | None:
        slot = ordinal_slot(pod.name, self.owner)
        return None if slot is None else self.share.side_of_slot(slot)


def groups_of(snapshot: Snapshot) -> list[ShareGroup]:
    members: dict[tuple[str, Share], list[Pod]] = defaultdict(list)
    for pod in snapshot.pods_with_spot_share():
        if share := governing_share(pod):
            members[owner_key(pod), share].append(pod)
    groups = (
        ShareGroup(share, pods, snapshot.workloads.get(key), snapshot.nodes)
        for (key, share), pods in members.items()
    )
    return [group for group in groups if not _has_own_rule(group.owner)]


def _has_own_rule(owner: Workload | None) -> bool:
    return owner is not None and owner.template is not None and has_capacity_rule(owner.template)


def drift_blockers(snapshot: Snapshot) -> dict[str, Blocker]:
    """By pod key: pods whose replacement the webhook would send to the other side."""
    return {
        pod.key: Blocker(
            "spot-share",
            f"{snapshot.workload_key(pod)} has more {side} pods than its spot share asks for, so "
            f"the replacement of {pod.key} would not start where a plan puts it.",
            pod.key,
            remedy="Wait for the share to be repaired, which needs a NodePool in drive mode.",
        )
        for group in groups_of(snapshot)
        if any(SLOT in pod.annotations for pod in group.pods)
        for side in CAPACITY_TYPES_OF
        for pod in group.surplus(side)[1]
    }


class ShareStatus(Struct, kw_only=True):
    # `namespace/Kind/name`
    workload: str
    spot_percentage: int
    on_demand_base: int
    replicas: int = 0
    wanted_spot: int = 0
    wanted_on_demand: int = 0
    # Pods on nodes. On-demand includes reserved.
    spot: int = 0
    on_demand: int = 0
    unplaced: int = 0
    # On-demand pods that are there because spot could not be had.
    fallbacks: int = 0
    # How many pods must be replaced for the share to hold.
    drift: int = 0


def survey(snapshot: Snapshot) -> list[ShareStatus]:
    """Every workload that has a share. During a rollout its revisions are summed."""
    found: dict[str, ShareStatus] = {}
    for group in sorted(groups_of(snapshot), key=_newest_first):
        key, share = snapshot.workload_key(group.pods[0]), group.share
        blank = ShareStatus(
            workload=key, spot_percentage=share.spot_percentage, on_demand_base=share.on_demand_base
        )
        _add_group(found.setdefault(key, blank), group)
    return [found[key] for key in sorted(found)]


def _newest_first(group: ShareGroup) -> float:
    return -max(pod.created_at for pod in group.pods)


def _add_group(status: ShareStatus, group: ShareGroup) -> None:
    on_demand = group.share.on_demand_of(len(group.pods))
    placed = {side: sum(bool(pod.node_name) for pod in pods) for side, pods in group.sides.items()}
    status.replicas += len(group.pods)
    status.wanted_on_demand += on_demand
    status.wanted_spot += len(group.pods) - on_demand
    status.spot += placed[keys.SPOT]
    status.on_demand += placed[keys.ON_DEMAND]
    status.unplaced += len(group.pods) - placed[keys.SPOT] - placed[keys.ON_DEMAND]
    status.fallbacks += sum(map(is_fallback, group.pods))
    status.drift += sum(group.surplus(side)[0] for side in CAPACITY_TYPES_OF)
