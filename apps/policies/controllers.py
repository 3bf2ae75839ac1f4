"""Runs the timers and the forecast on each observation of a cluster."""

import math
from datetime import timedelta

from apps.clusters.controller import Controller
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog
from apps.policies.plan_inputs import DEMAND, TIMERS
from apps.policies.revisions import policies_of
from karpweb.core.eligibility.inputs import Forecast
from karpweb.core.eligibility.timers import TimerHistory, Timers
from karpweb.core.forecast.forecaster import Forecaster
from karpweb.core.model.gateway import Observation

CONFIRM_EVERY = timedelta(seconds=10)
FORECAST_EVERY, STORE_DEMAND_EVERY = timedelta(seconds=5), timedelta(minutes=5)


class TimerController(Controller):
    """Runs the timers and the forecast, and stores them for the holds, the runs and the pages."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._timers = Timers(TIMERS.own_copy(cluster))
        self._stored: TimerHistory | None = None
        self._forecaster, self._forecast = Forecaster(DEMAND.own_copy(cluster) or {}), Forecast()
        self._forecast_at = self._demand_stored_at = -math.inf

    def reconcile(self, observation: Observation) -> None:
        snapshot, changes, gap = observation
        catalog, policies = load_catalog(self.cluster), policies_of(self.cluster, snapshot)
        self._timers.observe(snapshot, changes, catalog, policies, snapshot.taken_at, gap)
        now = snapshot.taken_at
        if now >= self._forecast_at + FORECAST_EVERY.total_seconds():
            self._forecaster.observe(snapshot)
            self._forecast, self._forecast_at = self._forecaster.forecast(catalog, policies), now
        if now >= self._demand_stored_at + STORE_DEMAND_EVERY.total_seconds():
            DEMAND.save(self.cluster, self._forecaster.histories())
            self._demand_stored_at = now
        history, stored = self._timers.history(), self._stored
        history.activity.forecast = self._forecast
        if (
            stored is None
            or history.observed_at >= stored.observed_at + CONFIRM_EVERY.total_seconds()
            or ((changes or gap) and history.activity != stored.activity)
            or history.activity.underutilized_since != stored.activity.underutilized_since
        ):
            TIMERS.save(self.cluster, history)
            self._stored = history
