import time
from contextlib import closing, suppress

import pytest

from karpweb.core.model.errors import ClusterError, ClusterForbidden, ClusterUnavailable
from karpweb.core.model.objects import Pod
from karpweb.kube import watch as watching
from karpweb.kube.client import KubeClient
from karpweb.kube.watch import KubeWatch
from tests.harness.processes import HOST
from tests.harness.relay import Relay
from tests.harness.waiting import wait_until


@pytest.fixture
def relay(control_plane):
    with closing(Relay(control_plane.port)) as opened:
        yield opened


@pytest.fixture
def client(kube, relay):
    plane = kube.control_plane
    server = f"https://{HOST}:{relay.port}"
    return KubeClient(
        str(plane.write_kubeconfig("relayed", {"token": plane.token_of("karpweb")}, server))
    )


class Follower:
    """Checks on each poll that the changes lead from the last snapshot to this one."""

    def __init__(self, watch):
        self.watch, self.changes, self.saw_gap = watch, [], False
        first = watch.poll(0)
        assert first.gap and not first.changes
        self.snapshot = first.snapshot

    def until(self, condition):
        def reached():
            with suppress(ClusterError):
                snapshot, changes, gap = self.watch.poll(0.05)
                assert snapshot.changes_since(self.snapshot.changed(changes)) == []
                self.snapshot, self.saw_gap = snapshot, self.saw_gap or gap
                self.changes += changes
                return condition(snapshot)
            return False

        wait_until(reached, interval=0)

    def until_it_fails(self):
        with pytest.raises(ClusterUnavailable):
            wait_until(lambda: not self.watch.poll(0.05))


@pytest.fixture
def follow():
    watches = []

    def start(client, **options):
        watches.append(KubeWatch(client, **options))
        return Follower(watches[-1])

    yield start
    for watch in watches:
        watch.close()


def test_a_short_lived_pod_is_seen_to_come_and_go(kube, client, follow):
    kube.add_pool()
    follower = follow(client)
    assert list(follower.snapshot.nodepools) == ["default"]

    kube.add_pod("brief")
    kube.api.delete("pods", "brief", "default")
    kube.add_pod("last")
    follower.until(lambda snapshot: "default/last" in snapshot.pods)

    pods = [change for change in follower.changes if isinstance(change.new or change.old, Pod)]
    assert (pods[0].old, pods[0].new.name) == (None, "brief")
    assert [old.name for old, new in pods if new is None] == ["brief"]
    assert not follower.saw_gap


def test_a_dropped_connection_misses_nothing(kube, client, relay, follow):
    follower = follow(client, kinds=["Pod"])
    relay.refuses = True
    relay.drop_connections()
    follower.until_it_fails()

    kube.add_pod("meanwhile")
    relay.refuses = False

    follower.until(lambda snapshot: "default/meanwhile" in snapshot.pods)
    assert not follower.saw_gap


def test_a_connection_that_dies_silently_is_replaced(kube, client, relay, follow, monkeypatch):
    monkeypatch.setattr(watching, "WATCH_SECONDS", 1)
    monkeypatch.setattr(watching, "GRACE_SECONDS", 2)
    follower = follow(client, kinds=["Pod"])

    relay.silence_connections()
    kube.add_pod("meanwhile")

    follower.until(lambda snapshot: "default/meanwhile" in snapshot.pods)


def test_a_lost_network_does_not_pass_for_a_quiet_cluster(client, relay, follow, monkeypatch):
    monkeypatch.setattr(watching, "PROBE_SECONDS", 0)
    follower = follow(client, kinds=["Pod"])

    relay.swallows = True
    relay.silence_connections()

    with pytest.raises(ClusterUnavailable, match="timed out"):
        follower.watch.poll(0)


def test_after_a_restart_of_the_api_server_it_lists_again(kube, client, relay, follow):
    kube.add_pod("leaves")
    kube.add_pod("reborn")
    follower = follow(client)
    first_uid = follower.snapshot.pods["default/reborn"].uid
    relay.refuses = True
    relay.drop_connections()
    kube.api.delete("pods", None, "default")
    kube.add_pod("reborn")

    # The new server's history starts now, so it answers the old version with 410 Gone.
    kube.control_plane.restart_api_server()
    relay.refuses = False

    follower.until(lambda snapshot: list(snapshot.pods) == ["default/reborn"])
    assert follower.saw_gap
    assert first_uid in {old.uid for old, new in follower.changes if new is None}
    assert time.time() - follower.snapshot.taken_at < 30


def test_a_right_granted_later_is_taken_up(kube, follow, monkeypatch):
    monkeypatch.setattr(watching, "RECHECK_SECONDS", 0.2)
    kube.add_pool()
    rule = {"apiGroups": ["karpenter.sh"], "resources": ["nodepools"], "verbs": ["list"]}
    kubeconfig = kube.kubeconfig_with([rule])
    follower = follow(KubeClient(str(kubeconfig)), kinds=["NodePool", "Rollout"])
    assert (follower.snapshot.unreadable, follower.snapshot.nodepools) == ({"NodePool"}, {})

    role = kubeconfig.stem.removeprefix("default.")
    kube.api.patch("clusterroles", role, {"rules": [rule | {"verbs": ["list", "watch"]}]})

    follower.until(lambda snapshot: snapshot.nodepools and not snapshot.unreadable)


@pytest.mark.parametrize("has_objects", [False, True])
def test_a_refusal_is_an_outage_at_first_and_only_then_a_missing_right(
    kube, client, relay, follow, monkeypatch, has_objects
):
    monkeypatch.setattr(watching, "STARTUP_SECONDS", 3600)
    if has_objects:
        kube.add_pool()
    follower = follow(client, kinds=["NodePool"])

    def is_refused_as_an_outage():
        relay.drop_connections()
        try:
            assert not follower.watch.poll(0.3).snapshot.unreadable
        except ClusterUnavailable as error:
            return "forbidden" in str(error)

    with kube.forbidding("nodepools"):
        wait_until(is_refused_as_an_outage)
        monkeypatch.setattr(watching, "STARTUP_SECONDS", 0)
        follower.until(lambda snapshot: snapshot.unreadable == {"NodePool"})


def test_a_first_list_that_a_starting_server_refuses_hides_nothing(
    kube, client, follow, monkeypatch
):
    kube.add_pool()
    list_objects = watching.list_objects

    def refuse_once(*args, **options):
        monkeypatch.setattr(watching, "list_objects", list_objects)
        raise ClusterForbidden("nodepools.karpenter.sh is forbidden")

    monkeypatch.setattr(watching, "list_objects", refuse_once)
    snapshot = follow(client, kinds=["NodePool"]).snapshot
    assert snapshot.nodepools and not snapshot.unreadable
