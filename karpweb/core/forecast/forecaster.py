"""Follows every pool's demand, and says what the rules and the planner are to expect."""

from collections.abc import Mapping

from karpweb.core.eligibility.inputs import Forecast
from karpweb.core.forecast.cycles import DemandHistory
from karpweb.core.forecast.pool import PoolForecaster
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import AUTO, DEFAULT_POLICY, Policies
from karpweb.core.pricing.catalog import Catalog


class Forecaster:
    """It sees only snapshots, and so only the past. `histories` carry the cycles over a restart."""

    def __init__(self, histories: Mapping[str, DemandHistory] | None = None) -> None:
        self._pools = {name: PoolForecaster(each) for name, each in (histories or {}).items()}
        self._snapshot = Snapshot()

    def observe(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        if "NodePool" not in snapshot.unreadable:
            known, self._pools = self._pools, {}
            for name in snapshot.nodepools:
                pool = self._pools[name] = known.get(name) or PoolForecaster(DemandHistory())
                pool.observe(snapshot.nodes_in(name), snapshot, snapshot.taken_at)

    def histories(self) -> dict[str, DemandHistory]:
        return {name: pool.history for name, pool in self._pools.items()}

    def forecast(self, catalog: Catalog, policies: Policies) -> Forecast:
        """As of the last snapshot."""
        now, cron_jobs = self._snapshot.taken_at, self._snapshot.cron_jobs.values()
        expected, paybacks, burst_nodes = {}, dict[str, float](), set[str]()
        for name, pool in self._pools.items():
            policy = policies.get(name, DEFAULT_POLICY)
            if policy.payback_time_seconds == AUTO:
                paybacks.update(pool.payback_times(now))
            if policy.steering:
                burst_nodes.update(pool.burst_nodes(now))
            if policy.forecast:
                expected[name] = pool.expected(cron_jobs, catalog, policy, now)
        return Forecast(
            expected=expected, payback_seconds=paybacks, burst_nodes=frozenset(burst_nodes)
        )
