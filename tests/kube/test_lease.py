"""The Lease that tells installations apart, on a real API server under the chart's roles."""

import time
from types import SimpleNamespace

import pytest

from karpweb.kube import lease
from karpweb.kube.client import KubeClient
from karpweb.kube.gateway import KubeGateway
from karpweb.kube.lease import Holder, LeaseElector
from tests.harness.chart import rules_of

PROD, RESTARTED = Holder("prod", "1", "prod.example.com"), Holder("prod", "2", "prod.example.com")
LAPTOP = Holder("laptop", "1", "laptop")


@pytest.fixture
def clock(monkeypatch):
    """Moves our monotonic clock and the API server's together."""
    clock, ask = SimpleNamespace(offset=0), KubeClient.get_with_server_time
    read_at = {}

    def advance(seconds):
        clock.offset += seconds

    def ask_later(client, *arguments):
        manifest, now = ask(client, *arguments)
        written_at = read_at.setdefault(manifest["metadata"]["resourceVersion"], clock.offset)
        return manifest, now + clock.offset - written_at

    clock.sleep, clock.monotonic = advance, lambda: time.monotonic() + clock.offset
    monkeypatch.setattr(lease, "time", clock)
    monkeypatch.setattr(KubeClient, "get_with_server_time", ask_later)
    return clock


class Observer:
    def __init__(self, kubeconfig, holder):
        self.client = KubeClient(str(kubeconfig))
        self.elector = LeaseElector(self.client, holder)

    def sync(self, wanted=True, is_leader=True):
        other = self.elector.sync(wanted=wanted, is_leader=is_leader)
        lease.live_holder(KubeGateway(self.client))  # so that `clock` sees each write at once
        return other


def holder_in(kube):
    found = kube.api.get("leases", "karpweb", "kube-system")
    return found and Holder.parse(found["spec"]["holderIdentity"])


def test_it_is_held_only_while_wanted_and_everyone_else_sees_it(kube, clock):
    prod, laptop = Observer(kube.kubeconfig, PROD), Observer(kube.kubeconfig, LAPTOP)
    assert prod.sync(wanted=False) is None and not kube.writes()
    assert prod.sync() is None
    for _ in range(5):
        clock.sleep(20)
        assert prod.sync() is None
        assert laptop.sync() == laptop.sync(wanted=False) == PROD
    prod.sync(wanted=False)
    assert holder_in(kube) is None


def test_another_takes_over_once_the_holder_has_died_and_the_holder_then_gives_way(kube, clock):
    prod, laptop = Observer(kube.kubeconfig, PROD), Observer(kube.kubeconfig, LAPTOP)
    prod.sync()
    clock.sleep(lease.LEASE_SECONDS)
    assert laptop.sync() is None and prod.sync() == LAPTOP
    prod.elector.release()
    assert holder_in(kube) == LAPTOP


@pytest.mark.parametrize("year", [1999, 2999])
def test_the_holders_clock_does_not_count(kube, clock, year):
    Observer(kube.kubeconfig, PROD).sync()
    skewed = {"spec": {"renewTime": f"{year}-01-01T00:00:00.000000Z"}}
    kube.api.patch("leases", "karpweb", skewed, "kube-system")
    laptop = Observer(kube.kubeconfig, LAPTOP)
    assert laptop.sync() == PROD
    clock.sleep(lease.LEASE_SECONDS)
    assert laptop.sync() is None


@pytest.mark.parametrize("exits_cleanly", [True, False])
def test_a_restart_waits_for_nothing_and_does_not_lose_the_cluster(kube, clock, exits_cleanly):
    prod, laptop = Observer(kube.kubeconfig, PROD), Observer(kube.kubeconfig, LAPTOP)
    prod.sync()
    assert laptop.sync() == PROD
    if exits_cleanly:
        prod.elector.release()
        assert holder_in(kube) is None
    assert laptop.sync() == PROD
    assert Observer(kube.kubeconfig, RESTARTED).sync() is None
    assert laptop.sync() == holder_in(kube) == RESTARTED


def test_an_observer_cut_off_from_the_database_renews_until_another_leads(kube, clock):
    old, new = Observer(kube.kubeconfig, PROD), Observer(kube.kubeconfig, RESTARTED)
    old.sync()
    clock.sleep(20)
    assert old.sync(is_leader=False) is None and new.sync(is_leader=False) == PROD
    assert new.sync() is None and old.sync(is_leader=False) == RESTARTED


def test_a_running_copy_of_the_database_gives_way_to_the_original(kube, clock):
    original, copy = Observer(kube.kubeconfig, PROD), Observer(kube.kubeconfig, RESTARTED)
    original.sync()
    copy.sync()
    for _ in range(10):
        assert original.sync() is None and copy.sync() == PROD
        clock.sleep(lease.RENEW_SECONDS)


def test_of_two_that_start_together_one_wins(kube, monkeypatch):
    prod, write = Observer(kube.kubeconfig, PROD), lease._write_lease

    def lose_the_race(client, holder, replaced):
        write(client, LAPTOP, replaced)
        write(client, holder, replaced)

    monkeypatch.setattr(lease, "_write_lease", lose_the_race)
    assert prod.sync() == holder_in(kube) == LAPTOP


def test_without_rights_it_is_off_and_asks_rarely(kube):
    reader = Observer(kube.kubeconfig_with(rules_of("read")), LAPTOP)
    blind = Observer(kube.kubeconfig_with([]), LAPTOP)
    assert [reader.sync() for _ in range(3)] == [None] * 3
    assert [write.status for write in kube.writes(resource="leases")] == [403]
    Observer(kube.kubeconfig, PROD).sync()
    assert reader.sync() == PROD and blind.sync() is None


def test_release_removes_a_dead_holders_lease_and_names_a_live_one(kube, clock):
    gateway = KubeGateway(KubeClient(str(kube.kubeconfig_of("karpweb-release"))))
    prod, sleep = Observer(kube.kubeconfig, PROD), clock.sleep
    prod.sync()
    clock.sleep = lambda seconds: (sleep(seconds), prod.sync())
    assert "prod.example.com is still running" in lease.remove_expired_lease(gateway)
    clock.sleep = sleep
    assert lease.remove_expired_lease(gateway) == "" and holder_in(kube) is None
