"""The real executor and database on a simulated cluster, with a clock that the test moves."""

from datetime import UTC, datetime

from apps.clusters.models import Cluster
from apps.clusters.services import register_cluster, store_catalog, store_snapshot
from apps.policies.pauses import create_pause
from apps.policies.services import save_policy
from apps.runs import executor, services
from apps.runs.controllers import DatabaseMarkController
from apps.runs.models import Run
from karpweb.core.model import keys
from karpweb.core.model.gateway import Observation
from karpweb.core.policy.documents import dump_spec
from karpweb.simulation.cluster.conditions import Timings
from tests import builders as build
from tests.simulation.rigged import RiggedCluster

QUICK = Timings(
    register_seconds=3,
    initialize_seconds=5,
    terminate_seconds=2,
    pod_start_seconds=2,
    pod_stop_seconds=1,
    interruption_factor=0,
)
WRITES = ("update_node", "annotate_claim", "create_claim", "delete_claim", "evict", "scale")


class Death(BaseException):
    """The worker is gone, with no chance to handle anything."""


class Intercepted:
    """A gateway that calls the bench's hooks around each write."""

    def __init__(self, bench):
        self._bench = bench

    def __getattr__(self, name):
        method, bench = getattr(self._bench.sim, name), self._bench
        if name not in WRITES:
            return method

        def write(*args, **kwargs):
            bench.before_write(name, args[0])
            result = method(*args, **kwargs)
            bench.writes.append((name, args[0].name))
            bench.after_write(name, args[0])
            return result

        return write


class Bench:
    def __init__(self, monkeypatch, snapshot, catalog=build.CATALOG, **policy):
        self.sim = sim = RiggedCluster(snapshot, catalog, timings=QUICK)
        self.writes, self.is_observing = [], True
        self.before_write = self.after_write = lambda name, subject: None

        class Clock(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.fromtimestamp(sim.now, UTC)

        monkeypatch.setattr("django.utils.timezone.datetime", Clock)
        monkeypatch.setattr("apps.policies.pauses.Now", Clock.now)
        monkeypatch.setattr("apps.policies.pauses.sleep", lambda wait: sim.advance(sim.now + wait))
        monkeypatch.setattr("apps.runs.executor.gateway_for", lambda _: Intercepted(self))
        monkeypatch.setattr("apps.runs.controllers.gateway_for", lambda _: sim)
        self.cluster = register_cluster("default", connection=Cluster.Connection.SIMULATED)
        self.marks = DatabaseMarkController(self.cluster)
        store_catalog(self.cluster, catalog)
        self.observe()
        for pool in snapshot.nodepools:
            self.set_policy(pool, **policy)

    def set_policy(self, pool="default", **fields):
        save_policy(self.cluster, pool, dump_spec(build.policy(**fields)), actor="test")

    def observe(self):
        if self.is_observing and not self.sim.faults.unreachable:
            snapshot = self.sim.snapshot()
            store_snapshot(self.cluster, snapshot)
            self.marks.reconcile(Observation(snapshot, (), gap=False))

    def trigger(self, pool="default", **options):
        return services.request_run(self.cluster, pool, actor="ada", **options)

    def pause(self, pool=None):
        return create_pause(self.cluster, pool, duration_seconds=3600, reason="deploy", owner="ci")

    def state_of(self, pause):
        pause.refresh_from_db()
        return pause.state

    def tick(self, seconds=1.0):
        for run_id in Run.objects.exclude(phase=Run.Phase.ENDED).values_list("id", flat=True):
            try:
                executor.advance(str(run_id))
            except Death:
                continue
        self.sim.advance(self.sim.now + seconds)
        self.observe()

    def until(self, condition, seconds=1.0):
        for _ in range(600):
            if condition():
                return
            self.tick(seconds)
        raise AssertionError(f"It never happened: {list(Run.objects.values_list('message'))}")

    def finish(self, run, seconds=1.0):
        self.until(lambda: Run.objects.get(pk=run.pk).is_finished, seconds)
        run.refresh_from_db()
        return run

    def run(self, seconds=1.0, **options):
        return self.finish(self.trigger(**options), seconds)

    @property
    def nodes(self):
        return self.sim.world.live.nodes

    @property
    def evicted(self):
        return [pod.name for pod in self.sim.evicted]

    @property
    def terminating(self):
        return {name for name, node in self.nodes.items() if node.deleted_at is not None}

    def tainted(self, key=keys.CONSOLIDATING_TAINT):
        return {name for name, node in self.nodes.items() if node.has_taint(key)}

    def ready(self, app):
        pods = self.sim.world.live.pods.values()
        return sum(p.ready and p.deleted_at is None and p.labels["app"] == app for p in pods)

    def leftovers(self):
        """The objects with any mark of a run. Holds follow pauses, so they are left out."""
        self.sim.advance(self.sim.now + 10)
        live = self.sim.world.live
        objects = (*live.nodes.values(), *live.claims.values(), *live.workloads.values())
        ours = {*keys.RUN_ANNOTATIONS, keys.SURGED}
        marked = {each.name for each in objects if ours & {*each.annotations, *each.labels}}
        return marked.union(*map(self.tainted, keys.OUR_TAINTS))


def thin_nodes(count=6, *extras, cpu=1000):
    """m5.xlarge nodes with one pod each, in a pool that may launch only that type."""
    names = [f"node-{number}" for number in range(count)]
    web = build.deployment("web", names, pod_spec=build.spec(cpu))
    return build.cluster([build.node(name) for name in names], web, build.pdb("web"), *extras)


def oversized_node(*extras):
    """One m5.4xlarge whose pods fit on an m5.large."""
    web = build.deployment("web", ["big"] * 3)
    return build.cluster(build.node("big", "m5.4xlarge"), web, build.pdb("web"), *extras)


ONE_TYPE = build.Catalog(offerings=(build.offering("m5.xlarge"),))
