"""Sets the demo up: a simulated cluster, its policies, and the week that led up to now."""

import time
from datetime import UTC, datetime

from django.db import transaction
from msgspec.structs import replace

from apps.clusters.models import DEFAULT_CLUSTER, Cluster, SimulatedState
from apps.clusters.services import register_cluster, store_catalog, store_snapshot
from apps.clusters.simulated import store_simulation
from apps.insights.controllers import HistoryController
from apps.policies.models import Pause as PauseRow
from apps.policies.models import PolicyRevision
from apps.policies.services import DEMAND, adopt_waiting_policies, save_policy
from apps.replays.controllers import DemandRecorder
from apps.runs.services import save_past_run
from karpweb.core.disruption.state import RunState
from karpweb.core.forecast.cycles import SLOT_SECONDS
from karpweb.core.forecast.forecaster import Forecaster
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DAY, DEFAULT_POLICY, HOUR, MINUTE, Drift, Mode, Policy, Window
from karpweb.simulation.replay.playing import stage
from karpweb.simulation.replay.variants import CURRENT, PolicyVariant
from karpweb.simulation.scenarios import demo
from karpweb.simulation.scenarios.demand import Pause, SetPolicy

ACTOR = "demo"
HISTORY_SECONDS = 7 * DAY
OBSERVE_SECONDS = 30 * MINUTE
LOOK_SECONDS = 90 * MINUTE

# Small spot nodes cost little, so an eviction has to be cheap for any of them to be worth removing.
_LAST_WEEK = replace(
    DEFAULT_POLICY,
    mode=Mode.DRIVE,
    interval_seconds=LOOK_SECONDS,
    eviction_cost_usd=0.002,
    payback_time_seconds=30 * MINUTE,
    drift=Drift.MANAGED,
    steering=False,
    forecast=False,
)
# Runs wait for a trigger, so that a visitor finds something to save, and are over in a minute.
_TODAY = replace(
    _LAST_WEEK,
    interval_seconds=None,
    min_node_age_seconds=MINUTE,
    min_pod_age_seconds=0,
    max_evictions_per_run=10,
    max_evictions_per_workload_per_day=None,
    payback_time_seconds=4 * HOUR,
    steering=True,
    forecast=True,
)
_BATCH = replace(
    _LAST_WEEK,
    windows=(Window(allow=False, schedule="0 1 * * *", duration_seconds=3 * HOUR),),
)


def prepare_demo(history_seconds: float = HISTORY_SECONDS) -> Cluster:
    """Creates the demo, or lets an existing one carry on. Safe to call at every start."""
    cluster = register_cluster(DEFAULT_CLUSTER, connection=Cluster.Connection.SIMULATED)
    adopt_waiting_policies(cluster)
    # In one transaction, so that an interrupted first start leaves no half of a week.
    with transaction.atomic():
        if not SimulatedState.objects.filter(cluster=cluster).exists():
            now = time.time()
            store_catalog(cluster, demo.demo_catalog())
            snapshot = _live_through(cluster, now, history_seconds)
            store_simulation(cluster, snapshot, demo_opened_at=now)
            store_snapshot(cluster, snapshot)
    return cluster


def _live_through(cluster: Cluster, opens_at: float, seconds: float) -> Snapshot:
    start = opens_at - seconds
    changes = []
    for at, nodepool, policy in (
        (start, "default", _LAST_WEEK),
        (start, "batch", _BATCH),
        (opens_at - demo.SALE_FROM_SECONDS, "default", _TODAY),
    ):
        _save(cluster, nodepool, policy, at)
        changes.append(SetPolicy(at, nodepool, policy))
    pauses = _save_pauses(cluster, start, opens_at)
    scenario = replace(demo.lead_up(opens_at, seconds), controls=[*changes, *pauses])
    simulated, controller = stage(scenario, PolicyVariant(CURRENT))
    runs: list[RunState] = []
    controller.trigger.soonest_seconds, controller.on_run_ended = LOOK_SECONDS, runs.append
    watch, observations, forecaster = simulated.watch(), [], Forecaster()
    for index in range(round(seconds / SLOT_SECONDS), -1, -1):
        simulated.advance(opens_at - index * SLOT_SECONDS)
        forecaster.observe(simulated.snapshot())
        if index * SLOT_SECONDS % OBSERVE_SECONDS == 0:
            observations.append(watch.poll())
    DEMAND.save(cluster, forecaster.histories())
    # Before the history, which finds in them who removed a node or a pod.
    for run in runs:
        save_past_run(cluster, run)
    demand = DemandRecorder(cluster)
    demand.stretch_seconds = demand.save_every_seconds = DAY
    # All at once, since the recorder also saves by the real clock.
    for recorder in (HistoryController(cluster, present=opens_at), demand):
        for observation in observations:
            recorder.reconcile(observation)
        recorder.flush()
    return observations[-1].snapshot


def _save_pauses(cluster: Cluster, start: float, opens_at: float) -> list[Pause]:
    """Saves the pauses of a release two days ago, if the history reaches back so far."""
    pause = Pause(opens_at - 2 * DAY, opens_at - 2 * DAY + 4 * HOUR)
    if pause.at < start:
        return []
    PauseRow.objects.create(
        cluster=cluster,
        owner=ACTOR,
        reason="Releasing the new checkout",
        duration="4h",
        created_at=datetime.fromtimestamp(pause.at, UTC),
        expires_at=datetime.fromtimestamp(pause.until, UTC),
    )
    return [pause]


def _save(cluster: Cluster, nodepool: str, policy: Policy, at: float) -> None:
    revision = save_policy(cluster, nodepool, policy, actor=ACTOR)
    PolicyRevision.objects.filter(pk=revision.pk).update(created_at=datetime.fromtimestamp(at, UTC))
