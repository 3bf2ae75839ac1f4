"""The open accounts of a cluster's runs, and the rates that they add up to."""

from collections import Counter
from datetime import UTC, datetime

import msgspec

from apps.clusters.models import Cluster
from apps.insights.accounts import LONGEST_CREDIT_SECONDS, Account, Price
from apps.insights.measures import HOUR, Measure, key_of
from apps.insights.models import RunAccount
from apps.insights.packing import Sums
from apps.insights.recording.tally import Tally
from karpweb.core import keys
from karpweb.core.catalog import Catalog, capacity_type_of
from karpweb.core.objects import Node

# A run may act again after a quiet spell, so its account stays at hand this long.
_LINGER_SECONDS = 6 * HOUR


def price_of(node: Node, catalog: Catalog) -> Price:
    actual = catalog.saving_of(node)
    if capacity_type_of(node) != keys.SPOT:
        return Price(actual, actual)
    on_demand = catalog.find(node.instance_type, keys.ON_DEMAND, node.zone)
    return Price(actual, on_demand.usd_per_hour if on_demand else None, is_spot=True)


class Ledger:
    def __init__(self, cluster: Cluster, tally: Tally, watched_seconds: float) -> None:
        self.watched_seconds = watched_seconds
        self._cluster, self._tally = cluster, tally
        rows = RunAccount.objects.filter(cluster=cluster, is_open=True).reverse()
        # By run, oldest first.
        self._entries = {row.run: (row, _decoded(row)) for row in rows}
        self._unsaved: set[str] = set()
        self._levels: Sums | None = None
        self._next_expiry = 0.0

    def levels(self) -> Sums:
        if self._levels is None:
            sums: Counter[str] = Counter()
            measures = (Measure.SAVED, Measure.OVERLAP, Measure.SPOT_DISCOUNT)
            for row, account in self._entries.values():
                if account.has_unknown_price and account.is_open:
                    sums[key_of(Measure.UNPRICED_RUNS, row.nodepool)] += 1
                for measure, rate in zip(measures, account.rates(), strict=True):
                    sums[key_of(measure, row.nodepool)] += rate  # type: ignore[assignment]
            self._levels = {key: float(rate) for key, rate in sums.items() if rate}
        return self._levels

    def expire(self, now: float) -> None:
        if now < self._next_expiry:
            return
        for run, (_, account) in self._entries.items():
            if not account.is_expired and account.expires_at <= now:
                self._changing(run).is_expired = True
        running = (account for _, account in self._entries.values() if not account.is_expired)
        self._next_expiry = min((each.expires_at for each in running), default=now + HOUR)

    def open(self, run: str, nodepool: str, now: float) -> None:
        """Notes that the run has acted on the cluster."""
        if run in self._entries:
            return
        if row := RunAccount.objects.filter(cluster=self._cluster, run=run).first():
            self._entries[run] = row, _decoded(row)
            return
        opened_at = datetime.fromtimestamp(now, UTC)
        row = RunAccount(cluster=self._cluster, run=run, nodepool=nodepool, opened_at=opened_at)
        expires_at = now + LONGEST_CREDIT_SECONDS
        self._entries[run] = row, Account(expires_at=expires_at, settled_to=self.watched_seconds)
        self._unsaved.add(run)
        self._tally.count(now, Measure.RUNS, nodepool)

    def launched(self, run: str, node: Node, price: Price, age_seconds: float, now: float) -> None:
        self.open(run, node.nodepool, now)
        self._changing(run).launch(node.name, price)
        self._charge_start_up(run, price, age_seconds, now)

    def removed(
        self, run: str, node: Node, price: Price, expires_at: float | None, now: float
    ) -> None:
        """Any node has gone; `run` is empty unless we removed it."""
        for launcher, (_, account) in self._entries.items():
            if node.name in account.overlapping:
                # It never replaced anything, so removing it only ends a cost that we caused.
                del self._changing(launcher).overlapping[node.name]
                return
        if run:
            self.open(run, node.nodepool, now)
            account = self._changing(run)
            account.remove(price)
            if expires_at is not None:
                account.expires_at = min(account.expires_at, expires_at)
                self._next_expiry = 0.0

    def relaunched(self, node: Node, price: Price, age_seconds: float, now: float) -> None:
        """Karpenter added a node, which the room that we removed would have made needless."""
        share = 1.0
        for run, (row, account) in reversed(self._entries.items()):
            if share > 1e-9 and row.nodepool == node.nodepool and account.rates().saved > 0:
                left = self._changing(run).take_back(price, share)
                self._charge_start_up(run, price, age_seconds * (share - left), now)
                share = left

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

    def _changing(self, run: str) -> Account:
        account = self._entries[run][1]
        account.settle(self.watched_seconds)
        self._unsaved.add(run)
        self._levels = None
        return account

    def _charge_start_up(self, run: str, price: Price, seconds: float, now: float) -> None:
        """An instance is billed from its launch, a while before its Node appears."""
        row, account = self._entries[run]
        amount = (price.actual or 0.0) * seconds
        account.overlap_usd += amount / HOUR
        self._tally.count(now, Measure.OVERLAP, row.nodepool, amount=amount)


def _decoded(row: RunAccount) -> Account:
    return msgspec.json.decode(row.account, type=Account)
