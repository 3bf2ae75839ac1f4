"""PodDisruptionBudgets: their statuses, and the Eviction API's check."""

from collections.abc import Iterable

from karpweb.core.model.objects import DisruptionBudget
from karpweb.core.model.selectors import selects
from karpweb.simulation.cluster.world import SimPod, SimReplicaSet, World


class SimPDB:
    """A PDB. Snapshots hold only its status, from which we infer a `maxUnavailable`."""

    def __init__(self, budget: DisruptionBudget) -> None:
        self.budget = budget
        self.groups: dict[SimReplicaSet, None] = {}
        self._max_unavailable = 0
        self._min_available: int | None = None

    def covers(self, group: SimReplicaSet) -> bool:
        pod = group.template
        return pod.namespace == self.budget.namespace and selects(self.budget.selector, pod.labels)

    def infer_rule(self) -> None:
        budget = self.budget
        spare = max(0, budget.current_healthy - budget.desired_healthy)
        if budget.expected_pods and budget.disruptions_allowed <= spare:
            self._max_unavailable = budget.expected_pods - budget.desired_healthy
        elif budget.disruptions_allowed:
            self._max_unavailable = budget.disruptions_allowed + self.expected - self.healthy
        elif not self.expected:
            # It covers nothing yet, so its status says nothing. This is the commonest rule.
            self._max_unavailable = 1
        if self.expected == 1 and self._max_unavailable == 0:
            self._min_available = 1

    @property
    def expected(self) -> int:
        return sum([group.desired for group in self.groups])

    @property
    def healthy(self) -> int:
        return sum([group.ready for group in self.groups])

    @property
    def desired_healthy(self) -> int:
        return self._min_available or max(0, self.expected - self._max_unavailable)

    @property
    def allowed(self) -> int:
        return max(0, self.healthy - self.desired_healthy)

    def is_exhausted(self) -> bool:
        if len(self.groups) == 1 and self._min_available is None:
            (group,) = self.groups
            return group.desired - group.ready >= self._max_unavailable
        return self.allowed == 0

    def lets_go(self, member: SimPod) -> bool:
        if member.pod.phase == "Pending":
            return True
        if member.pod.ready:
            return self.allowed > 0
        return self.budget.always_allow_unhealthy or self.healthy >= self.desired_healthy


class SimPDBs:
    def __init__(self, world: World) -> None:
        self._world = world
        self._guards: dict[str, SimPDB] = {}
        self._of_group: dict[SimReplicaSet, list[SimPDB]] = {}

    def add(self, budget: DisruptionBudget) -> None:
        self.remove(budget.key)
        guard = self._guards[budget.key] = SimPDB(budget)
        for group in self._world.groups.values():
            self._link(guard, group)
        guard.infer_rule()

    def remove(self, key: str) -> None:
        if (guard := self._guards.pop(key, None)) is not None:
            for group in guard.groups:
                self._of_group[group].remove(guard)

    def add_group(self, group: SimReplicaSet) -> None:
        for guard in self._guards.values():
            self._link(guard, group)

    def remove_group(self, group: SimReplicaSet) -> None:
        for guard in self._of_group.pop(group, ()):
            del guard.groups[group]

    def of(self, group: SimReplicaSet | None) -> list[SimPDB]:
        return self._of_group.get(group, []) if group else []

    def let_go(self, member: SimPod) -> bool:
        pdbs = self.of(member.group)
        return not pdbs or (len(pdbs) == 1 and pdbs[0].lets_go(member))

    def exhausted(self) -> set[SimReplicaSet]:
        """The ReplicaSets whose Ready pods no PDB lets go, or that have several PDBs."""
        closed = [guard for guard in self._guards.values() if guard.is_exhausted()]
        doubled = {group for group, pdbs in self._of_group.items() if len(pdbs) > 1}
        return {group for guard in closed for group in guard.groups} | doubled

    def settle(self, groups: Iterable[SimReplicaSet]) -> None:
        for guard in dict.fromkeys(guard for group in groups for guard in self.of(group)):
            status = {
                "disruptions_allowed": guard.allowed,
                "current_healthy": guard.healthy,
                "desired_healthy": guard.desired_healthy,
                "expected_pods": guard.expected,
            }
            if any(getattr(guard.budget, name) != value for name, value in status.items()):
                guard.budget = self._world.store.put(guard.budget, **status)

    def _link(self, guard: SimPDB, group: SimReplicaSet) -> None:
        if guard.covers(group):
            guard.groups[group] = None
            self._of_group.setdefault(group, []).append(guard)
