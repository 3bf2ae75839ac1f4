"""Karpenter's scheduling simulation: largest pod first, onto the first node that fits.

Provisioning and consolidation both ask it where pods could go and what they would need bought.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from karpweb.core.model import keys
from karpweb.simulation.cluster.kinds import PodKind
from karpweb.simulation.cluster.provisioning.instance_types import SimInstanceTypes
from karpweb.simulation.cluster.provisioning.supply import Supply
from karpweb.simulation.cluster.provisioning.topology import DomainCounts, Rule, Rules, Sense
from karpweb.simulation.cluster.world import SimNode, SimPod, World

Batch = list[tuple[PodKind, int]]


def batch_of(members: Iterable[SimPod]) -> Batch:
    counts = Counter([member.kind for member in members])
    return sorted(counts.items(), key=lambda entry: entry[0].order)


def batch_on(hosts: list[SimNode]) -> Batch:
    if len(hosts) > 1:
        return batch_of(member for host in hosts for member in host.movable)
    if hosts[0].batch is None:
        hosts[0].batch = batch_of(hosts[0].movable)
    return hosts[0].batch


class Purchase:
    """A node to launch. Each pod added to it narrows the offerings that it may use."""

    def __init__(self, name: str, market: SimInstanceTypes, shapes: int) -> None:
        self.name, self.market, self.shapes = name, market, shapes
        self.cpu = self.memory = self.pods = 0
        self.extras: Counter[str] = Counter()
        # The labels that topology rules have pinned.
        self.labels = {keys.HOSTNAME: name}

    def shapes_with(self, kind: PodKind, count: int) -> int:
        market = self.market
        shapes = (
            self.shapes
            & market.suiting(kind)
            & market.holding("cpu", self.cpu + kind.cpu * count)
            & market.holding("memory", self.memory + kind.memory * count)
            & market.holding("pods", self.pods + count)
        )
        for name, amount in kind.extras:
            shapes &= market.holding(name, self.extras[name] + amount * count)
        return shapes

    def take(self, kind: PodKind, count: int, shapes: int) -> None:
        self.shapes = shapes
        self.cpu += kind.cpu * count
        self.memory += kind.memory * count
        self.pods += count
        for name, amount in kind.extras:
            self.extras[name] += amount * count


class Outlook:
    """The cluster at one instant, with caches that scheduling simulations share."""

    def __init__(
        self, world: World, supply: Supply, rules: Rules, hosts: Iterable[SimNode]
    ) -> None:
        self.rules = rules
        self._world = world
        self._hosts = sorted(
            (host for host in hosts if host.slots > 0 and not host.node.unschedulable),
            key=lambda host: (not host.is_initialized, host.name),
        )
        pools = sorted(world.live.nodepools.values(), key=lambda pool: (-pool.weight, pool.name))
        self.stock = {
            market: supply.within_limits(market, supply.in_stock(market))
            for pool in pools
            if pool.ready and pool.replicas is None and (market := supply.market(pool.name))
        }
        self._accepted: dict[int, list[SimNode]] = {}
        self._roomy: dict[tuple[int, int, int], list[SimNode]] = {}
        self._counted: dict[Rule, tuple[dict[SimNode, int], dict[str, int]]] = {}
        self._domains: dict[tuple[str, int], set[str]] = {}

    def hosts_for(self, kind: PodKind) -> list[SimNode]:
        """The nodes that the pod accepts and that have room for one such pod."""
        size = (kind.needs_id, kind.cpu, kind.memory)
        if (hosts := self._roomy.get(size)) is None:
            _, cpu, memory = size
            hosts = [h for h in self._accepted_by(kind) if h.cpu >= cpu and h.memory >= memory]
            self._roomy[size] = hosts
        return hosts

    def counted_by(self, rule: Rule) -> tuple[dict[SimNode, int], dict[str, int]]:
        """The rule's pods on the nodes that stay, by host and by domain."""
        if rule not in self._counted:
            by_host: dict[SimNode, int] = {}
            by_domain: dict[str, int] = {}
            for host in self.rules.hosts_of(rule):
                domain = host.node.labels.get(rule.label)
                if domain is not None and not (host.leaving or host.is_marked):
                    by_host[host] = by_host.get(host, 0) + 1
                    by_domain[domain] = by_domain.get(domain, 0) + 1
            self._counted[rule] = by_host, by_domain
        return self._counted[rule]

    def domains(self, label: str, kind: PodKind) -> set[str]:
        if (label, kind.needs_id) not in self._domains:
            self._domains[label, kind.needs_id] = {
                value
                for market in self.stock
                for value, shapes in market.domains(label).items()
                if shapes & market.suiting(kind)
            } | {
                host.node.labels[label]
                for host in self._world.hosts.values()
                if label in host.node.labels and kind.needs.selects(host.node.labels)
            }
        return self._domains[label, kind.needs_id]

    def _accepted_by(self, kind: PodKind) -> list[SimNode]:
        needs_id = kind.needs_id
        if needs_id not in self._accepted:
            for host in self._hosts:
                if needs_id not in host.meets:
                    host.meets[needs_id] = kind.needs.met_by(host.node.labels, host.lasting_taints)
            self._accepted[needs_id] = [host for host in self._hosts if host.meets[needs_id]]
        return self._accepted[needs_id]


