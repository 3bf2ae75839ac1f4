"""Required pod affinity, anti-affinity and spread, as Karpenter's scheduler tracks them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from enum import Enum, auto
from typing import NamedTuple

from karpweb.core import keys
from karpweb.core.objects import Labels, LabelSelector, Pod, PodTerm, Requirement
from karpweb.core.selectors import selects
from karpweb.simulation.kinds import PodKind
from karpweb.simulation.world import Group, Host, World


class Sense(Enum):
    TOGETHER = auto()
    APART = auto()
    SPREAD = auto()


class Rule:
    """One constraint of one kind of pod."""

    def __init__(
        self, sense: Sense, label: str, counts: Callable[[Pod], bool], max_skew: int = 0
    ) -> None:
        self.sense, self.label, self.max_skew = sense, label, max_skew
        self._counts = counts
        self._verdicts: dict[PodKind, bool] = {}

    def counts(self, kind: PodKind) -> bool:
        if (verdict := self._verdicts.get(kind)) is None:
            verdict = self._verdicts[kind] = self._counts(kind.sample)
        return verdict


class Tally(NamedTuple):
    """A rule's pods in each of its domains, in one trial."""

    rule: Rule
    pods: Counter[str]
    domains: Collection[str]

    def allows(self, domain: str | None) -> bool:
        rule, pods = self.rule, self.pods
        if domain is None:
            return rule.sense is Sense.APART
        if rule.sense is Sense.APART:
            return not pods.get(domain)
        if rule.sense is Sense.TOGETHER:
            return bool(pods.get(domain)) or not pods
        # A new node is always to be had, so the emptiest host holds none.
        fewest = min([pods.get(each, 0) for each in self.domains], default=0)
        return pods.get(domain, 0) + 1 - fewest <= rule.max_skew


class Rules:
    def __init__(self, world: World) -> None:
        self._world = world
        self._of_kind: dict[PodKind, list[Rule]] = {}

    def of(self, kind: PodKind) -> list[Rule]:
        if kind not in self._of_kind:
            self._of_kind[kind] = list(self._read(kind.sample))
        return self._of_kind[kind]

    def hosts_of(self, rule: Rule) -> list[Host]:
        """The host of each bound pod that the rule counts."""
        return [
            member.host
            for group in self._world.groups.values()
            if group.members and self._covers(rule, group)
            for member in group.members
            if member.host is not None
        ]

    @staticmethod
    def _covers(rule: Rule, group: Group) -> bool:
        return rule.counts(next(iter(group.members)).kind)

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
        selector = _narrowed(term, pod.labels)
        namespaces = set(term.namespaces) | {
            each.name
            for each in self._world.live.namespaces.values()
            if selects(term.namespace_selector, each.labels)
        }
        if not term.namespaces and term.namespace_selector is None:
            namespaces = {pod.namespace}
        return lambda other: other.namespace in namespaces and selects(selector, other.labels)


def _narrowed(term: PodTerm, labels: Labels) -> LabelSelector | None:
    if term.selector is None:
        return None
    own = [
        Requirement(key, operator, (labels[key],))
        for operator, names in (("In", term.match_label_keys), ("NotIn", term.mismatch_label_keys))
        for key in names
        if key in labels
    ]
    return LabelSelector((*term.selector.requirements, *own))
