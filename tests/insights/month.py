"""A cluster of any size with 30 days behind it, written through the real recorder.

Each node holds 30 pods, and there are two workloads a node and a namespace for every five nodes.
A busy day replaces a fifth of the nodes and 20 pods for each node.
"""

import itertools
import random
import time
import uuid
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from apps.capacity.spot import store_spot_summary
from apps.clusters.services import register_cluster, store_catalog, store_snapshot
from apps.insights.controllers import HistoryController
from apps.policies.models import Pause
from apps.policies.services import policies_of, save_policy
from apps.replays.models import Replay, Status
from apps.replays.services import ReplayRequest, start_replay
from apps.replays.trials import close
from apps.runs.assessment_store import store_assessment
from apps.runs.models import Assessment, Eviction, Run, Step, StepNode
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.model import keys
from karpweb.core.model.gateway import Observation
from karpweb.core.model.objects import Pod
from karpweb.core.model.snapshot import Change
from karpweb.core.planner import Effort
from karpweb.core.planner.decide import decide
from karpweb.core.pricing.catalog import Catalog
from karpweb.simulation.replay.playing import replay
from karpweb.simulation.scenarios.library import build_scenario
from tests import builders

DAY = 86400
POOLS = ("default", "batch", "edge")
WORKLOAD = "team-0/Deployment/app-0"
PAGES = [
    "/",
    "/clusters/",
    "/clusters/add/",
    "/clusters/{cluster}/remove/",
    "/report/",
    "/report/export/",
    "/nodes/",
    "/nodes/?q=app-19",
    "/nodes/blockers/",
    "/nodes/blockers/?by=namespace",
    "/nodes/named/{node}/",
    "/runs/",
    "/runs/{run}/",
    "/policies/",
    "/policies/default/",
    "/schedule/",
    "/churn/?range=30d",
    "/spot/?range=30d",
    "/cost/?range=30d",
    "/workload/?range=30d",
    "/workload/?range=30d&name=app",
    f"/workload/?range=30d&name={WORKLOAD}",
    "/cost/export/?range=30d",
    "/strategies/",
    "/prices/",
    "/replays/",
    "/replays/{replay}/",
]
CATALOG = Catalog(
    offerings=tuple(
        replace(offering, capacity_type=kind, usd_per_hour=offering.usd_per_hour * part)
        for offering in builders.CATALOG.offerings
        for kind, part in ((keys.ON_DEMAND, 1), (keys.SPOT, 0.35))
    )
)