class SchedulingSimulation:
    """Places pods on existing and new nodes, without changing the cluster."""

    def __init__(
        self,
        outlook: Outlook,
        *,
        without: Collection[SimNode] = (),
        replacing_usd: float | None = None,
    ) -> None:
        """With `replacing_usd`, it may buy only one node, which must cost less an hour."""
        self._outlook, self._stock, self._without = outlook, outlook.stock, without
        self._max_purchases = None if replacing_usd is None else 1
        if replacing_usd is not None:
            self._stock = {m: s & m.cheaper_than(replacing_usd) for m, s in self._stock.items()}
        self.purchases: list[Purchase] = []
        self.placed: list[tuple[PodKind, int, SimNode | Purchase]] = []
        # CPU, memory and pod slots left on the hosts that have taken something.
        self._left: dict[SimNode, tuple[int, int, int]] = {}
        self._extras_taken: dict[tuple[SimNode, str], int] = {}

    def follow(self, earlier: "SchedulingSimulation") -> None:
        """Starts from the room that another simulation has left."""
        self._left, self._extras_taken = earlier._left.copy(), earlier._extras_taken.copy()
        self.placed = earlier.placed.copy()

    def place(self, kind: PodKind, count: int, hosts: list[SimNode] | None = None) -> bool:
        """Places that many pods, and says whether all found a node."""
        hosts = self._outlook.hosts_for(kind) if hosts is None else hosts
        if kind.has_topology:
            constraints = [self._count_domains(rule, kind) for rule in self._outlook.rules.of(kind)]
            return all(self._place_one(kind, hosts, constraints) for _ in range(count))
        for host in hosts:
            if host not in self._without and not (
                count := count - self._put_on_node(kind, count, host)
            ):
                return True
        if len(self.purchases) == 1:
            if shapes := self.purchases[0].shapes_with(kind, count):
                self._book(kind, count, self.purchases[0], shapes)
                return True
            if self._max_purchases == 1:
                return False
        return all(self._place_one(kind, [], []) for _ in range(count))

    def hosts(self, start: int = 0) -> list[SimNode]:
        """The existing nodes that took pods, from that entry of `placed` on."""
        return [place for _, _, place in self.placed[start:] if isinstance(place, SimNode)]

    def _put_on_node(self, kind: PodKind, most: int, host: SimNode) -> int:
        cpu, memory, slots = self._left.get(host) or (host.cpu, host.memory, host.slots)
        if cpu < kind.cpu or memory < kind.memory or slots < 1:
            return 0
        if most > 1:
            most = min(most, slots, cpu // (kind.cpu or 1), memory // (kind.memory or 1)) or 1
        if kind.extras and not (most := self._fit_extras(kind, most, host)):
            return 0
        self._left[host] = (cpu - kind.cpu * most, memory - kind.memory * most, slots - most)
        self.placed.append((kind, most, host))
        return most

    def _fit_extras(self, kind: PodKind, most: int, host: SimNode) -> int:
        taken = self._extras_taken
        for name, amount in kind.extras:
            left = host.extras.get(name, 0) - taken.get((host, name), 0)
            most = max(0, min(most, left // amount))
        for name, amount in kind.extras:
            taken[host, name] = taken.get((host, name), 0) + amount * most
        return most

    def _place_one(
        self, kind: PodKind, hosts: list[SimNode], constraints: list[DomainCounts]
    ) -> bool:
        labels = self._bind_one(kind, hosts, constraints) or self._buy_for_one(kind, constraints)
        if labels is None:
            return False
        for constraint in constraints:
            if constraint.rule.counts(kind) and constraint.rule.label in labels:
                constraint.add(labels[constraint.rule.label])
        return True

    def _bind_one(
        self, kind: PodKind, hosts: list[SimNode], constraints: list[DomainCounts]
    ) -> dict[str, str] | None:
        for host in hosts:
            labels = host.node.labels
            for constraint in constraints:
                if not constraint.allows(labels.get(constraint.rule.label)):
                    break
            else:
                if host not in self._without and self._put_on_node(kind, 1, host):
                    return labels
        return None

    def _buy_for_one(self, kind: PodKind, constraints: list[DomainCounts]) -> dict[str, str] | None:
        for purchase in sorted(self.purchases, key=lambda each: each.pods):
            if self._try_purchase(kind, purchase, constraints):
                return purchase.labels
        if len(self.purchases) == self._max_purchases:
            return None
        for market, shapes in self._stock.items():
            purchase = Purchase(f"purchase-{len(self.purchases)}", market, shapes)
            if self._try_purchase(kind, purchase, constraints):
                self.purchases.append(purchase)
                return purchase.labels
        return None

    def _try_purchase(
        self, kind: PodKind, purchase: Purchase, constraints: list[DomainCounts]
    ) -> bool:
        if not (shapes := purchase.shapes_with(kind, 1)):
            return False
        pinned = {}
        for constraint in constraints:
            label = constraint.rule.label
            if label == keys.HOSTNAME:
                if not constraint.allows(purchase.name):
                    return False
                continue
            domains = purchase.market.domains(label)
            choices = [
                name for name, has in domains.items() if has & shapes and constraint.allows(name)
            ]
            if not choices:
                return False
            pinned[label] = min(choices, key=lambda name: constraint.pods.get(name, 0))
            shapes &= domains[pinned[label]]
        purchase.labels |= pinned
        self._book(kind, 1, purchase, shapes)
        return True

    def _book(self, kind: PodKind, count: int, purchase: Purchase, shapes: int) -> None:
        purchase.take(kind, count, shapes)
        self.placed.append((kind, count, purchase))

    def _count_domains(self, rule: Rule, kind: PodKind) -> DomainCounts:
        label, outlook = rule.label, self._outlook
        hosts, pods = outlook.counted_by(rule)
        pods = pods.copy()
        for host in self._without:
            if host in hosts:
                pods[host.node.labels[label]] -= hosts[host]
        for other, count, place in self.placed:
            if rule.counts(other):
                labels = place.node.labels if isinstance(place, SimNode) else place.labels
                if label in labels:
                    pods[labels[label]] = pods.get(labels[label], 0) + count
        is_bounded = rule.sense is Sense.SPREAD and label != keys.HOSTNAME
        return DomainCounts(rule, pods, outlook.domains(label, kind) if is_bounded else ())
