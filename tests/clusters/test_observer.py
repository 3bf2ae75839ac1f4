from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from django.utils import timezone

from apps.clusters import observer, services
from apps.clusters.controller import Controller
from apps.clusters.identity import trust_cluster
from apps.clusters.models import Cluster
from karpweb.core.model.errors import ClusterRejected, InputError
from karpweb.core.model.gateway import Observation
from karpweb.core.model.objects import Namespace
from tests import builders as build


@pytest.fixture
def cluster(db):
    return services.register_cluster("default", connection="kubeconfig", kubeconfig="unused")


def leading(cluster, *controllers):
    return observer.ClusterObserver(cluster, controllers)


def test_a_snapshot_is_stored_whole_and_carries_the_time_it_was_last_confirmed(cluster):
    snapshot = build.cluster(build.node("a"), build.deployment("web", ["a"]), build.pdb("web"))
    controller = observer.SnapshotController(cluster)
    controller.reconcile(Observation(snapshot, (), gap=True))
    assert services.load_snapshot(cluster) == snapshot
    controller.reconcile(Observation(snapshot.changed((), build.NOW + 5), (), gap=False))
    assert services.load_snapshot(cluster).taken_at == build.NOW + 5


def test_a_controller_that_fails_delays_no_other_and_is_told_of_its_gap(cluster):
    gaps = {"Flaky": [], "Steady": []}

    class Steady(Controller):
        def reconcile(self, observation):
            gaps[type(self).__name__].append(observation.gap)

    class Flaky(Steady):
        def reconcile(self, observation):
            super().reconcile(observation)
            assert len(gaps["Flaky"]) != 2

    thread, calm = leading(cluster, Flaky, Steady), Observation(build.cluster(), (), gap=False)
    for news in (calm, calm, calm, calm, "no connection", calm):
        thread.dispatch(news)
    assert gaps["Flaky"] == [True, False, True, False, True]
    assert gaps["Steady"] == [True, False, False, False, True]


def test_the_cause_shows_while_a_cluster_cannot_be_read(cluster):
    thread = leading(cluster, observer.SnapshotController)
    thread.dispatch("connection refused")
    assert Cluster.objects.get().error == "connection refused"
    thread.dispatch(Observation(build.cluster(), (), gap=True))
    assert Cluster.objects.get().error == ""


def test_one_observer_leads_and_another_takes_over_when_its_lease_ends(cluster, monkeypatch):
    monkeypatch.setattr(observer.ClusterObserver, "run", lambda self: self.stopping.wait(60))
    first, second = observer.Observer(()), observer.Observer(())
    first.lead()
    second.lead()
    assert (len(first.threads), len(second.threads)) == (1, 0)
    Cluster.objects.update(observer_until=timezone.now() - timedelta(seconds=1))
    second.lead()
    first.lead()
    assert (len(first.threads), len(second.threads)) == (0, 1)
    second.resign()
    assert Cluster.objects.get().observer_until is None


def test_a_kubeconfig_that_leads_to_another_cluster_is_refused_until_trusted(cluster):
    staging, production = (build.cluster(Namespace(name="kube-system", uid=u)) for u in "sp")
    services.check_identity(cluster, staging)
    with pytest.raises(ClusterRejected, match="karpweb cluster trust default"):
        services.check_identity(cluster, production)
    trust_cluster(cluster, "ada")
    services.check_identity(cluster, production)
    assert Cluster.objects.get().identity == "p"


def test_a_real_cluster_cannot_become_the_demos(cluster):
    with pytest.raises(InputError, match="KARPWEB_DATA_DIR"):
        services.register_cluster("default", connection="simulated")


@contextmanager
def failing(statements):
    def fail(execute, sql, *arguments):
        if sql.startswith(statements):
            raise OperationalError("database or disk is full")
        return execute(sql, *arguments)

    with connection.execute_wrapper(fail):
        yield


@pytest.mark.parametrize("statements", ["UPDATE", ("UPDATE", "SELECT")])
def test_without_the_database_it_watches_on_and_knows_that_it_may_not_lead(
    transactional_db, monkeypatch, statements
):
    services.register_cluster("default", connection="in-cluster")
    monkeypatch.setattr(observer.ClusterObserver, "run", lambda self: self.stopping.wait(60))
    calls = []

    class Recorder(Controller):
        def reconcile(self, observation):
            calls.append((type(self).__name__, self.cluster.is_led_by_us, observation.gap))

    class Holder(Recorder):
        runs_without_database = True

    process, calm = observer.Observer([Recorder, Holder]), Observation(build.cluster(), (), False)
    process.lead()
    (thread,) = process.threads.values()
    thread.dispatch(calm)
    thread.cluster.led_until -= observer.LEASE_SECONDS
    with failing(statements):
        process.lead()
    thread.dispatch(calm)
    process.lead()
    thread.dispatch(calm)
    process.resign()
    assert calls[2:] == [
        ("Holder", False, False),
        ("Recorder", True, True),
        ("Holder", True, False),
    ]


def test_one_that_starts_on_a_full_disk_watches_what_nobody_leads(transactional_db, monkeypatch):
    for name in ("default", "led"):
        services.register_cluster(name, connection="in-cluster")
    until = timezone.now() + timedelta(hours=1)
    Cluster.objects.filter(name="led").update(observer="another", observer_until=until)
    monkeypatch.setattr(observer.ClusterObserver, "run", lambda self: self.stopping.wait(60))
    process = observer.Observer(())
    with failing("UPDATE"):
        process.lead()
    watched = [(t.cluster.name, t.cluster.is_led_by_us) for t in process.threads.values()]
    process.resign()
    assert watched == [("default", False)]
