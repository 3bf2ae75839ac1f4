"""A gateway and a store that fail as real ones do."""

from contextlib import suppress
from copy import copy

from msgspec.structs import replace

from karpweb.core import planner
from karpweb.core.disruption.state import Cause, Phase
from karpweb.core.eligibility.inputs import Activity, ExpectedPods, Forecast, PlanInputs
from karpweb.core.model.errors import ClusterError, ClusterForbidden, ClusterUnavailable
from karpweb.core.model.gateway import IN_DOUBT_SECONDS
from karpweb.core.planner.decide import decide
from karpweb.simulation.replay.runs import MemoryView
from tests import builders as b

WRITES = (
    *("update_node", "annotate_claim", "annotate_pod"),
    *("create_claim", "delete_claim", "evict", "scale"),
)
WRITE_FAULTS = (
    *("crash-before", "crash-after", "lost", "reply-lost", "late", "repeated"),
    *("forbidden", "throttled", "frozen", "paused-meanwhile"),
)
RISE = ExpectedPods(b.spec(1000), 300, b.NOW, "a rise in demand", is_rise=True)


class Crash(BaseException):
    """The process is gone, with no chance to handle anything."""


class Superseded(Exception):
    pass


class FaultyGateway:
    """Has the chart's rights. Each write that lands goes through the schedule's checks."""

    def __init__(self, schedule, writer):
        self._schedule, self._writer = schedule, writer

    def __getattr__(self, name):
        schedule = self._schedule
        if name in WRITES:
            return lambda *args, **kwargs: self._write(name, args, kwargs)
        can_fail = name not in ("record_event", "clock_ahead_seconds")
        if can_fail and schedule.is_stormy and schedule.rng.random() < 0.01:
            raise ClusterUnavailable("429 Too Many Requests")
        return getattr(schedule.sim, name)

    def _write(self, name, args, kwargs):
        schedule = self._schedule
        # A write that was sent before the stop may land after it, and nobody can call it back.
        under_stop = schedule.has_seen_stop and schedule.live.is_stopped

        def land():
            return schedule.land(self._writer, name, args, kwargs, under_stop)

        def land_unheard():
            with suppress(ClusterError):
                land()

        if name == "scale" and args[0].kind != "Deployment":
            raise ClusterForbidden("the chart allows patching only Deployments")
        match schedule.next_fault(self._writer, name):
            case "crash-before":
                raise Crash
            case "crash-after":
                land_unheard()
                raise Crash
            case "lost" | "throttled":
                raise ClusterUnavailable("no answer, or 429")
            case "reply-lost":
                land_unheard()
                raise ClusterUnavailable("timed out")
            case "late":
                schedule.sim.world.event_queue.after(schedule.rng.uniform(0.5, 6), land_unheard)
                raise ClusterUnavailable("timed out")
            case "repeated":
                answer = land()
                land_unheard()
                return answer
            case "forbidden":
                raise ClusterForbidden("403")
            case "frozen":
                schedule.go_on_without_this_worker()
            case "paused-meanwhile":
                schedule.pause()
        return land()


class Lease:
    """One worker's RunStore. It saves copies, so a crash loses all that was not saved."""

    def __init__(self, schedule, run):
        self._schedule, self._store, self._id = schedule, schedule.store, run.id
        self._turn = schedule.turns[run.id] = object()
        self._pool = run.nodepool

    def __getattr__(self, name):
        return getattr(self._store, name)

    def save(self, run):
        if self._schedule.turns.get(self._id) is not self._turn:
            raise Superseded
        self._store.save(run)
        self._store.active[run.nodepool] = copy_of(run)
        if run.phase == Phase.ENDED:
            self._schedule.finish(run)

    def begin_write(self):
        self._schedule.in_flight[self._turn] = self._pool, self._schedule.now + IN_DOUBT_SECONDS

    def end_write(self):
        del self._schedule.in_flight[self._turn]


def copy_of(run):
    return replace(
        run,
        steps=[replace(step, nodes=list(map(copy, step.nodes))) for step in run.steps],
        evictions=list(map(copy, run.evictions)),
        surged=list(run.surged),
        confirmed_surges=set(run.confirmed_surges),
        events=[],
    )


class LaggingView(MemoryView):
    """Reads as a worker does: the observer's late snapshot, and the rest through the gateway."""

    def __init__(self, run, reader, schedule):
        super().__init__(run, reader, schedule.sim, schedule.store)
        self._schedule = schedule

    def last_snapshot(self):
        return self._schedule.observed

    def read_plan_inputs(self):
        activity = None
        if self._run.cause == Cause.FORECAST:
            activity = Activity(forecast=Forecast(expected={self._run.nodepool: (RISE,)}))
        return PlanInputs(now=self.now, activity=activity, pauses=tuple(self._store.pauses))

    def plan(self, snapshot, plan_inputs, keep, *, policy=None, following=()):
        pool, quick = self._run.nodepool, planner.Effort.QUICK
        policies = {**self.policies, pool: policy or self.policy}
        options = {"nodepool": pool, "keep": keep, "following": following, "effort": quick}
        return decide(snapshot, self.catalog, policies, plan_inputs, **options)
