"""Sorts pods into shapes, and links each shape to the counters that it feeds and reads."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from karpweb.core.model.objects import LabelSelector, Pod, PodSpec, PodTerm, Requirement, Spread
from karpweb.core.model.selectors import matches_all, selects
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.scheduling.model import (
    NodeInfo,
    NodeRules,
    PodShape,
    Scope,
    SpreadRule,
    TopologyCounter,
)
from karpweb.core.scheduling.schedulers import Scoring, scoring_of
from karpweb.core.scheduling.volumes import claims_of, reach_of

NAMESPACE_NAME = "kubernetes.io/metadata.name"
# A namespace, a label and its value. The namespace is empty for "any", and so are the others.
Posting = tuple[str, str, str]
ANYWHERE: Posting = ("", "", "")


class Match(NamedTuple):
    """A pod selector, with its namespaces and label keys resolved."""

    # None selects nothing.
    requirements: tuple[Requirement, ...] | None
    namespaces: tuple[str, ...]
    namespace_selector: LabelSelector | None = None
    counts_terminating: bool = True

    def postings(self) -> list[Posting]:
        """Every pod that matches is filed under exactly one of these."""
        if self.requirements is None:
            return []
        spaces = self.namespaces if self.namespace_selector is None else ("",)
        for each in self.requirements:
            if each.operator == "In":
                values = dict.fromkeys(each.values)
                return [(space, each.key, value) for space in spaces for value in values]
        return [ANYWHERE]


@dataclass(eq=False, slots=True)
class SelectedPods:
    """The shapes that satisfy all of some matches, now or when they appear."""

    matches: tuple[Match, ...]
    members: list[PodShape] = field(default_factory=list)
    counters: dict[tuple[str, Scope | None], TopologyCounter] = field(default_factory=dict)
    # By topology key and weight: the pods with a term aimed at these. Weight 0 forbids.
    aimed: dict[tuple[str, int], TopologyCounter] = field(default_factory=dict)


class ShapeIndex:
    def __init__(self, snapshot: Snapshot, hosts: dict[str, NodeInfo]) -> None:
        self.scopes: dict[Hashable, Scope] = {}
        self._snapshot = snapshot
        self._hosts = hosts
        self._shapes: dict[Hashable, PodShape] = {}
        self._node_rules: dict[Hashable, NodeRules] = {}
        self._families: dict[Hashable, list[PodShape]] = defaultdict(list)
        self._claim_users: dict[str, TopologyCounter] = {}
        self._selections: dict[tuple[Match, ...], SelectedPods] = {}
        self._shapes_under: dict[Posting, list[PodShape]] = defaultdict(list)
        self._selections_under: dict[Posting, list[SelectedPods]] = defaultdict(list)

    def shape_of(self, pod: Pod) -> PodShape:
        key = (
            pod.namespace, pod.spec, pod.owner, pod.volume_claims, pod.deleted_at is None,
            *pod.labels.items(),
        )  # fmt: skip
        shape = self._shapes.get(key)
        if shape is None:
            shape = self._shapes[key] = self._new_shape(pod)
            self._file(shape)
            self._link_affinities(shape)
            self._link_spreads(shape)
        return shape

    def _new_shape(self, pod: Pod) -> PodShape:
        spec = pod.spec
        requests = {name: amount for name, amount in spec.requests if amount > 0} | {"pods": 1}
        claims = list(claims_of(pod, self._snapshot))
        volumes = [volume for _, _, volume in claims if volume]
        reach = tuple(terms for volume in volumes for terms in reach_of(volume))
        rules_key = (spec.node_selector, spec.node_terms, spec.tolerations, reach)
        shape = PodShape(
            example=pod,
            spec=spec,
            labels=pod.labels,
            node_rules=self._node_rules.setdefault(rules_key, NodeRules(spec, reach)),
            requests=tuple(requests.items()),
            cpu=requests.get("cpu", 0),
            memory=requests.get("memory", 0),
            extras=tuple(r for r in requests.items() if r[0] not in ("cpu", "memory", "pods")),
            scoring=scoring_of(spec.scheduler_name, self._snapshot) or Scoring.LEAST_ALLOCATED,
            attachments=tuple((volume.driver, volume.name) for volume in volumes if volume.driver),
        )
        for key, claim, _ in claims:
            if claim and "ReadWriteOncePod" in claim.access_modes:
                shape.sole_claims.append(self._claim_users.setdefault(key, TopologyCounter("")))
        if pod.owner is not None and pod.deleted_at is None:
            shape.siblings = self._families[pod.namespace, pod.owner]
            shape.siblings.append(shape)
        return shape

    def _file(self, shape: PodShape) -> None:
        postings = [ANYWHERE]
        for space in dict.fromkeys((shape.example.namespace, "")):
            postings += [(space, key, value) for key, value in shape.labels.items()]
        for posting in postings:
            self._shapes_under[posting].append(shape)
            for selection in self._selections_under.get(posting, ()):
                if self._satisfies(shape, selection.matches):
                    selection.members.append(shape)
                    shape.counted_in += selection.counters.values()
                    for (_, weight), counter in selection.aimed.items():
                        _add_affinity(shape, counter, weight)

    def _link_affinities(self, shape: PodShape) -> None:
        spec = shape.spec
        required = [term for term in spec.affinity if not term.weight]
        if required:
            # The scheduler counts only the pods that satisfy every required term at once.
            selection = self._selection(*(_match_of_term(term, shape) for term in required))
            shape.seeks = [self._counter(selection, term.topology_key) for term in required]
        weighted = [(term, term.weight) for term in spec.affinity if term.weight]
        for term, weight in weighted + [(term, -term.weight) for term in spec.anti_affinity]:
            selection = self._selection(_match_of_term(term, shape))
            _add_affinity(shape, self._counter(selection, term.topology_key), weight)
            if (aim := (term.topology_key, weight)) not in selection.aimed:
                selection.aimed[aim] = TopologyCounter(term.topology_key)
                for member in selection.members:
                    _add_affinity(member, selection.aimed[aim], weight)
            shape.counted_in.append(selection.aimed[aim])

    def _link_spreads(self, shape: PodShape) -> None:
        for spread in shape.spec.spreads:
            selector = narrowed(spread.selector, shape.labels, spread.match_label_keys)
            # To the scheduler an empty selector counts no pods here.
            match = Match(selector or None, (shape.example.namespace,), counts_terminating=False)
            scope = self._scope(spread, shape.spec)
            counter = self._counter(self._selection(match), spread.topology_key, scope)
            own = selector is not None and matches_all(selector, shape.labels)
            rules = shape.spreads if spread.required else shape.soft_spreads
            rules.append(SpreadRule(spread, counter, int(own)))

    def _scope(self, spread: Spread, spec: PodSpec) -> Scope:
        keys = frozenset(s.topology_key for s in spec.spreads if s.required == spread.required)
        honored = PodSpec(
            node_selector=spec.node_selector if spread.honor_node_affinity else (),
            node_terms=spec.node_terms if spread.honor_node_affinity else None,
            tolerations=spec.tolerations if spread.honor_node_taints else (),
        )
        key = (spread.topology_key, keys, honored, spread.honor_node_taints)
        if key not in self.scopes:
            self.scopes[key] = Scope(*key)
            for host in self._hosts.values():
                self.scopes[key].enter(host)
        return self.scopes[key]

    def _selection(self, *matches: Match) -> SelectedPods:
        selection = self._selections.get(matches)
        if selection is None:
            selection = self._selections[matches] = SelectedPods(matches)
            for posting in matches[0].postings():
                self._selections_under[posting].append(selection)
                shapes = self._shapes_under.get(posting, ())
                selection.members += (each for each in shapes if self._satisfies(each, matches))
        return selection

    def _counter(
        self, selection: SelectedPods, topology_key: str, scope: Scope | None = None
    ) -> TopologyCounter:
        counter = selection.counters.get((topology_key, scope))
        if counter is None:
            counter = selection.counters[topology_key, scope] = TopologyCounter(topology_key, scope)
            for member in selection.members:
                member.counted_in.append(counter)
                for host, count in member.hosts.items():
                    counter.add(host, count)
        return counter

    def _satisfies(self, shape: PodShape, matches: Iterable[Match]) -> bool:
        return all(
            match.requirements is not None
            and (match.counts_terminating or shape.example.deleted_at is None)
            and self._covers(match, shape.example.namespace)
            and matches_all(match.requirements, shape.labels)
            for match in matches
        )

    def _covers(self, match: Match, namespace: str) -> bool:
        if namespace in match.namespaces:
            return True
        selector = match.namespace_selector
        if selector is None:
            return False
        known = self._snapshot.namespaces.get(namespace)
        if known is None and needs_namespace_labels(selector):
            # Safe for anti-affinity. A pod that has such a term itself is `unmodelled`.
            return True
        return selects(selector, (known.labels if known else {}) | {NAMESPACE_NAME: namespace})


def needs_namespace_labels(selector: LabelSelector | None) -> bool:
    return selector is not None and any(r.key != NAMESPACE_NAME for r in selector.requirements)


def _add_affinity(shape: PodShape, counter: TopologyCounter, weight: int) -> None:
    if weight:
        shape.weighted_affinities.append((counter, weight))
    else:
        shape.avoids.append(counter)


def _match_of_term(term: PodTerm, shape: PodShape) -> Match:
    namespaces = tuple(dict.fromkeys(term.namespaces))
    if not namespaces and term.namespace_selector is None:
        namespaces = (shape.example.namespace,)
    selector = narrowed(
        term.selector, shape.labels, term.match_label_keys, term.mismatch_label_keys
    )
    return Match(selector, namespaces, term.namespace_selector)


def narrowed(
    selector: LabelSelector | None,
    labels: Mapping[str, str],
    same_keys: Iterable[str],
    other_keys: Iterable[str] = (),
) -> tuple[Requirement, ...] | None:
    """The selector's requirements, plus those that the label keys take from a pod's labels."""
    if selector is None:
        return None
    added = [
        Requirement(key, operator, (labels[key],))
        for operator, label_keys in (("In", same_keys), ("NotIn", other_keys))
        for key in label_keys
        if key in labels
    ]
    return tuple(dict.fromkeys((*selector.requirements, *added)))
