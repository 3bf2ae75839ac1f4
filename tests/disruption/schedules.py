"""Plays runs and the mark controller on a simulated cluster, under a seeded mix of faults.

Every write that lands, and every second, is checked against what karpweb promises.
"""

from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from msgspec.structs import replace

from karpweb.core.disruption import driver
from karpweb.core.disruption.holds import HoldRules
from karpweb.core.disruption.mark_controller import MarkController
from karpweb.core.disruption.marks import MarkInputs
from karpweb.core.disruption.pauses import PauseInputs, PauseState
from karpweb.core.disruption.state import Cause, RunState
from karpweb.core.disruption.steering.steerer import SteeringInputs
from karpweb.core.eligibility.inputs import ActivePause
from karpweb.core.model import keys
from karpweb.core.model.objects import Machine
from karpweb.core.policy import HOUR, Drift
from karpweb.simulation.cluster.conditions import Timings
from karpweb.simulation.replay.runs import MemoryStore
from tests import builders as b
from tests.disruption.faults import (
    WRITE_FAULTS,
    Crash,
    FaultyGateway,
    LaggingView,
    Lease,
    Superseded,
    copy_of,
)
from tests.disruption.scenes import random_scene
from tests.simulation.rigged import RiggedCluster

TIMINGS = Timings(
    register_seconds=3,
    initialize_seconds=5,
    terminate_seconds=2,
    pod_start_seconds=2,
    pod_stop_seconds=1,
    interruption_factor=0,
)
TICK_SECONDS = 1.5
STORM_SECONDS = 70
MAX_TICKS = 600
LEASE_SECONDS = 15
OBSERVER = "observer"


@dataclass
class Pause:
    lease: ActivePause
    made_at: float
    is_acknowledged: bool = False
    is_holding: bool = False

    def covers(self, nodepool):
        return self.lease.nodepool in ("", nodepool)


