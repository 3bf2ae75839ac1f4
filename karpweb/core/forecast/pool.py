"""One pool's demand, followed from snapshot to snapshot, and what it leads us to expect."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from karpweb.core.eligibility.inputs import ExpectedPods
from karpweb.core.eligibility.usage import is_measured
from karpweb.core.forecast import bursts, payback
from karpweb.core.forecast.cycles import DemandHistory, Slot
from karpweb.core.forecast.loads import NodeLoad, PodGroup, group_of, load_of
from karpweb.core.model.objects import Node, PodSpec, Toleration
from karpweb.core.model.provisioning import CronJob
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import HOUR, MINUTE, Policy
from karpweb.core.pricing.catalog import Catalog

# Room is kept for a rise this far ahead.
RISE_SECONDS = 30 * MINUTE
# Its time is rounded, so that a plan stays the same from one look to the next.
RISE_DUE_SECONDS = 5 * MINUTE
# A node whose pods have all run this long no longer counts as serving a burst.
BURST_SECONDS = 20 * MINUTE


class PoolForecaster:
    def __init__(self, history: DemandHistory) -> None:
        self.history = history
        self._loads: dict[str, NodeLoad] = {}
        self._counts: dict[PodGroup, bursts.PodCounts] = {}
        # Of all pods, and of those that will not end by themselves.
        self._requested: Counter[str] = Counter()
        self._lasting: Counter[str] = Counter()
        self._recent: dict[str, payback.RecentDemand] = defaultdict(payback.RecentDemand)

    def observe(self, nodes: list[Node], snapshot: Snapshot, now: float) -> None:
        earlier, changes = self._loads, Counter[PodGroup]()
        self._loads = {}
        for node in nodes:
            known = earlier.pop(node.name, None)
            load = self._loads[node.name] = load_of(
                node, snapshot.movable_on(node.name), known, now
            )
            if known is None or load.groups is not known.groups:
                changes.update(load.groups)
                changes.subtract(known.groups if known else {})
                for pod in load.pods if load.groups.keys() - self._counts.keys() else ():
                    self._counts.setdefault(group_of(pod), bursts.PodCounts(pod))
        for gone in earlier.values():
            changes.subtract(gone.groups)
        for group, change in changes.items():
            if change:
                self._count(group, change, now)
        self._counts = {group: it for group, it in self._counts.items() if not it.forget(now)}
        for resource, amount in self._requested.items():
            self._recent[resource].note(amount, now)
        allocatable = sum(node.allocatable.get("cpu", 0) for node in nodes)
        self.history.note(now, Slot(self._lasting["cpu"], self._requested["cpu"], allocatable))

    def payback_times(self, now: float) -> Iterator[tuple[str, float]]:
        rise = self.history.change(now) / HOUR / (self._requested["cpu"] or 1)
        loads = [load for load in self._loads.values() if load.node.deleted_at is None]
        return payback.payback_times(loads, self._requested, self._recent, rise, now)

    def burst_nodes(self, now: float) -> Iterator[str]:
        """Those that should soon empty by themselves. None if most of the pool's pods burst."""
        groups = {group for group, it in self._counts.items() if group.is_job or it.is_in_burst()}
        if 2 * sum(self._counts[group].count for group in groups) > self._requested["pods"]:
            return
        for name, load in self._loads.items():
            bursting = sum(load.groups[group] for group in load.groups.keys() & groups)
            ages = (now - (pod.started_at or now) for pod in load.pods)
            if bursting and 2 * bursting >= len(load.pods) and min(ages) < BURST_SECONDS:
                yield name

    def expected(
        self, cron_jobs: Iterable[CronJob], catalog: Catalog, policy: Policy, now: float
    ) -> tuple[ExpectedPods, ...]:
        """The bursts, largest pods first, and then the rise."""
        rates = _rates([load.node for load in self._loads.values()], catalog)

        def usd_per_hour(spec: PodSpec) -> float:
            return max((rates.get(name, 0.0) * it for name, it in spec.requests), default=0.0)

        found: list[ExpectedPods] = []
        scheduled: Counter[PodGroup] = Counter()
        for job in cron_jobs:
            spec, count = job.template, job.parallelism
            usd = usd_per_hour(spec) if spec and count > 0 else 0.0
            if spec and usd and (at := bursts.start_worth_waiting_for(job, policy, usd, now)):
                group = PodGroup(job.namespace, spec.requests, is_job=True)
                found.append(ExpectedPods(spec, count, at, f"CronJob {job.key}"))
                scheduled[group] += count
        for group, counts in self._counts.items():
            if usd := usd_per_hour(counts.spec):
                count, at = counts.worth_keeping(policy, usd, now)
                if (count := count - scheduled[group]) > 0:
                    source = f"a recurring burst in {group.namespace}"
                    found.append(ExpectedPods(counts.spec, count, at, source))
        largest_first = sorted(found, key=lambda pods: -usd_per_hour(pods.spec))
        return (*largest_first, *self._rise(policy, now))

    def _rise(self, policy: Policy, now: float) -> Iterator[ExpectedPods]:
        """As many of the pool's average pod as the rise comes to, within the policy's cap."""
        pods, cpu = self._lasting["pods"], self._lasting["cpu"]
        share = self.history.change(now) * RISE_SECONDS / HOUR / cpu if cpu else 0.0
        if (count := int(pods * min(share, policy.launch_ahead_percent / 100))) > 0:
            average = [(name, _rounded(self._lasting[name] / pods)) for name in ("cpu", "memory")]
            spec = PodSpec(requests=tuple(average), tolerations=(Toleration(operator="Exists"),))
            at = (now // RISE_DUE_SECONDS + 1) * RISE_DUE_SECONDS
            yield ExpectedPods(spec, count, at, "a rise in demand", is_rise=True)

    def _count(self, group: PodGroup, change: int, now: float) -> None:
        self._counts[group].add(change, now)
        amounts = {name: change * amount for name, amount in (*group.requests, ("pods", 1))}
        self._requested.update(amounts)
        self._lasting.update({} if group.is_job else amounts)


def _rates(nodes: list[Node], catalog: Catalog) -> dict[str, float]:
    """USD an hour for a unit of each resource, were it the only one that pods needed."""
    usd_per_hour, totals = 0.0, Counter[str]()
    for node in nodes:
        if price := catalog.saving_of(node):
            usd_per_hour += price
            totals.update(node.allocatable)
    return {name: usd_per_hour / it for name, it in totals.items() if it and is_measured(name)}


def _rounded(amount: float) -> int:
    """To two significant digits."""
    return int(float(f"{amount:.2g}"))
