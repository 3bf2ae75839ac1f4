"""Karpenter 1.14's consolidation, run on a generated cluster until it finds nothing more.

It flatters Karpenter: pods land where its simulation put them, and nothing times out.
"""

import copy
import math
from collections import Counter
from typing import NamedTuple

from benchmarks.planning.growth import ZONES, Node, Workload, open_zones
from benchmarks.planning.offers import Offer, price_of

_MAX_AT_ONCE = 100
_BUDGET_SHARE = 0.1
_BALANCED_THRESHOLD = 0.5


class Outcome(NamedTuple):
    usd_per_hour: float
    evictions: int


class _Command(NamedTuple):
    sources: list[str]
    placements: list[tuple[Workload, Node]]
    replacement: Node | None


class _Karpenter:
    def __init__(self, nodes: dict[str, Node], offers: list[Offer], *, balanced: bool) -> None:
        self.nodes, self.offers, self.balanced = copy.deepcopy(nodes), offers, balanced
        self.evictions = 0

    def settle(self) -> Outcome:
        launches = 0
        while command := self._choose():
            for name in command.sources:
                for pod in self.nodes[name].pods:
                    pod.zones[self.nodes[name].zone] -= 1
                self.evictions += len(self.nodes.pop(name).pods)
            for pod, node in command.placements:
                node.add(pod)
            if command.replacement:
                launches += 1
                self.nodes[f"z-new-{launches:04}"] = command.replacement
        return Outcome(self._price(list(self.nodes)), self.evictions)

    def _price(self, names: list[str]) -> float:
        return sum(price_of(self.nodes[name].offer) for name in names)

    def _disruption(self, names: list[str]) -> int:
        return sum(1 + len(self.nodes[name].pods) for name in names)

    def _choose(self) -> _Command | None:
        nodes = self.nodes
        free = [name for name in nodes if all(p.rule != "protected" for p in nodes[name].pods)]
        if empty := [name for name in free if not nodes[name].pods]:
            return _Command(empty, [], None)
        free.sort(key=lambda name: -self._price([name]) / self._disruption([name]))
        most = min(len(free), math.ceil(_BUDGET_SHARE * len(nodes)), _MAX_AT_ONCE)
        best, low, high = None, 2, most
        while low <= high:
            size = (low + high) // 2
            if command := self._simulate(free[:size]):
                best, low = command, size + 1
            else:
                high = size - 1
        return best or next(filter(None, (self._simulate([name]) for name in free)), None)

    def _simulate(self, sources: list[str]) -> _Command | None:
        leaving = [(pod, self.nodes[name]) for name in sources for pod in self.nodes[name].pods]
        counts = {pod: Counter(pod.zones) for pod, _ in leaving}
        for pod, node in leaving:
            pod.zones[node.zone] -= 1
        command = self._place(sources, [pod for pod, _ in leaving])
        for pod, zones in counts.items():
            pod.zones = zones
        return command if command and self._is_worth_it(command) else None

    def _place(self, sources: list[str], pods: list[Workload]) -> _Command | None:
        limit = self._price(sources)
        offers = [offer for offer in self.offers if price_of(offer) < limit]
        staying = (node for name, node in self.nodes.items() if name not in sources)
        trials = [
            (node, Node(node.zone, node.offer, [*node.pods], node.cpu, node.memory))
            for node in staying
        ]
        placements, new, replacement = [], None, None
        for pod in sorted(pods, key=lambda pod: (-pod.cpu, -pod.memory)):
            for node, trial in trials:
                if trial.holds(trial.offer, pod.cpu, pod.memory, 1) and trial.admits(pod):
                    trial.add(pod)
                    placements.append((pod, node))
                    break
            else:
                if new is None or replacement is None:
                    zone = self._zone_for(pod, pods)
                    new, replacement = Node(zone, {}), Node(zone, {})
                offers = [each for each in offers if new.holds(each, pod.cpu, pod.memory, 1)]
                if not offers or not new.admits(pod):
                    return None
                new.add(pod)
                replacement.offer = offers[0]
                placements.append((pod, replacement))
        return _Command(sources, placements, replacement)

    def _zone_for(self, first: Workload, pods: list[Workload]) -> str:
        """Karpenter leaves a new node's zone open until a pod narrows it."""
        wanted = Counter(
            z for pod in pods if len(zones := open_zones(pod)) < len(ZONES) for z in zones
        )
        return max(open_zones(first), key=wanted.__getitem__)

    def _is_worth_it(self, command: _Command) -> bool:
        sources, new = command.sources, command.replacement
        if new and len(sources) > 1 and any(self.nodes[it].offer == new.offer for it in sources):
            return False
        if not self.balanced:
            return True
        saved = self._price(sources) - (price_of(new.offer) if new else 0.0)
        everything = list(self.nodes)
        moved = self._disruption(sources) / self._disruption(everything)
        return saved / self._price(everything) >= _BALANCED_THRESHOLD * moved


def karpenter(nodes: dict[str, Node], offers: list[Offer], *, balanced: bool) -> Outcome:
    return _Karpenter(nodes, offers, balanced=balanced).settle()
