"""What identical pods have in common, worked out once."""

from collections.abc import Iterable
from typing import NamedTuple

from karpweb.core.model import keys
from karpweb.core.model.objects import Labels, NodeTerm, Pairs, Pod, Taint, Toleration
from karpweb.core.model.selectors import matches_node_terms, tolerates
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.scheduling.volumes import claims_of


class NodeNeeds(NamedTuple):
    """What a pod asks of a node's labels and taints."""

    selector: Pairs
    # One term of each entry must match: the pod's node affinity, then each volume's.
    terms: tuple[tuple[NodeTerm, ...], ...]
    tolerations: tuple[Toleration, ...]

    def met_by(self, labels: Labels, taints: Iterable[Taint]) -> bool:
        """As Karpenter sees it, to which PreferNoSchedule on an existing node is a hard taint."""
        return self.selects(labels) and all(tolerates(self.tolerations, each) for each in taints)

    def selects(self, labels: Labels) -> bool:
        return all(labels.get(key) == value for key, value in self.selector) and all(
            matches_node_terms(terms, labels, labels.get(keys.HOSTNAME, "")) for terms in self.terms
        )


class PodKind:
    """The requests and scheduling constraints that identical pods share."""

    __slots__ = (
        "cpu", "disruption_cost", "extras", "has_topology", "memory", "needs", "needs_id", "order",
        "sample",
    )  # fmt: skip

    def __init__(self, pod: Pod, needs: NodeNeeds, needs_id: int, serial: int) -> None:
        spec, requests = pod.spec, dict(pod.spec.requests)
        self.sample = pod
        self.cpu, self.memory = requests.pop("cpu", 0), requests.pop("memory", 0)
        self.extras = tuple((name, amount) for name, amount in requests.items() if amount)
        self.needs, self.needs_id = needs, needs_id
        self.has_topology = bool(
            spec.host_ports
            or any(spread.required for spread in spec.spreads)
            or any(not term.weight for term in (*spec.affinity, *spec.anti_affinity))
        )
        # Largest first, as both Karpenter and our executor take pods.
        self.order = (-self.cpu, -self.memory, serial)
        cost = 1 + deletion_cost(pod) / 2**27 + spec.priority / 2**25
        self.disruption_cost = min(10.0, max(0.0, cost))


def deletion_cost(pod: Pod) -> int:
    try:
        return int(pod.annotations.get(keys.DELETION_COST, 0))
    except ValueError:
        return 0


class Kinds:
    """A cache that gives identical pods the same PodKind."""

    def __init__(self, live: Snapshot) -> None:
        self._live = live
        self._kinds: dict[object, PodKind] = {}
        self._needs_ids: dict[NodeNeeds, int] = {}

    def of(self, pod: Pod) -> PodKind:
        identity = (
            pod.spec, pod.namespace, tuple(pod.labels.items()), pod.volume_claims,
            keys.without_steering_cost(pod.annotations).get(keys.DELETION_COST),
        )  # fmt: skip
        if (kind := self._kinds.get(identity)) is None:
            needs = self._needs_of(pod)
            needs_id = self._needs_ids.setdefault(needs, len(self._needs_ids))
            kind = self._kinds[identity] = PodKind(pod, needs, needs_id, len(self._kinds))
        return kind

    def _needs_of(self, pod: Pod) -> NodeNeeds:
        volumes = (volume for _, _, volume in claims_of(pod, self._live) if volume)
        terms = [pod.spec.node_terms, *(volume.node_terms for volume in volumes)]
        required = tuple(each for each in terms if each is not None)
        return NodeNeeds(pod.spec.node_selector, required, pod.spec.tolerations)
