"""Required pod affinity, anti-affinity and spread, as Karpenter's scheduler tracks them."""

from collections.abc import Callable, Collection, Iterator
from enum import Enum, auto

from karpweb.core.model import keys
from karpweb.core.model.objects import LabelSelector, Pod, PodTerm
from karpweb.core.model.selectors import selects
from karpweb.core.scheduling.shapes import narrowed
from karpweb.simulation.cluster.kinds import PodKind
from karpweb.simulation.cluster.world import SimNode, SimReplicaSet, World


class Sense(Enum):
    """Whether a rule is an affinity, an anti-affinity or a spread."""

    TOGETHER = auto()
    APART = auto()
    SPREAD = auto()


class Rule:
    """One constraint of one kind of pod."""

    def __init__(
        self, sense: Sense, label: str, counts: Callable[[Pod], bool], max_skew: int = 1
    ) -> None:
        self.sense, self.label, self.max_skew = sense, label, max_skew
        self._counts = counts
        # The groups that it counts, as of that value of `World.groups_made`.
        self.groups: list[SimReplicaSet] = []
        self.groups_made = -1
        self._verdicts: dict[PodKind, bool] = {}

    def counts(self, kind: PodKind) -> bool:
        if (verdict := self._verdicts.get(kind)) is None:
            verdict = self._verdicts[kind] = self._counts(kind.sample)
        return verdict


class DomainCounts:
    """Counts a rule's pods in each topology domain, during one scheduling simulation.

    `domains` are those that a spread must even out. Hosts need none, since a new and empty one
    is always to be had.
    """

    __slots__ = ("_domains", "_most", "pods", "rule")

    def __init__(self, rule: Rule, pods: dict[str, int], domains: Collection[str]) -> None:
        self.rule, self.pods, self._domains = rule, pods, domains
        self._most = self._most_in_one_domain()

    def allows(self, domain: str | None) -> bool:
        if domain is None:
            return self.rule.sense is Sense.APART
        if self.rule.sense is Sense.TOGETHER:
            return bool(self.pods.get(domain)) or not any(self.pods.values())
        return self.pods.get(domain, 0) < self._most

    def add(self, domain: str) -> None:
        self.pods[domain] = self.pods.get(domain, 0) + 1
        self._most = self._most_in_one_domain()

    def _most_in_one_domain(self) -> int:
        if not self._domains:
            return self.rule.max_skew
        return self.rule.max_skew + min([self.pods.get(each, 0) for each in self._domains])


class Rules:
    """Finds the topology rules of each kind of pod, and the pods that they count."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._of_kind: dict[PodKind, list[Rule]] = {}

    def of(self, kind: PodKind) -> list[Rule]:
        if kind not in self._of_kind:
            self._of_kind[kind] = list(self._read(kind.sample))
        return self._of_kind[kind]

    def hosts_of(self, rule: Rule) -> list[SimNode]:
        """The host of each bound pod that the rule counts."""
        world = self._world
        if rule.groups_made != world.groups_made:
            rule.groups_made = world.groups_made
            rule.groups = [each for each in world.groups.values() if rule.counts(each.kind)]
        return [each.host for group in rule.groups for each in group.members if each.host]

    def _read(self, pod: Pod) -> Iterator[Rule]:
        spec = pod.spec
        for sense, terms in ((Sense.TOGETHER, spec.affinity), (Sense.APART, spec.anti_affinity)):
            for term in terms:
                if not term.weight:
                    yield Rule(sense, term.topology_key, self._term_test(pod, term))
        for spread in spec.spreads:
            if spread.required:
                term = PodTerm("", spread.selector, match_label_keys=spread.match_label_keys)
                test = self._term_test(pod, term)
                yield Rule(Sense.SPREAD, spread.topology_key, test, spread.max_skew)
        if ports := {(each.port, each.protocol) for each in spec.host_ports}:
            yield Rule(
                Sense.APART,
                keys.HOSTNAME,
                lambda other: any((p.port, p.protocol) in ports for p in other.spec.host_ports),
            )

    def _term_test(self, pod: Pod, term: PodTerm) -> Callable[[Pod], bool]:
        rules = narrowed(term.selector, pod.labels, term.match_label_keys, term.mismatch_label_keys)
        selector = None if rules is None else LabelSelector(rules)
        namespaces = set(term.namespaces) | {
            each.name
            for each in self._world.live.namespaces.values()
            if selects(term.namespace_selector, each.labels)
        }
        if not term.namespaces and term.namespace_selector is None:
            namespaces = {pod.namespace}
        return lambda other: other.namespace in namespaces and selects(selector, other.labels)
