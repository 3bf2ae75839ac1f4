"""The controllers, on a simulated cluster whose clock the test moves."""

from concurrent.futures import Executor
from datetime import UTC, datetime

import pytest
from django.db import OperationalError, connection
from msgspec.structs import replace

from apps.clusters.observer import ClusterObserver, Observer
from apps.clusters.services import register_cluster, store_catalog, store_snapshot
from apps.doctor.examination import _check_our_work
from apps.policies import controllers, pauses, released, services
from apps.runs.controllers import DatabaseMarkController
from karpweb.core.disruption import mark_controller
from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterConflict, ClusterForbidden
from karpweb.core.model.gateway import Observation
from karpweb.core.model.objects import Budget, Taint
from karpweb.core.policy import Mode, SingleReplica
from tests import builders as b
from tests.simulation.rigged import RiggedCluster

PROTECTED = {keys.DO_NOT_DISRUPT: "true"}
HELD = PROTECTED | {keys.HELD: "true"}
DRIFTED = frozenset({"Launched", "Registered", "Initialized", "Drifted"})


class Scene:
    def __init__(self, cluster, monkeypatch, *parts):
        self.cluster, self.sim = cluster, RiggedCluster(b.cluster(*parts), b.CATALOG)
        sim = self.sim

        class Clock(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.fromtimestamp(sim.now, UTC)

        monkeypatch.setattr("django.utils.timezone.datetime", Clock)
        monkeypatch.setattr("apps.runs.controllers.gateway_for", lambda _: sim)
        monkeypatch.setattr(released, "MAX_BACKOFF_SECONDS", 0)
        store_catalog(cluster, b.CATALOG)
        store_snapshot(cluster, sim.snapshot())
        self.restart()

    def restart(self):
        self.watch = self.sim.watch()
        self.controllers = [
            controllers.TimerController(self.cluster),
            DatabaseMarkController(self.cluster),
        ]

    def look(self, after=0):
        self.sim.advance(self.sim.now + after)
        for _ in range(2):
            observation = self.watch.poll(0)
            for controller in self.controllers:
                controller.reconcile(observation)
        return self

    def show(self, snapshot):
        """Gives the mark controller this snapshot, whatever the cluster is like by now."""
        self.controllers[-1].reconcile(Observation(snapshot, (), gap=False))
        return self

    def policy(self, **fields):
        services.save_policy(self.cluster, "default", b.policy(**fields), actor="test")
        return self.look()

    def pause(self, pool=None):
        return pauses.create_pause(self.cluster, pool, duration_seconds=900, reason="r", owner="ci")

    def state(self, pause):
        self.look()
        pause.refresh_from_db()
        return pause.state

    def marks(self, name):
        return self.sim.get_node(name).annotations

    @property
    def held(self):
        return {node.name for node in self.sim.list_nodes() if keys.HELD in node.annotations}


@pytest.fixture
def scene_of(cluster, monkeypatch):
    return lambda *parts: Scene(cluster, monkeypatch, *parts)


def test_an_install_that_only_observes_writes_nothing(scene_of):
    scene = scene_of(b.node("a"), b.node("theirs", annotations=HELD))
    before = scene.sim.list_nodes()
    assert scene.policy(mode=Mode.OBSERVE).sim.list_nodes() == before


def test_a_pause_holds_its_pool_and_gives_back_what_it_found(scene_of):
    found = {"a": {}, "mine": PROTECTED, "open": {keys.DO_NOT_DISRUPT: "false"}}
    nodes = [b.node(name, annotations=marks) for name, marks in found.items()]
    scene = scene_of(nodes, b.claim_for(nodes[0], conditions=DRIFTED), b.node("g", pool="gpu"))
    pause = scene.pause("default")
    assert (scene.state(pause), pause.held_nodes, scene.held) == ("holding", 3, {"a", "open"})
    scene.restart()
    scene.look(after=900)
    assert {name: scene.marks(name) for name in found} == found


@pytest.mark.parametrize("ending", ["holds", "waits", "ends"])
def test_a_new_pause_wakes_the_observer_of_its_cluster_for_a_while(scene_of, monkeypatch, ending):
    monkeypatch.setattr(ClusterObserver, "run", lambda self: self.stopping.wait(60))
    scene, observer = scene_of(b.node("a")), Observer([DatabaseMarkController])
    register_cluster("other", connection="kubeconfig", kubeconfig="unused")
    observer.lead()

    def woken():
        for thread in observer.threads.values():
            thread.is_urgent.clear()
        observer.wake_urgent()
        return [it.cluster for it in observer.threads.values() if it.is_urgent.is_set()]

    assert woken() == []
    pause = scene.pause()
    assert woken() == [scene.cluster]
    if ending == "holds":
        assert scene.state(pause) == "holding"
    elif ending == "waits":
        scene.sim.advance(scene.sim.now + 60)
    else:
        pauses.end_pause(pause, "ci")
    assert woken() == []
    observer.resign()


def test_a_cluster_pause_covers_later_pools_and_unregistered_claims(scene_of):
    scene = scene_of(b.node("other", pool=""))
    scene.pause()
    scene.sim.put(b.nodepool("later"))
    scene.sim.put(b.pod("big", "", spec=b.spec(6000), phase="Pending", ready=False))
    [claim] = scene.look(after=15).sim.list_claims("later")
    assert "Registered" not in claim.conditions and claim.annotations.items() >= HELD.items()
    assert len(scene.look(after=60).held) == 1 and "other" not in scene.held


def test_holds_last_until_the_last_pause_ends_and_a_kept_node_stays_protected(scene_of):
    scene = scene_of(b.node("a"), b.node("kept", annotations={keys.KEEP: "true"}))
    first, second = scene.pause(), scene.pause("default")
    pauses.end_pause(first, "ci")
    assert scene.look().held == {"a", "kept"}
    pauses.end_pause(second, "ci")
    assert scene.look().held == set() and scene.marks("kept").items() >= PROTECTED.items()


def test_a_pause_is_not_holding_while_a_node_drains(scene_of):
    scene = scene_of(b.node("a", taints=(Taint(keys.DISRUPTED_TAINT, "NoSchedule"),)))
    pause = scene.pause()
    assert (scene.state(pause), pause.draining) == ("pending", ["a"])
    assert scene.look(after=601).state(pause) == "unenforced"
    scene.sim.update_node(scene.sim.get_node("a"), taints=[])
    assert scene.state(pause) == "holding"


def test_a_read_only_install_leaves_a_pause_unenforced(scene_of, cluster):
    scene = scene_of(b.node("a"))
    scene.sim.faults.read_only = True
    pause = scene.pause()
    assert scene.state(pause) == "unenforced" and "read-only" in pause.cause
    assert services.hold_fault(cluster) == pause.cause


def test_the_emergency_stop_holds_karpenter_too(scene_of):
    scene = scene_of(b.node("a"))
    scene.sim.set_stopped(True)
    assert scene.look().held == {"a"}
    scene.sim.set_stopped(False)
    assert scene.look().held == set()


def test_drive_holds_while_karpenter_consolidates_but_lets_drift_through(scene_of):
    pool, old = b.nodepool(consolidate_after="30s"), b.node("old")
    ours = b.node("ours", annotations=HELD | {keys.RUN: "7"})
    scene = scene_of(pool, b.node("a"), old, b.claim_for(old, conditions=DRIFTED), ours)
    assert scene.policy(mode=Mode.DRIVE).held == {"a", "ours"}
    scene.sim.put(replace(pool, consolidate_after="Never"))
    assert scene.look().held == {"ours"}


def test_gate_releases_a_node_only_while_nothing_blocks_it(scene_of):
    scene = scene_of(b.node("empty"), b.node("lone"), b.deployment("one", ["lone"]))
    scene.policy(mode=Mode.GATE, empty_after_seconds=30, single_replica=SingleReplica.SURGE)
    assert scene.look(after=29).held == {"empty", "lone"}
    assert scene.look(after=1).held == {"lone"}
    scene.restart()
    assert scene.look().held == {"empty", "lone"}


def test_a_trigger_in_gate_mode_lifts_only_the_timers_for_a_while(scene_of, cluster):
    scene = scene_of(b.node("a"), b.node("young", created_at=b.NOW))
    scene.policy(mode=Mode.GATE, empty_after_seconds=9000, min_node_age_seconds=9000)
    until = services.lift_timer_holds(cluster, "default", "ada")
    assert scene.look().held == {"young"}
    assert scene.look(after=until.timestamp() - b.NOW).held == {"a", "young"}


def test_evictions_are_remembered_over_a_restart(scene_of, cluster):
    scene = scene_of(b.node("a"), b.deployment("web", "aa")).look()
    scene.sim.evict(scene.sim.list_pods()[0])
    scene.look(after=30).restart()
    activity = services.plan_inputs_of(cluster, scene.look(after=30).sim.now).activity
    assert len(activity.evictions["shop/Deployment/web"]) == 1


def test_nodes_that_refuse_a_hold_neither_flood_the_cluster_nor_starve_the_others(monkeypatch):
    monkeypatch.setattr(mark_controller, "RETRY_SECONDS", 0)
    sent, snapshot = [], b.cluster(list(map(b.node, "abcdefgh")))

    class Refusing:
        def update_node(self, node, **changes):
            sent.append(node.name)
            raise ClusterForbidden("denied")

    controller = mark_controller.MarkController(Refusing(), lambda: b.NOW)
    for _ in range(2):
        controller.hold(snapshot, frozenset({""}))
    assert sent == list("abcdef") and controller.error_of(b.node("h"))


@pytest.mark.parametrize(
    ("kind", "field"), [("NodePool", "nodepools"), ("Namespace", "namespaces")]
)
def test_no_hold_is_lifted_while_a_kind_is_unreadable(scene_of, kind, field):
    scene = scene_of(b.nodepool(consolidate_after="0s"), b.node("a"), b.node("b"))
    if kind == "NodePool":
        scene.policy(mode=Mode.DRIVE)
    else:
        scene.sim.set_stopped(True)
    assert scene.look().held == {"a", "b"}
    scene.show(replace(scene.sim.snapshot(), unreadable=frozenset({kind}), **{field: {}}))
    assert scene.held == {"a", "b"}


def test_a_new_node_is_held_in_drive_mode_while_nodepools_are_unreadable(scene_of):
    scene = scene_of(b.nodepool(consolidate_after="0s"), b.node("a")).policy(mode=Mode.DRIVE)
    scene.sim.put(replace(scene.sim.get_node("a"), annotations={}))
    scene.show(replace(scene.sim.snapshot(), unreadable=frozenset({"NodePool"}), nodepools={}))
    assert scene.held == {"a"}


def test_no_hold_is_lifted_by_a_stale_snapshot(scene_of):
    scene = scene_of(b.node("a"))
    scene.pause()
    old = scene.look().sim.snapshot()
    scene.sim.advance(scene.sim.now + 901)
    assert scene.show(old).held == {"a"}
    assert scene.look().held == set()


@pytest.mark.parametrize("mode", [Mode.DRIVE, Mode.GATE])
@pytest.mark.parametrize("reasons", [("Drifted",), ()])
def test_a_drifted_node_keeps_its_hold_while_a_budget_forbids_drift(scene_of, mode, reasons):
    by_day = Budget("0", schedule="0 0 * * *", duration="8h", reasons=reasons)
    pool, old = b.nodepool(consolidate_after="0s", budgets=(by_day,)), b.node("old")
    scene = scene_of(pool, old, b.claim_for(old, conditions=DRIFTED))
    assert scene.policy(mode=mode, min_node_age_seconds=30 * 86400).held == {"old"}
    assert scene.look(after=8 * 3600).held == set()


def test_a_pause_is_not_holding_by_a_snapshot_older_than_our_own_release(scene_of):
    scene = scene_of(b.node("a"))
    first = scene.pause()
    assert scene.state(first) == "holding"
    before_the_release = scene.sim.snapshot()
    pauses.end_pause(first, "ci")
    assert scene.show(before_the_release).held == set()
    second = scene.pause()
    scene.show(before_the_release)
    second.refresh_from_db()
    assert second.state == "pending"
    assert (scene.state(second), scene.held) == ("holding", {"a"})


def test_one_lost_write_does_not_make_an_old_pause_unenforced(scene_of, monkeypatch):
    scene = scene_of(b.node("a"))
    pause = scene.pause()
    assert scene.look(after=660).state(pause) == "holding"
    scene.sim.put(replace(scene.sim.get_node("a"), annotations={}))

    def conflict(*args, **kwargs):
        raise ClusterConflict("the kubelet wrote first")

    with monkeypatch.context() as patch:
        patch.setattr(scene.sim, "update_node", conflict)
        assert (scene.state(pause), scene.state(pause)) == ("pending", "pending")
    assert scene.look(after=5).state(pause) == "holding"


def test_a_fault_in_the_rules_of_gate_mode_stops_no_pause(scene_of, monkeypatch):
    scene = scene_of(b.node("a"), b.node("g", pool="gpu")).policy(mode=Mode.GATE)
    monkeypatch.setattr(released, "released_nodes", lambda *_: 1 / 0)
    assert (scene.state(scene.pause("gpu")), scene.held) == ("holding", {"a", "g"})


def test_without_the_database_the_stop_and_known_pauses_hold_and_nothing_is_lifted(
    scene_of, monkeypatch
):
    scene = scene_of(b.node("a"), b.node("g", pool="gpu"))
    scene.pause("default")
    scene.look().sim.put(replace(scene.sim.get_node("a"), annotations={}))

    def refuse(*_):
        raise OperationalError("the database is gone")

    monkeypatch.setattr("apps.clusters.controller.connection.close", lambda: None)
    with connection.execute_wrapper(refuse):
        for stopped, held in [(False, {"a"}), (True, {"a", "g"}), (False, {"a", "g"})]:
            scene.sim.set_stopped(stopped)
            with pytest.raises(OperationalError):
                scene.show(scene.sim.snapshot())
            assert scene.held == held
    assert scene.look().held == {"a"}


def test_nothing_is_written_or_lifted_while_another_installation_owns_the_marks(scene_of, cluster):
    taint = Taint(keys.CONSOLIDATING_TAINT, "NoSchedule", "their-run")
    scene = scene_of(b.node("a"), b.node("theirs", annotations=HELD, taints=(taint,)))
    cluster.other_installation = "karpweb at elsewhere manages this cluster."
    before, pause = scene.sim.list_nodes(), scene.pause()
    assert scene.policy(mode=Mode.DRIVE).look(after=120).state(pause) == "unenforced"
    assert (pause.cause, scene.sim.list_nodes()) == (cluster.other_installation, before)


def test_an_unknown_runs_taints_go_at_once_and_its_other_marks_once_we_act(scene_of, cluster):
    taint = Taint(keys.CONSOLIDATING_TAINT, "NoSchedule", "7")
    used, unused = (b.node(name, annotations=HELD | {keys.RUN: "7"}) for name in ("used", "unused"))
    deployment, *rest = b.deployment("solo", ["used"] * 2)
    scene = scene_of(
        b.node("a", annotations=HELD, taints=(taint,)),
        [used, unused, *(b.claim_for(it, annotations=it.annotations) for it in (used, unused))],
        [replace(deployment, labels={keys.SURGED: "7"}), *rest],
    )
    for _ in range(11):
        scene.look(after=5)
    found = {node.name: (node.annotations, node.taints) for node in scene.sim.list_nodes()}
    assert found == {
        "a": (HELD, ()),
        "used": (used.annotations, ()),
        "unused": (used.annotations, ()),
    }
    assert scene.sim.get_workload("shop/Deployment/solo").replicas == 2
    store_snapshot(cluster, scene.sim.snapshot())
    (finding,) = (each for each in _check_our_work(cluster) if each.code == "marks-left")
    assert "shop/Deployment/solo" in finding.message

    scene.policy(mode=Mode.DRIVE)
    for _ in range(11):
        scene.look(after=5)
    assert {node.name: node.annotations for node in scene.sim.list_nodes()} == {"a": {}, "used": {}}
    solo = scene.sim.get_workload("shop/Deployment/solo")
    assert (solo.replicas, solo.labels) == (1, {})


@pytest.mark.parametrize("mode", [Mode.DRIVE, Mode.GATE])
def test_no_more_drifted_nodes_lose_their_holds_than_the_budget_for_drift_allows(scene_of, mode):
    one_at_a_time = (Budget("1", reasons=("Drifted",)), Budget("50%"))
    nodes = [b.node(f"n{number}") for number in range(6)]
    claims = [b.claim_for(node, conditions=DRIFTED) for node in nodes]
    scene = scene_of(b.nodepool(consolidate_after="0s", budgets=one_at_a_time), nodes, claims)
    scene.policy(mode=mode)
    names, turns = {node.name for node in nodes}, set()
    for _ in range(30):
        (unheld,) = names - scene.look(after=600).held
        turns.add(unheld)
    assert turns == names
    scene.sim.put(
        replace(scene.sim.get_node(unheld), taints=(Taint(keys.DISRUPTED_TAINT, "NoSchedule"),))
    )
    assert scene.look().held >= names - {unheld}


def test_a_surge_that_may_not_be_undone_does_not_fail_a_pause(scene_of, monkeypatch):
    deployment, *rest = b.deployment("solo", ["a"] * 2)
    scene = scene_of(b.node("a"), replace(deployment, labels={keys.SURGED: "7"}), rest)

    def refuse(*args, **kwargs):
        raise ClusterForbidden("cannot patch deployments")

    monkeypatch.setattr(scene.sim, "scale", refuse)
    pause = scene.pause()
    assert (scene.state(pause), scene.look(after=15).state(pause)) == ("pending", "holding")


def test_a_pause_first_holds_the_nodes_that_karpenter_could_take_and_then_many_at_once():
    class Recording:
        def __init__(self):
            self.held = []

        def update_node(self, node, **_):
            self.held.append(node.name)

    class Batches(Executor):
        sizes = []

        def map(self, function, batch):
            self.sizes.append(len(batch))
            return map(function, batch)

    pools = [b.nodepool(consolidate_after="0s"), b.nodepool("safe", consolidate_after="Never")]
    nodes = [b.node("a-safe", pool="safe"), b.node("busy"), b.node("empty")]
    snapshot, gateway = b.cluster(pools, nodes, b.deployment("web", ["busy"] * 2)), Recording()
    controller = mark_controller.MarkController(gateway, lambda: b.NOW, Batches())
    controller.hold(snapshot, frozenset({""}))
    assert (gateway.held, Batches.sizes) == (["empty", "busy", "a-safe"], [1, 2])
