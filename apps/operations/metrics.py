"""Prometheus metrics, read from the database so that every web process reports the same."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from importlib.metadata import version

from django.db.models import Count
from django.utils import timezone
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from apps.capacity.models import PriceSource
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_snapshot
from apps.insights.services import has_fresh_plan, possible_saving, realised_per_hour
from apps.operations.models import Heartbeat, Notification
from apps.operations.notifications import MAX_ATTEMPTS
from apps.policies.models import Pause
from apps.policies.services import active_pauses, hold_fault, policies_of, steering_status
from apps.runs.models import Eviction, PoolState, Run
from apps.runs.services import load_inventory, load_plan_summary, rotation_statuses
from karpweb.celery import DEFAULT_QUEUE, HEAVY_QUEUE
from karpweb.core.disruption.steering.levels import taint_count
from karpweb.core.doctor.blocked_pools import blocked_pool
from karpweb.core.model import keys
from karpweb.core.model.plan import Reason
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DEFAULT_POLICY, Mode
from karpweb.core.pricing import reservations
from karpweb.core.pricing.catalog import Catalog, capacity_type_of
from karpweb.core.scheduling import shares
from karpweb.database import write_failure

# By name without `karpweb_`. Those that end in `_total` are counters.
DESCRIPTIONS = {
    "info": "Always 1.",
    "worker_heartbeat_age_seconds": "Since a worker of the queue last took beat's heartbeat.",
    "notifications_failing": "Notifications that have failed and are still being tried.",
    "database_writable": "0 while the database cannot be written, as when its disk is full.",
    "cluster_stale": "1 while the cluster's state is too old to act on.",
    "cluster_state_age_seconds": "Since the cluster's state was last known to be current.",
    "cluster_stopped": "1 while kube-system carries the stop annotation.",
    "holds_failing": "1 while holds cannot be written or lifted.",
    "other_installation": "1 while another installation or name manages the cluster.",
    "nodes": "Nodes.",
    "nodes_held": "Nodes that carry our hold.",
    "nodes_steered": "Nodes that carry steering's taints.",
    "steering_writes_total": "Writes of steering's taints and deletion costs.",
    "nodes_unpriced": "Nodes whose price is unknown.",
    "cost_usd_per_hour": "What the pool's nodes cost. Absent while any of them is unpriced.",
    "possible_savings_usd_per_hour": "What the plan saves, with timers, windows and pauses aside.",
    "realised_savings_usd_per_hour": "What past runs save now, against keeping the removed nodes.",
    "nodes_blocked": "Nodes that this cause keeps. A node counts once for each of its causes.",
    "pauses_active": "Pauses in force.",
    "pause_not_holding_seconds": "Age of the oldest active pause that is not holding, or 0.",
    "runs_total": "Runs that succeeded, were cancelled or failed, dry runs apart.",
    "runs_unfinished": "Runs that are pending, awaiting approval or running.",
    "run_stalled_seconds": "Since the running run last made progress.",
    "evictions_total": "Pods that runs have evicted.",
    "breaker_tripped": "1 while the pool's breaker is tripped.",
    "policy_blocks_pool": "1 while a gate or drive policy blocks nearly every node of its pool.",
    "rotation_nodes_left": "Drifted and expiring nodes that the policy has yet to replace.",
    "rotation_nodes_blocked": "Those of them that would stay even in an open window.",
    "rotation_blocked_seconds": "The longest that one of those has waited, or 0.",
    "rotation_nodes_past_deadline": "Drifted nodes that have passed driftDeadline.",
    "rotation_late": "1 while the windows are too few or too short for the nodes that are due.",
    "spot_share_drift_pods": "Pods of the workload that are on the wrong capacity type.",
    "reservation_idle_usd_per_hour": "What the reservation's unused slots cost.",
    "price_source_age_seconds": "Since the price source was last refreshed.",
    "price_source_failing": "1 while the price source's refresh fails.",
}
# Not skipped runs: old ones are deleted, and a counter must never fall.
COUNTED_STATUSES = (Run.Status.SUCCEEDED, Run.Status.CANCELLED, Run.Status.FAILED)
VERSION = version("karpweb")

Sample = tuple[str, dict[str, str], float]


class KarpwebCollector(Collector):
    def __init__(self, clusters: Iterable[Cluster]) -> None:
        self.clusters = clusters

    def collect(self) -> Iterable[Metric]:
        families: dict[str, GaugeMetricFamily | CounterMetricFamily] = {}
        for name, labels, value in self._samples():
            if name not in families:
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                families[name] = kind(f"karpweb_{name}", DESCRIPTIONS[name], labels=list(labels))
            families[name].add_metric(list(labels.values()), value)
        return families.values()

    def _samples(self) -> Iterator[Sample]:
        yield from _of_installation()
        is_writable = not write_failure()
        yield "database_writable", {}, is_writable
        for cluster in self.clusters:
            for name, labels, value in _of_cluster(cluster, is_writable):
                yield name, {"cluster": cluster.name} | labels, value


def _age_seconds(moment: datetime) -> float:
    return max(round((timezone.now() - moment).total_seconds(), 3), 0)


def _of_installation() -> Iterator[Sample]:
    yield "info", {"version": VERSION}, 1
    beats = dict(Heartbeat.objects.values_list("queue", "at"))
    for queue in (DEFAULT_QUEUE, HEAVY_QUEUE):
        age = _age_seconds(beats[queue]) if queue in beats else float("inf")
        yield "worker_heartbeat_age_seconds", {"queue": queue}, age
    failing = Notification.objects.filter(sent_at=None, attempts__range=(2, MAX_ATTEMPTS - 1))
    yield "notifications_failing", {}, failing.count()


def _of_cluster(cluster: Cluster, is_writable: bool) -> Iterator[Sample]:
    yield "cluster_stale", {}, cluster.is_stale
    if cluster.observed_at:
        yield "cluster_state_age_seconds", {}, _age_seconds(cluster.observed_at)
    yield "holds_failing", {}, not is_writable or bool(hold_fault(cluster))
    yield "steering_writes_total", {}, steering_status(cluster)[1]
    yield "other_installation", {}, bool(cluster.other_installation)
    yield from _of_pauses(cluster)
    # Old counts and costs would be graphed as if they were the present ones.
    snapshot = None if cluster.is_stale else load_snapshot(cluster)
    yield from _of_runs(cluster, snapshot.nodepools if snapshot else ())
    for source in PriceSource.objects.filter(cluster=cluster).defer("facts"):
        yield "price_source_failing", {"source": source.name}, bool(source.error)
        if source.age_seconds is not None:
            yield "price_source_age_seconds", {"source": source.name}, source.age_seconds
    if snapshot:
        catalog = load_catalog(cluster)
        yield "cluster_stopped", {}, snapshot.is_stopped
        yield from _of_nodes(snapshot, catalog)
        yield from _of_capacity(snapshot, catalog)
        yield from _of_policies(cluster, snapshot)
        yield from _of_rotations(cluster)
        yield from _of_savings(cluster)


def _of_pauses(cluster: Cluster) -> Iterator[Sample]:
    pauses = list(active_pauses(cluster))
    ages = [_age_seconds(each.created_at) for each in pauses if each.state != Pause.State.HOLDING]
    yield "pauses_active", {}, len(pauses)
    yield "pause_not_holding_seconds", {}, max(ages, default=0)


def _of_runs(cluster: Cluster, nodepools: Iterable[str]) -> Iterator[Sample]:
    runs = Run.objects.filter(cluster=cluster, dry_run=False).order_by()
    by_status = runs.values_list("nodepool", "status").annotate(Count("id"))
    counts = {(pool, status): count for pool, status, count in by_status}
    evicted = Eviction.objects.filter(run__cluster=cluster).exclude(state=Eviction.State.INTENDED)
    evictions = dict(evicted.order_by().values_list("run__nodepool").annotate(Count("id")))
    tripped = {s.nodepool for s in PoolState.objects.filter(cluster=cluster) if s.is_tripped}
    # Zeros too, since `increase` misses a counter's first step unless it has seen it at 0.
    for pool in sorted({*nodepools, *tripped, *(pool for pool, _ in counts)}):
        labels = {"nodepool": pool}
        for status in (*COUNTED_STATUSES, *Run.UNFINISHED):
            name = "runs_total" if status in COUNTED_STATUSES else "runs_unfinished"
            yield name, labels | {"status": status.value}, counts.get((pool, status), 0)
        yield "evictions_total", labels, evictions.get(pool, 0)
        yield "breaker_tripped", labels, pool in tripped
    running = runs.filter(status=Run.Status.RUNNING, holds_pool=True)
    for pool, progressed_at in running.values_list("nodepool", "progressed_at"):
        yield "run_stalled_seconds", {"nodepool": pool}, _age_seconds(progressed_at)


def _of_nodes(snapshot: Snapshot, catalog: Catalog) -> Iterator[Sample]:
    for pool in sorted({*snapshot.nodepools, *(node.nodepool for node in snapshot.nodes.values())}):
        labels, nodes = {"nodepool": pool}, snapshot.nodes_in(pool)
        for capacity_type, count in Counter(map(capacity_type_of, nodes)).items():
            yield "nodes", labels | {"capacity_type": capacity_type}, count
        yield "nodes_held", labels, sum(keys.HELD in node.annotations for node in nodes)
        yield "nodes_steered", labels, sum(taint_count(node) > 0 for node in nodes)
        prices = [price for node in nodes if (price := catalog.price_of(node)) is not None]
        yield "nodes_unpriced", labels, len(nodes) - len(prices)
        if len(prices) == len(nodes):
            yield "cost_usd_per_hour", labels, round(sum(prices), 6)


def _of_policies(cluster: Cluster, snapshot: Snapshot) -> Iterator[Sample]:
    plan_summary, policies = load_plan_summary(cluster)[0], policies_of(cluster)
    kept = (each.lasting for each in plan_summary.nodes.values()) if plan_summary else ()
    blockers = {node.name: node.blockers for node in kept if node}
    for pool in sorted(snapshot.nodepools):
        policy = policies.get(pool, DEFAULT_POLICY)
        if plan_summary or policy.mode == Mode.OBSERVE:
            blocked = blocked_pool(pool, policy, snapshot, blockers)
            yield "policy_blocks_pool", {"nodepool": pool}, blocked is not None


def _of_savings(cluster: Cluster) -> Iterator[Sample]:
    for pool, realised in realised_per_hour(cluster).items():
        yield "realised_savings_usd_per_hour", {"nodepool": pool}, round(realised, 6)
    inventory = load_inventory(cluster)
    if inventory is None or not has_fresh_plan(inventory):
        return
    for pool in inventory.pool_names:
        if (possible := possible_saving(inventory, pool)) is not None:
            yield "possible_savings_usd_per_hour", {"nodepool": pool}, round(possible, 6)
    blocked = Counter(
        (row.node.nodepool, code)
        for row in inventory.blocked_rows()
        for code in {key.code for key, _ in row.assessment.blocker_keys}
    )
    for (pool, code), nodes in sorted(blocked.items()):
        yield "nodes_blocked", {"nodepool": pool, "cause": code}, nodes


def _of_rotations(cluster: Cluster) -> Iterator[Sample]:
    for each in rotation_statuses(cluster):
        labels = {"nodepool": each.nodepool}
        for reason, nodes in ((Reason.DRIFTED, each.drifted), (Reason.EXPIRING, each.expiring)):
            yield "rotation_nodes_left", labels | {"reason": reason.value}, len(nodes)
        yield "rotation_nodes_blocked", labels, len(each.blocked)
        yield "rotation_blocked_seconds", labels, round(each.now - (each.blocked_since or each.now))
        yield "rotation_nodes_past_deadline", labels, len(each.past_deadline)
        yield "rotation_late", labels, bool(each.warnings)


def _of_capacity(snapshot: Snapshot, catalog: Catalog) -> Iterator[Sample]:
    drift: dict[str, int] = defaultdict(int)
    for standing in shares.survey(snapshot):
        drift[standing.workload] += abs(standing.drift)
    for workload, pods in drift.items():
        yield "spot_share_drift_pods", {"workload": workload}, pods
    for use in reservations.report(catalog, snapshot, timezone.now().timestamp()):
        labels = {"reservation": use.reservation_id}
        yield "reservation_idle_usd_per_hour", labels, use.idle_usd_per_hour
