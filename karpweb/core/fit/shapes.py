"""Sorts pods into shapes, and links each shape to the tallies that it feeds and reads."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from karpweb.core.fit.model import Host, NodeRules, Scope, Shape, SpreadRule, Tally
from karpweb.core.fit.volumes import claims_of, reach_of
from karpweb.core.objects import LabelSelector, Pod, PodSpec, PodTerm, Requirement, Spread
from karpweb.core.selectors import matches_all, selects
from karpweb.core.snapshot import Snapshot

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
class Audience:
    """The shapes that satisfy all of some matches, now or when they appear."""

    matches: tuple[Match, ...]
    members: list[Shape] = field(default_factory=list)
    tallies: dict[tuple[str, Scope | None], Tally] = field(default_factory=dict)
    # By topology key and weight: the pods with a term aimed at these. Weight 0 forbids.
    aimed: dict[tuple[str, int], Tally] = field(default_factory=dict)


class ShapeIndex:
    def __init__(self, snapshot: Snapshot, hosts: dict[str, Host]) -> None:
        self.scopes: dict[Hashable, Scope] = {}
        self._snapshot = snapshot
        self._hosts = hosts
        self._shapes: dict[Hashable, Shape] = {}
        self._node_rules: dict[Hashable, NodeRules] = {}
        self._families: dict[Hashable, list[Shape]] = defaultdict(list)
        self._claim_users: dict[str, Tally] = {}
        self._audiences: dict[tuple[Match, ...], Audience] = {}
        self._shapes_under: dict[Posting, list[Shape]] = defaultdict(list)
        self._audiences_under: dict[Posting, list[Audience]] = defaultdict(list)

    def shape_of(self, pod: Pod) -> Shape:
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

    def _new_shape(self, pod: Pod) -> Shape:
        spec = pod.spec
        requests = {name: amount for name, amount in spec.requests if amount > 0} | {"pods": 1}
        claims = list(claims_of(pod, self._snapshot))
        volumes = [volume for _, _, volume in claims if volume]
        reach = tuple((volume.name, terms) for volume in volumes for terms in reach_of(volume))
        places = tuple(terms for _, terms in reach)
        rules_key = (spec.node_selector, spec.node_terms, spec.tolerations, places)
        shape = Shape(
            example=pod,
            spec=spec,
            labels=pod.labels,
            node_rules=self._node_rules.setdefault(rules_key, NodeRules(spec, reach)),
            requests=tuple(requests.items()),
            cpu=requests.get("cpu", 0),
            memory=requests.get("memory", 0),
            extras=tuple(r for r in requests.items() if r[0] not in ("cpu", "memory", "pods")),
            attachments=tuple((volume.driver, volume.name) for volume in volumes if volume.driver),
        )
        for key, claim, _ in claims:
            if claim and "ReadWriteOncePod" in claim.access_modes:
                shape.sole_claims.append(self._claim_users.setdefault(key, Tally("")))
        if pod.owner is not None and pod.deleted_at is None:
            shape.siblings = self._families[pod.namespace, pod.owner]
            shape.siblings.append(shape)
        return shape

    def _file(self, shape: Shape) -> None:
        postings = [ANYWHERE]
        for space in dict.fromkeys((shape.example.namespace, "")):
            postings += [(space, key, value) for key, value in shape.labels.items()]
        for posting in postings:
            self._shapes_under[posting].append(shape)
            for audience in self._audiences_under.get(posting, ()):
                if self._satisfies(shape, audience.matches):
                    audience.members.append(shape)
                    shape.counted_in += audience.tallies.values()
                    for (_, weight), tally in audience.aimed.items():
                        _heed(shape, tally, weight)

    def _link_affinities(self, shape: Shape) -> None:
        spec = shape.spec
        required = [term for term in spec.affinity if not term.weight]
        if required:
            # The scheduler counts only the pods that satisfy every required term at once.
            audience = self._audience(*(_match_of_term(term, shape) for term in required))
            shape.seeks = [self._tally(audience, term.topology_key) for term in required]
        weighted = [(term, term.weight) for term in spec.affinity if term.weight]
        for term, weight in weighted + [(term, -term.weight) for term in spec.anti_affinity]:
            audience = self._audience(_match_of_term(term, shape))
            _heed(shape, self._tally(audience, term.topology_key), weight)
            holders = audience.aimed.get((term.topology_key, weight))
            if holders is None:
                holders = audience.aimed[term.topology_key, weight] = Tally(term.topology_key)
                for member in audience.members:
                    _heed(member, holders, weight)
            shape.counted_in.append(holders)

    def _link_spreads(self, shape: Shape) -> None:
        for spread in shape.spec.spreads:
            selector = _narrowed(spread.selector, shape, spread.match_label_keys)
            # To the scheduler an empty selector counts no pods here.
            match = Match(selector or None, (shape.example.namespace,), counts_terminating=False)
            scope = self._scope(spread, shape.spec)
            tally = self._tally(self._audience(match), spread.topology_key, scope)
            own = selector is not None and matches_all(selector, shape.labels)
            rules = shape.spreads if spread.required else shape.soft_spreads
            rules.append(SpreadRule(spread, tally, int(own)))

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

    def _audience(self, *matches: Match) -> Audience:
        audience = self._audiences.get(matches)
        if audience is None:
            audience = self._audiences[matches] = Audience(matches)
            for posting in matches[0].postings():
                self._audiences_under[posting].append(audience)
                shapes = self._shapes_under.get(posting, ())
                audience.members += (each for each in shapes if self._satisfies(each, matches))
        return audience

    def _tally(self, audience: Audience, topology_key: str, scope: Scope | None = None) -> Tally:
        tally = audience.tallies.get((topology_key, scope))
        if tally is None:
            tally = audience.tallies[topology_key, scope] = Tally(topology_key, scope)
            for member in audience.members:
                member.counted_in.append(tally)
                for host, count in member.hosts.items():
                    tally.add(host, count)
        return tally

    def _satisfies(self, shape: Shape, matches: Iterable[Match]) -> bool:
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


def _heed(shape: Shape, tally: Tally, weight: int) -> None:
    if weight:
        shape.leanings.append((tally, weight))
    else:
        shape.avoids.append(tally)


def _match_of_term(term: PodTerm, shape: Shape) -> Match:
    namespaces = tuple(dict.fromkeys(term.namespaces))
    if not namespaces and term.namespace_selector is None:
        namespaces = (shape.example.namespace,)
    selector = _narrowed(term.selector, shape, term.match_label_keys, term.mismatch_label_keys)
    return Match(selector, namespaces, term.namespace_selector)


def _narrowed(
    selector: LabelSelector | None,
    shape: Shape,
    same_keys: Iterable[str],
    other_keys: Iterable[str] = (),
) -> tuple[Requirement, ...] | None:
    if selector is None:
        return None
    added = [
        Requirement(key, operator, (shape.labels[key],))
        for operator, label_keys in (("In", same_keys), ("NotIn", other_keys))
        for key in label_keys
        if key in shape.labels
    ]
    return tuple(dict.fromkeys((*selector.requirements, *added)))
