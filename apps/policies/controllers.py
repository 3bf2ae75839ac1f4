"""Runs the timers on each observation of a cluster."""

from datetime import timedelta

from apps.clusters.controller import Controller
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog
from apps.policies.plan_inputs import load_history, store_history
from apps.policies.revisions import policies_of
from karpweb.core.eligibility.timers import TimerHistory, Timers
from karpweb.core.model.gateway import Observation

CONFIRM_EVERY = timedelta(seconds=10)


class TimerController(Controller):
    """Runs the timers, and stores them for the holds, the runs and the pages."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._timers = Timers(load_history(cluster))
        self._stored: TimerHistory | None = None

    def reconcile(self, observation: Observation) -> None:
        snapshot, changes, gap = observation
        catalog, policies = load_catalog(self.cluster), policies_of(self.cluster)
        self._timers.observe(snapshot, changes, catalog, policies, snapshot.taken_at, gap)
        history, stored = self._timers.history(), self._stored
        if (
            stored is None
            or history.observed_at >= stored.observed_at + CONFIRM_EVERY.total_seconds()
            or ((changes or gap) and history.activity != stored.activity)
            or history.activity.underutilized_since != stored.activity.underutilized_since
        ):
            store_history(self.cluster, history)
            self._stored = history
