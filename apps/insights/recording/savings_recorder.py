"""Records what runs have saved since they acted."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec

from apps.clusters.models import Cluster
from apps.insights.measures import HOUR, Measure, key_of
from apps.insights.models import RunAccount
from apps.insights.packing import Sums
from apps.insights.recording.metric_buffer import MetricBuffer
from apps.insights.savings import MAX_CREDIT_SECONDS, Account, NodePrice, Rates
from karpweb.core.model import keys
from karpweb.core.model.objects import Node
from karpweb.core.pricing.catalog import Catalog, capacity_type_of

# A run may act again after a quiet spell, so its account stays at hand this long.
_LINGER_SECONDS = 6 * HOUR


def price_of(node: Node, catalog: Catalog) -> NodePrice:
    actual = catalog.saving_of(node)
    if capacity_type_of(node) != keys.SPOT:
        return NodePrice(actual, actual)
    on_demand = catalog.bought_as(node, keys.ON_DEMAND)
    return NodePrice(actual, on_demand.usd_per_hour if on_demand else None, is_spot=True)


class SavingsRecorder:
    """Keeps the account of each recent run, and the saving rates that they add up to."""

    def __init__(self, cluster: Cluster, metrics: MetricBuffer, watched_seconds: float) -> None:
        self.watched_seconds = watched_seconds
        self._cluster, self._metrics = cluster, metrics
        rows = RunAccount.objects.filter(cluster=cluster, is_open=True).reverse()
        # By run, oldest first.
        self._entries = {row.run: (row, row.decoded()) for row in rows}
        self._unsaved: set[str] = set()
        self._levels_by_run: dict[str, Sums] = {}
        self._now = self._next_expiry = 0.0
        for run in self._entries:
            self._note_levels(run)

    def levels(self) -> Sums:
        sums: defaultdict[str, float] = defaultdict(float)
        for levels in self._levels_by_run.values():
            for key, level in levels.items():
                sums[key] += level
        return sums

    def advance(self, now: float, watched_seconds: float) -> None:
        self._now = now
        self.watched_seconds += watched_seconds
        if now < self._next_expiry:
            return
        for run, (_, account) in self._entries.items():
            if not account.is_expired and account.expires_at <= now:
                with self._changing(run, now):
                    account.is_expired = True
        running = (account for _, account in self._entries.values() if not account.is_expired)
        self._next_expiry = min([now + HOUR, *(each.expires_at for each in running)])

    def open(self, run: str, nodepool: str, now: float) -> None:
        """Notes that the run has acted on the cluster."""
        if run in self._entries:
            return
        if row := RunAccount.objects.filter(cluster=self._cluster, run=run).first():
            self._entries[run] = row, row.decoded()
            return
        opened_at = datetime.fromtimestamp(now, UTC)
        row = RunAccount(cluster=self._cluster, run=run, nodepool=nodepool, opened_at=opened_at)
        expires_at = now + MAX_CREDIT_SECONDS
        self._entries[run] = row, Account(expires_at=expires_at, settled_to=self.watched_seconds)
        self._unsaved.add(run)
        self._metrics.count(now, Measure.RUNS, nodepool)

    def launched(self, run: str, node: Node, price: NodePrice, at: float) -> None:
        self.open(run, node.nodepool, at)
        with self._changing(run, at) as account:
            account.launch(node.name, price)

    def removed(
        self, run: str, node: Node, price: NodePrice, expires_at: float | None, at: float
    ) -> None:
        """Notes that a node has gone, and credits the run that removed it, if one did."""
        launched_in_vain_by = self.forget(node.name, at)
        if run in ("", launched_in_vain_by):
            return
        self.open(run, node.nodepool, at)
        with self._changing(run, at) as account:
            if launched_in_vain_by is not None:
                account.uncredited_removals += 1
                return
            account.remove(price)
            if expires_at is not None:
                account.expires_at = min(account.expires_at, expires_at)
                self._next_expiry = min(self._next_expiry, expires_at)

    def forget(self, node_name: str, at: float) -> str | None:
        """Notes that a node has gone. Returns the run that launched it, if it replaced nothing."""
        for run, (_, account) in reversed(self._entries.items()):
            if node_name in account.overlapping:
                with self._changing(run, at):
                    del account.overlapping[node_name]
                    account.vain_launches += 1
                return run
            if node_name in account.replacements:
                with self._changing(run, at):
                    account.lose_replacement(node_name)
                break
        return None

    def relaunched(self, node: Node, price: NodePrice, at: float) -> None:
        """Charges a node that Karpenter added against the savings of earlier removals."""
        share, saved = 1.0, key_of(Measure.SAVED, node.nodepool)
        for run in reversed(self._entries):
            if share > 1e-9 and self._levels_by_run.get(run, {}).get(saved, 0.0) > 0:
                with self._changing(run, at) as account:
                    share = account.take_back(price, share)

    def save(self, now: float) -> None:
        rows = []
        for run in self._unsaved:
            row, account = self._entries[run]
            row.pk, row.is_open = None, account.is_open
            row.account = msgspec.json.encode(account).decode()
            rows.append(row)
        RunAccount.objects.bulk_create(
            rows,
            batch_size=500,
            update_conflicts=True,
            unique_fields=["cluster", "run"],
            update_fields=["is_open", "account"],
        )
        self._unsaved.clear()
        self._entries = {
            run: (row, account)
            for run, (row, account) in self._entries.items()
            if row.is_open or now - row.opened_at.timestamp() < _LINGER_SECONDS
        }

    @contextmanager
    def _changing(self, run: str, at: float) -> Iterator[Account]:
        """Yields a run's account to change, as of `at`: billing starts before a Node appears."""
        row, account = self._entries[run]
        account.settle(self.watched_seconds)
        before = account.rates()
        yield account
        change = Rates(*(new - old for new, old in zip(account.rates(), before, strict=True)))
        account.add(change, self._now - at)
        self._metrics.amend(at, self._now, _keyed(change, row.nodepool))
        self._note_levels(run)
        self._unsaved.add(run)

    def _note_levels(self, run: str) -> None:
        row, account = self._entries[run]
        levels = _keyed(account.rates(), row.nodepool)
        if account.has_unknown_price and account.is_open:
            levels[key_of(Measure.UNPRICED_RUNS, row.nodepool)] = 1.0
        self._levels_by_run[run] = levels
        if not levels:
            del self._levels_by_run[run]


def _keyed(rates: Rates, nodepool: str) -> Sums:
    pairs = zip((Measure.SAVED, Measure.OVERLAP, Measure.SPOT_DISCOUNT), rates, strict=True)
    return {key_of(measure, nodepool): rate for measure, rate in pairs if rate}