class Month:
    def __init__(self, nodes, *, name="default", step_seconds=3 * 3600, busyness=1.0):
        self.cluster = register_cluster(name, connection="in-cluster")
        self.size, self.step_seconds = nodes, step_seconds
        self.steps_share = busyness * step_seconds / DAY
        self.rng, self.serials = random.Random(1), itertools.count()
        self.now = time.time() - 30 * DAY
        self.changes, self.run, self.plan = [], None, None
        self.snapshot = self._first_snapshot()
        store_catalog(self.cluster, CATALOG)
        night = {"action": "allow", "schedule": "0 22 * * *", "duration": "8h"}
        for pool in POOLS:
            spec = {"mode": "drive", "windows": [night]}
            revision = save_policy(self.cluster, pool, spec, actor="test")
            revision.created_at = self._moment()
            revision.save()

    def record(self):
        recorder, steps = (
            HistoryController(self.cluster, present=time.time()),
            30 * DAY // self.step_seconds,
        )
        recorder.reconcile(Observation(self.snapshot, [], True))
        for step in range(steps):
            self.now += self.step_seconds
            self.changes = []
            self._replace_nodes(self._how_many(self.size / 5))
            self._turn_pods_over(self._how_many(self.size * 14))
            self.snapshot = self.snapshot.changed([], self.now)
            recorder.reconcile(Observation(self.snapshot, self.changes, step == steps // 2))
        self.recorder = recorder
        self.touch()
        for day in range(30):
            start = self._moment() - timedelta(days=day)
            times = {"created_at": start, "expires_at": start + timedelta(hours=1)}
            Pause.objects.create(cluster=self.cluster, owner="ci", reason="release", **times)
        return self

    def touch(self):
        """Store it afresh at the present time, as the observer and the workers would."""
        self.now = time.time()
        self.snapshot = self.snapshot.changed([], self.now)
        self.recorder.reconcile(Observation(self.snapshot, [], False))
        self.recorder.flush()
        if self.plan is not None:
            self._store_assessment()
            store_spot_summary(self.cluster)
        # Last, so that no page finds it already decoded for the spot summary.
        store_snapshot(self.cluster, self.snapshot)

    def assess(self, effort=Effort.DEFAULT):
        """Also gives the last run the plan for one pool, as a real run would have."""
        plan_inputs = PlanInputs(now=self.now, hypothetical=True)
        plan = decide(self.snapshot, CATALOG, policies_of(self.cluster), plan_inputs, effort=effort)
        self.plan = plan
        Assessment.objects.create(cluster=self.cluster)
        self._store_assessment()
        steps = tuple(step for step in plan.steps if step.nodepool == self.run.nodepool)
        self.run.plan = msgspec.to_builtins(replace(plan, steps=steps))
        self.run.save()
        return self

    def replay(self):
        """Of a built-in scenario, since a result is as large whatever was replayed."""
        asked = ReplayRequest(source=Replay.Source.SCENARIO, scenario="sawtooth", days=0.05)
        self.replayed = start_replay(self.cluster, asked, actor="test")
        scenario = build_scenario(asked.scenario, asked.seed, CATALOG, asked.days)
        for trial in self.replayed.trials.all():
            trial.outcome = msgspec.to_builtins(replay(scenario, trial.variant))
            trial.status, trial.progress = Status.SUCCEEDED, 1.0
            trial.save()
        close(self.replayed.pk, Status.SUCCEEDED)
        return self

    def pages(self):
        """Addresses by their patterns."""
        node = next(iter(self.snapshot.nodes))
        names = {"node": node, "run": self.run.pk, "replay": self.replayed.pk}
        names["cluster"] = self.cluster.name
        cluster = f"cluster={self.cluster.name}"
        return {p: f"{p.format(**names)}{'&' if '?' in p else '?'}{cluster}" for p in PAGES}

    def _store_assessment(self):
        stamp = {"made_at": self._moment(), "inputs": uuid.uuid4().hex}
        store_assessment(self.cluster, self.snapshot, (self.plan, self.plan), **stamp)

    def _moment(self):
        return datetime.fromtimestamp(self.now, UTC)

    def _how_many(self, a_day):
        return int(a_day * self.steps_share + self.rng.random())

    def _node(self, pool):
        number = next(self.serials)
        labels = {keys.CAPACITY_TYPE: keys.SPOT} if number % 2 else {}
        place = {"pool": pool, "zone": builders.ZONES[number // 3 % 3], "labels": labels}
        return builders.node(f"node-{number}", "m5.4xlarge", **place, created_at=self.now)

    def _first_snapshot(self):
        nodes = [self._node(POOLS[number % 3]) for number in range(self.size)]
        objects = []
        for number in range(2 * self.size):
            hosts = [self.rng.choice(nodes).name for _ in range(15)]
            marks = {keys.SPOT_PERCENTAGE: "50"} if number % 10 == 1 else {}
            marks |= {keys.DO_NOT_DISRUPT: "true"} if number % 200 == 2 else {}
            namespace, shape = f"team-{number // 10}", builders.spec(cpu=100 * (1 + number % 5))
            objects += builders.deployment(
                f"app-{number}", hosts, pod_spec=shape, namespace=namespace, annotations=marks
            )
        objects = [replace(each, created_at=self.now) for each in objects]
        objects = [replace(e, started_at=self.now) if isinstance(e, Pod) else e for e in objects]
        return builders.cluster(nodes, objects, taken_at=self.now)

    def _apply(self, changes):
        self.changes += changes
        self.snapshot = self.snapshot.changed(changes)

    def _recreated(self, pod, node_name, reason=""):
        name = f"{pod.labels['app']}-{next(self.serials)}x"
        new = replace(pod, name=name, uid=name, node_name=node_name, started_at=self.now)
        return [Change(replace(pod, disruption_reason=reason), None), Change(None, new)]

    def _replace_nodes(self, count):
        if self.run is None:
            count = max(count, 1)
        changes, snapshot = [], self.snapshot
        for old in self.rng.sample(list(snapshot.nodes.values()), count):
            claim, new, pods = (
                snapshot.claim_of(old),
                self._node(old.nodepool),
                snapshot.pods_on(old.name),
            )
            reason = self.rng.choice(["ours", "ours", "Underutilized", "Drifted", ""])
            if reason == "ours" or self.run is None:
                reason = ""
                self._store_run(old, claim, pods)
            changes.append(
                Change(claim, replace(claim, disruption_reason=reason, deleted_at=self.now))
            )
            for pod in pods:
                changes += self._recreated(pod, new.name, "EvictionByEvictionAPI")
            changes += [Change(old, None), Change(claim, None)]
            changes += [Change(None, builders.claim_for(new)), Change(None, new)]
        self._apply(changes)

    def _store_run(self, node, claim, pods):
        at = self._moment()
        times = {"created_at": at, "started_at": at, "finished_at": at}
        ended = {"status": "succeeded", "phase": "ended", "requested_by": "schedule"}
        self.run = Run.objects.create(
            cluster=self.cluster, nodepool=node.nodepool, **ended, **times
        )
        spec = {"nodepool": node.nodepool, "remove": [node.name]}
        step = Step.objects.create(run=self.run, number=1, status="done", spec=spec)
        names = {"planned_name": node.name, "node": node.name, "claim": claim.name}
        StepNode.objects.create(step=step, action="remove", state="deleted", changed_at=at, **names)
        settled = {"run": self.run, "step": step, "state": "settled", "node": node.name, "at": at}
        Eviction.objects.bulk_create(
            Eviction(
                pod=pod.key, pod_uid=pod.uid, workload=self.snapshot.workload_key(pod), **settled
            )
            for pod in pods
        )

    def _turn_pods_over(self, count):
        """Each workload that loses a pod scales down by one, and up again at the next step."""
        snapshot, changes = self.snapshot, []
        for workload in snapshot.workloads.values():
            if workload.replicas < 15:
                changes.append(Change(workload, replace(workload, replicas=15, ready_replicas=15)))
        for pod in self.rng.sample(list(snapshot.pods.values()), count):
            whole = replace(snapshot.workload_of(pod), replicas=15, ready_replicas=15)
            changes.append(Change(whole, replace(whole, replicas=14, ready_replicas=14)))
            changes += self._recreated(pod, pod.node_name)
        self._apply(changes)