class Schedule:
    def __init__(self, seed):
        self.rng = rng = Random(seed)
        snapshot, policies, self.floors = random_scene(rng)
        self.sim = RiggedCluster(snapshot, b.CATALOG, seed=seed, timings=TIMINGS)
        self.live, self.store = self.sim.world.live, MemoryStore()
        self.store.policies = policies
        # What happened, so that a test can see that the schedules reach what they are meant to.
        self.seen = Counter()
        self.turns, self.due_at, self.in_flight, self.pauses = {}, {}, {}, []
        self.known_runs, self.has_frozen, self.has_restored = set(), False, False
        self.fault_rate = rng.choice([0, 0.05, 0.15, 0.3])
        self.calm_at = self.now + STORM_SECONDS
        self.history, self.lag_ticks = deque([snapshot], maxlen=6), 0
        self.observed, self.unreadable, self.has_seen_stop = snapshot, None, False
        self.restart_observer()
        for pool in policies:
            self.start_run(pool, Cause.FORECAST if rng.random() < 0.15 else Cause.TRIGGER)
        self.sim.world.event_queue.after(rng.uniform(15, 45), self.turn_steering_off)
        for _ in range(rng.randint(0, 4)):
            self.sim.world.event_queue.after(rng.uniform(0, 45), rng.choice(self.events()))

    @property
    def now(self):
        return self.sim.now

    @property
    def is_stormy(self):
        return bool(self.fault_rate) and self.now < self.calm_at

    def play(self):
        for _ in range(MAX_TICKS):
            self.tick()
            is_idle = not (self.store.active or self.pauses or self.live.is_stopped)
            if (
                is_idle
                and self.sim.world.event_queue.is_idle_until(self.now + HOUR)
                and not self.leftovers()
            ):
                return self.seen
        raise AssertionError(f"it never came to rest: {self.leftovers()}, {self.store.active}")

    def tick(self):
        for run in list(self.store.active.values()):
            if self.store.active.get(run.nodepool) is run and self.now >= self.due_at[run.id]:
                self.work(run)
        self.sim.advance(self.now + TICK_SECONDS)
        self.observe()
        self.check_state()

    # karpweb

    def start_run(self, pool, cause=Cause.TRIGGER):
        if pool not in self.store.active:
            name = f"{len(self.known_runs) + 1:08}-{int(self.now)}"
            run = RunState(id=name, nodepool=pool, cause=cause, progressed_at=self.now)
            self.store.active[pool], self.due_at[name] = run, self.now
            self.known_runs.add(name)

    def work(self, saved):
        run, delay = copy_of(saved), 0
        lease, gateway = Lease(self, run), FaultyGateway(self, run)
        with suppress(Crash, Superseded):
            while not delay and run.finished_at is None:
                self.due_at[run.id] = self.now + LEASE_SECONDS
                delay = driver.advance(run, LaggingView(run, gateway, self), lease, gateway)
            self.due_at[run.id] = self.now + delay

    def finish(self, run):
        self.store.finish(run, len(self.live.nodes), self.now)
        self.seen.update(
            [run.status, f"code {run.code}", *["several steps"] * (len(run.steps) > 1)]
        )
        self.seen.update(step.planned.reason for step in run.steps if step.status == "done")
        del self.turns[run.id]
        if run.cause == Cause.FORECAST:
            assert len(run.launches) <= 1 and not (run.evictions or run.removals)
            if run.status == "succeeded":
                claim = self.live.claims[run.launches[0].claim]
                assert claim.deleted_at is None, "a node launched ahead was deleted at once"
                self.seen["launched ahead"] += 1

    def restart_observer(self):
        self.marks = MarkController(FaultyGateway(self, OBSERVER), lambda: self.now)

    def observe(self):
        """A late watch still calls its snapshot current, as the real one does."""
        self.history.append(self.sim.snapshot())
        self.lag_ticks = min(self.lag_ticks, len(self.history) - 1)
        snapshot = replace(self.history[-1 - self.lag_ticks], taken_at=self.now)
        if self.unreadable:
            kind, field = self.unreadable
            snapshot = replace(snapshot, unreadable=frozenset({kind}), **{field: {}})
        if "Namespace" not in snapshot.unreadable:
            self.has_seen_stop = snapshot.is_stopped
        self.observed = snapshot
        self.pauses = [each for each in self.pauses if self.now < each.lease.expires_at]
        self.store.pauses = [each.lease for each in self.pauses]
        try:
            inputs = self.mark_inputs(snapshot)
            self.marks.steering.lift(snapshot, inputs.holds.paused)
            self.marks.reconcile(snapshot, inputs)
            for pause in self.pauses:
                self.check_pause(pause, snapshot)
        except Crash:
            self.restart_observer()

    def mark_inputs(self, snapshot):
        paused = {each.nodepool for each in self.store.pauses} | set([""] * snapshot.is_stopped)
        return MarkInputs(
            holds=HoldRules(policies=self.store.policies, paused=frozenset(paused), now=self.now),
            active_runs=frozenset(run.id for run in self.store.active.values()),
            steering=SteeringInputs(
                policies=self.store.policies, catalog=b.CATALOG, paused=frozenset(paused)
            ),
        )

    def check_pause(self, pause, snapshot):
        self.acknowledge(pause)
        working = {run.id: run.nodepool for run in self.store.active.values() if run.steps}
        lease = pause.lease
        inputs = PauseInputs(
            lease.nodepool, lease.expires_at, pause.made_at, pause.is_holding, working
        )
        is_holding = self.marks.check_pause(inputs, snapshot).state == PauseState.HOLDING
        if is_holding and not pause.is_holding:
            self.seen["holding"] += 1
            nodes = (node for node in self.live.nodes.values() if node.nodepool)
            covered = [n for n in nodes if pause.covers(n.nodepool) and n.deleted_at is None]
            unheld = [node.name for node in covered if not is_held(node)]
            assert not unheld, f"a pause is holding, but {unheld} are not held"
        pause.is_holding = is_holding

    def acknowledge(self, pause):
        writes = self.in_flight.values()
        if not any(pause.covers(pool) and self.now < until for pool, until in writes):
            pause.is_acknowledged = True

    # What goes wrong

    def events(self):
        return [
            *(self.pause, self.pause, self.pause_twice, self.stop, self.scale_up, self.delay_watch),
            *(self.hide_a_kind, self.restore_backup, self.unlabel_launch, self.trigger),
        ]

    def next_fault(self, writer, name):
        # The rare writes fail more often, so that every fault meets each of them.
        rate = self.fault_rate * (3 if name in ("scale", "create_claim") else 1)
        if not self.is_stormy or self.rng.random() >= rate:
            return None
        fault = self.rng.choice(WRITE_FAULTS)
        # The stated limit: a worker that freezes between its last check and an eviction sends it.
        is_out_of_scope = fault == "frozen" and (name == "evict" or self.has_frozen)
        if is_out_of_scope or (writer is OBSERVER and fault in ("frozen", "paused-meanwhile")):
            return None
        self.seen.update([fault, f"{fault} {name}"])
        return fault

    def go_on_without_this_worker(self):
        self.has_frozen = True
        if self.rng.random() < 0.5:
            self.pause()
        for _ in range(self.rng.randint(12, 30)):
            self.tick()

    def pause(self, seconds=None):
        pool = self.rng.choice(["", *self.store.policies])
        expires_at = self.now + (seconds or self.rng.uniform(10, 40))
        self.pauses.append(Pause(ActivePause(nodepool=pool, expires_at=expires_at), self.now))
        self.store.pauses = [each.lease for each in self.pauses]
        self.acknowledge(self.pauses[-1])

    def pause_twice(self):
        self.delay_watch()
        self.pause(seconds=20)
        self.sim.world.event_queue.after(20 + self.rng.uniform(0, 4), self.pause)

    def stop(self):
        self.sim.set_stopped(True)
        self.sim.world.event_queue.after(self.rng.uniform(5, 30), self.sim.set_stopped, False)
        if self.rng.random() < 0.5:
            self.sim.world.event_queue.after(self.rng.uniform(2, 5), self.hide_a_kind)

    def scale_up(self):
        key = "shop/Deployment/web"
        self.sim.workloads.scale(key, self.sim.get_workload(key).replicas + self.rng.randint(1, 4))

    def delay_watch(self):
        self.lag_ticks = self.rng.randint(1, 4)

    def hide_a_kind(self):
        self.unreadable = self.rng.choice([("NodePool", "nodepools"), ("Namespace", "namespaces")])
        self.sim.world.event_queue.after(self.rng.uniform(5, 20), setattr, self, "unreadable", None)

    def restore_backup(self):
        """The database forgets the runs that are under way."""
        for run in self.store.active.values():
            self.turns.pop(run.id, None)
            self.known_runs.discard(run.id)
            self.has_restored = True
        self.store.active.clear()

    def unlabel_launch(self):
        for node in self.sim.list_nodes():
            if keys.RUN in node.annotations and node.ready and node.deleted_at is None:
                labels = {key: it for key, it in node.labels.items() if key != keys.NODEPOOL}
                self.sim.put(replace(node, labels=labels))
                self.pause()

    def turn_steering_off(self):
        policies = self.store.policies.items()
        self.store.policies = {name: replace(each, steering=False) for name, each in policies}

    def trigger(self):
        self.start_run(self.rng.choice(list(self.store.policies)))

    # The promises

    def land(self, writer, name, args, kwargs, under_stop):
        subject = args[0]
        before = self.stored(subject)
        pods = self.pods_on(subject.node_name) if name == "delete_claim" else []
        answer = getattr(self.sim, name)(*args, **kwargs)
        self.seen[name] += 1
        if name == "delete_claim" and before is not None and before.deleted_at is None:
            assert not pods, f"{subject.name} was deleted with pods on it"
        if isinstance(before, Machine) and name != "delete_claim":
            self.check_hold(before, self.stored(subject), under_stop)
        if name == "evict" and answer == "evicted":
            self.check_first_pod(writer)
        if name == "annotate_pod":
            assert subject.labels["app"] != "own", "a user's deletion cost was overridden"
            assert not (under_stop and any(args[1].values())), "a pod was marked under the stop"
        if writer is not OBSERVER:
            self.check_pauses(writer, name, subject, answer)
        self.check_state()
        return answer

    def check_pauses(self, run, name, subject, answer):
        for pause in (each for each in self.pauses if each.covers(run.nodepool)):
            if name == "evict" and answer == "evicted":
                assert not pause.is_acknowledged, "a pod was evicted after a pause was acknowledged"
            is_removal = name == "delete_claim" and keys.RUN not in subject.annotations
            # A frozen worker sends one write when it wakes, and a forgotten run's may land late.
            if (name == "scale" or is_removal) and not (self.has_frozen or self.has_restored):
                assert not pause.is_holding, f"{name} on {subject.name} while a pause was holding"

    def check_first_pod(self, run):
        """A rotation takes no second pod until its first has come back."""
        if run.step.planned.is_rotation and not any(it.settled_at for it in run.evictions):
            assert len(run.evictions) <= 1, "a rotation went on before its first pod was Ready"

    def check_hold(self, before, after, under_stop):
        is_registered = "Registered" in getattr(before, "conditions", ())
        if not is_held(before) or is_held(after) or is_registered or not before.nodepool:
            return
        pool = self.live.nodepools[before.nodepool]
        assert not self.must_hold(pool), f"{before.name} lost the hold of drive mode"
        assert not under_stop, "a hold was lifted under the stop"
        for pause in self.pauses:
            assert not (pause.is_holding and pause.covers(pool.name)), "a pause lost a hold"

    def must_hold(self, pool):
        is_managed = self.store.policies[pool.name].drift == Drift.MANAGED
        return is_managed or pool.consolidate_after != "Never"

    def check_state(self):
        pods = self.live.pods.values()
        ready = Counter(pod.labels["app"] for pod in pods if pod.ready and pod.deleted_at is None)
        for app, floor in self.floors.items():
            # A restored database knows nothing of the last eviction, so only the PDB is left.
            if not self.has_restored or f"shop/{app}" in self.live.disruption_budgets:
                assert ready[app] >= floor, f"{app} is down to {ready[app]} Ready pods"

    def leftovers(self):
        live, found = self.live, []
        for each in (
            *live.nodes.values(),
            *live.claims.values(),
            *live.workloads.values(),
            *live.pods.values(),
        ):
            marks = [
                *each.labels,
                *each.annotations,
                *(it.key for it in getattr(each, "taints", ())),
            ]
            pool = live.nodepools.get(each.labels.get(keys.NODEPOOL))
            if pool and self.must_hold(pool) and each.name in live.nodes:
                found += [] if is_held(each) else [f"{each.name} has no hold"]
                marks = [mark for mark in marks if mark not in (keys.HELD, keys.DO_NOT_DISRUPT)]
            ours = (it for it in marks if it.startswith(keys.PREFIX) or it == keys.DO_NOT_DISRUPT)
            found += (f"{each.name}: {mark}" for mark in ours)
        if "solo" in self.floors and live.workloads["shop/Deployment/solo"].replicas != 1:
            found.append("solo is still surged")
        return found

    def stored(self, subject):
        if not isinstance(subject, Machine):
            return None
        return self.live.claims.get(subject.name) or self.live.nodes.get(subject.name)

    def pods_on(self, node_name):
        return [pod for pod in self.live.pods.values() if node_name and pod.node_name == node_name]


def is_held(machine):
    return machine.annotations.get(keys.DO_NOT_DISRUPT) == "true"


def play(seeds):
    """Returns how often each fault, write and outcome occurred."""
    seen = Counter()
    for seed in seeds:
        try:
            seen += Schedule(seed).play()
        except Exception as error:
            error.add_note(f"Schedule({seed}).play()")
            raise
    return seen
