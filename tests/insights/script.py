"""Plays a cluster's history into a recorder, by the minute."""

from datetime import UTC, datetime

from msgspec.structs import replace

from apps.clusters.services import register_cluster, store_catalog
from apps.insights.controllers import HistoryController
from apps.insights.periods import period_of
from apps.insights.reports.history import History
from apps.runs.models import Eviction, Run, Step, StepNode
from karpweb.core.model import keys
from karpweb.core.model.gateway import Observation
from karpweb.core.model.snapshot import Change
from karpweb.core.policy.durations import format_time
from karpweb.core.pricing.catalog import Catalog
from tests import builders

START = builders.NOW
EVICTED = "EvictionByEvictionAPI"


def prices(on_demand=0.192, spot=0.06):
    """Of an m5.xlarge. An m5.large costs half, and no other type has a price."""
    return Catalog(
        offerings=tuple(
            builders.offering(name, capacity_type=kind, usd_per_hour=price * part)
            for name, part in (("m5.xlarge", 1), ("m5.large", 0.5))
            for kind, price in ((keys.ON_DEMAND, on_demand), (keys.SPOT, spot))
        )
    )


def spot_node(name, *args, **fields):
    return builders.node(name, *args, labels={keys.CAPACITY_TYPE: keys.SPOT}, **fields)


def between(first_minute, last_minute, start=START, **more):
    times = (format_time(start + 60 * minute) for minute in (first_minute, last_minute))
    return dict(zip(("start", "end"), times, strict=True)) | more


class Script:
    def __init__(self, *parts, catalog=None, start=START):
        self.cluster = register_cluster("default", connection="in-cluster")
        store_catalog(self.cluster, catalog or prices())
        self.start = self.now = start
        self.snapshot = builders.cluster(*parts, taken_at=start)
        self.changes = []
        self.restart()

    def restart(self):
        self.recorder = HistoryController(self.cluster)
        self.observe(gap=True)

    def at(self, minute):
        """Sends the changes so far, and moves the clock for those that follow."""
        self.observe()
        self.now = self.start + 60 * minute
        return self

    def observe(self, gap=False):
        self.snapshot = self.snapshot.changed([], self.now)
        changes, self.changes = self.changes, []
        self.recorder.reconcile(Observation(self.snapshot, [] if gap else changes, gap))

    def stop(self):
        self.observe()
        self.recorder.flush()

    def change(self, old, new):
        self.changes.append(Change(old, new))
        self.snapshot = self.snapshot.changed([Change(old, new)])
        return new

    def edit(self, subject, **fields):
        return self.change(subject, replace(subject, **fields))

    def claim(self, node_name):
        return self.snapshot.claim_of(self.snapshot.nodes[node_name])

    def workload(self, name="web"):
        return self.snapshot.workloads[f"shop/Deployment/{name}"]

    def launch(self, node, run=None, ordered_seconds_ago=0):
        marks = {keys.RUN: str(run.pk)} if run else {}
        node = replace(node, created_at=self.now, annotations=marks)
        self.change(None, builders.claim_for(node, created_at=self.now - ordered_seconds_ago))
        self.change(None, node)

    def remove(self, node_name, reason="", run=None):
        """As Karpenter does it: the claim, the pods that are left, the node."""
        claim, node = self.claim(node_name), self.snapshot.nodes[node_name]
        if run is not None:
            fields = {"action": "remove", "state": "deleting", "claim": claim.name}
            StepNode.objects.create(step=run.steps.get(), node=node_name, **fields)
        if reason:
            claim = self.edit(claim, disruption_reason=reason)
        claim = self.edit(claim, deleted_at=self.now)
        for pod in list(self.snapshot.pods_on(node_name)):
            self.delete(pod.name, EVICTED)
        self.change(node, None)
        self.change(claim, None)

    def delete(self, pod_name, reason="", run=None):
        pod = self.snapshot.pods[f"shop/{pod_name}"]
        if run is not None:
            at = datetime.fromtimestamp(self.now, UTC)
            Eviction.objects.create(run=run, step=run.steps.get(), pod_uid=pod.uid, at=at)
        pod = self.edit(pod, deleted_at=self.now + 30, disruption_reason=reason)
        self.change(pod, None)

    def start_pod(self, name, node_name, **fields):
        pending = self.change(None, builders.pod(name, "", started_at=None, **fields))
        self.edit(pending, node_name=node_name)

    def run(self):
        run = Run.objects.create(
            cluster=self.cluster, nodepool="default", requested_by="deploy-bot"
        )
        Step.objects.create(run=run, number=1, spec={})
        return run

    def history(self, first_minute, last_minute, nodepool=None, **more):
        query = between(first_minute, last_minute, self.start, **more)
        return History(self.cluster, period_of(query, self.now), nodepool)
