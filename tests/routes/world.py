"""A database with one of everything, on which each request is tried and then undone."""

import re
import socket
from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

import pytest
from django.db import connection, transaction
from django.utils import timezone

from apps.accounts import audit, tokens, users
from apps.accounts.roles import Grant, Role
from apps.capacity import prices
from apps.clusters.models import Cluster
from apps.clusters.services import load_snapshot, register_cluster
from apps.policies.pauses import create_pause
from apps.replays.demo import prepare_demo
from apps.replays.services import ReplayRequest, start_replay
from apps.runs import executor
from apps.runs.advice import advise_if_due
from apps.runs.assessment import assess_if_due
from apps.runs.models import PoolState, Run
from apps.runs.services import request_run
from karpweb.core.model.errors import ClusterUnavailable

# In the reason of a pause and in the credentials of a cluster.
PRIVATE_REASON, CREDENTIAL = "only-for-this-cluster", "never-shown-to-anyone"
BOOKKEEPING = re.compile(r"django_session|karpweb_cache|SET \"last_used_at\"")


class World:
    def __init__(self):
        cluster = prepare_demo(history_seconds=2 * 3600)
        register_cluster("other", connection="kubeconfig", kubeconfig=f"/{CREDENTIAL}/kubeconfig")
        self.refresh()
        assess_if_due(cluster, lambda *_: None)
        advise_if_due(cluster)
        snapshot, by = load_snapshot(cluster), {"actor": "someone"}
        run = request_run(cluster, "default", dry_run=True, **by)
        for _ in range(3):
            executor.advance(str(run.pk))
        waiting = {"status": "awaiting_approval", "phase": "planning", "dry_run": False}
        until = timezone.now() + timedelta(days=1)
        Run.objects.update(approval_expires_at=until, finished_at=None, **waiting)
        PoolState.objects.get_or_create(cluster=cluster, nodepool="default")
        lease = {"duration_seconds": 86400, "reason": PRIVATE_REASON, "owner": "someone"}
        replay = ReplayRequest(source="scenario", scenario="sawtooth", days=0.01)
        self.node = snapshot.nodes_in("default")[0].name
        self.workload = snapshot.workload_key(next(iter(snapshot.pods.values())))
        source = prices.add_remote_source(cluster, "aws", "us-east-1", **by).pk
        # By the part of a path that comes before a parameter.
        self.samples = {
            "audit": audit.record("someone", "policy.save", "policy", cluster="default").pk,
            "charts": "cost",
            "clusters": "default",
            "discounts": prices.set_discount(cluster, 10, **by).pk,
            "named": self.node,
            "nodepools": "default",
            "nodes": self.node,
            "pauses": create_pause(cluster, "batch", **lease).pk,
            "policies": "default",
            "price-sources": source,
            "replays": start_replay(cluster, replay, **by).pk,
            "runs": run.pk,
            "sources": source,
            "tokens": tokens.create_token("sample", Grant(Role.VIEWER), **by)[0].pk,
            "users": users.create_user("sample", users.generate_password(), [], **by).pk,
        }

    def refresh(self):
        Cluster.objects.filter(name="default").update(observed_at=timezone.now())

    def path_of(self, pattern):
        return re.sub(r"([\w-]+)/\{\}", lambda m: f"{m[1]}/{self.samples[m[1]]}", pattern)

    @contextmanager
    def undone(self):
        """Yields the list of statements that changed something."""
        changes = []

        def note(execute, sql, *args):
            if sql.startswith(("INSERT", "UPDATE", "DELETE")) and not BOOKKEEPING.search(sql):
                changes.append(sql)
            return execute(sql, *args)

        with transaction.atomic():
            self.refresh()
            with connection.execute_wrapper(note):
                yield changes
            transaction.set_rollback(True)


@pytest.fixture(scope="module")
def seeded(django_db_setup, django_db_blocker):
    # On PostgreSQL the product's limit would apply to this transaction, which holds all others.
    no_idle_limit = mock.patch("apps.clusters.locks.IDLE_TRANSACTION_SECONDS", 0)
    with no_idle_limit, django_db_blocker.unblock(), transaction.atomic():
        yield World()
        transaction.set_rollback(True)


@pytest.fixture
def world(seeded, db, monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("a request must not make the web process call another host")

    def no_answer(gateway):
        raise ClusterUnavailable("no answer")

    # The one exception: an admin's new kubeconfig is asked which cluster it leads to.
    monkeypatch.setattr("karpweb.kube.gateway.KubeGateway.identity", no_answer)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    return seeded
