"""The arithmetic of one run's realised savings. Prices are those of the moment it acted."""

from typing import NamedTuple

from msgspec import Struct

from apps.insights.measures import DAY, HOUR

# Karpenter's default `expireAfter`: by then the removed nodes would have gone anyway.
MAX_CREDIT_SECONDS = 30 * DAY
_NEGLIGIBLE_USD = 1e-9


class NodePrice(Struct, frozen=True):
    """A node's price in USD an hour, or None when unknown."""

    actual: float | None
    # What a spot node would cost on demand. For any other node, the same as `actual`.
    undiscounted: float | None
    is_spot: bool = False

    def discount(self, unknown: float) -> float:
        return unknown if self.undiscounted is None else self.undiscounted - (self.actual or 0.0)


class Rates(NamedTuple):
    """What a run saves and spends, in USD an hour."""

    saved: float = 0.0
    overlap: float = 0.0
    spot_discount: float = 0.0


class Account(Struct, kw_only=True, omit_defaults=True):
    """One run's launches and removals, and the sums that they have saved so far."""

    expires_at: float
    # The watched clock's reading up to which the sums below reach.
    settled_to: float
    saved_usd: float = 0.0
    overlap_usd: float = 0.0
    spot_discount_usd: float = 0.0

    removed_nodes: int = 0
    # They count as nodes but earn nothing: its own launches that went without replacing any
    # node, and its removals of such launches by other runs.
    vain_launches: int = 0
    uncredited_removals: int = 0
    removed_per_hour: float = 0.0
    removed_any_but_spot: bool = False
    # By name: new nodes that run beside those they are to replace.
    overlapping: dict[str, NodePrice] = {}
    replacements: dict[str, NodePrice] = {}
    # Of spot replacements that have since gone.
    lost_discount_per_hour: float = 0.0
    taken_back_per_hour: float = 0.0
    has_unknown_price: bool = False
    is_expired: bool = False

    @property
    def is_open(self) -> bool:
        is_unknown = self.has_unknown_price and self.removed_nodes > 0
        return not self.is_expired and (is_unknown or bool(self.overlapping) or any(self.rates()))

    def rates(self) -> Rates:
        if self.is_expired or self.has_unknown_price:
            return Rates()
        overlap = sum(price.actual or 0.0 for price in self.overlapping.values())
        saved, discount = self._before_relaunches()
        left = saved - self.taken_back_per_hour
        discount = max(0.0, discount - self.lost_discount_per_hour)
        return Rates(*(r if abs(r) > _NEGLIGIBLE_USD else 0.0 for r in (left, overlap, discount)))

    def settle(self, watched_seconds: float) -> None:
        """Bring the sums up to date. Call it before anything changes the rates."""
        self.add(self.rates(), max(0.0, watched_seconds - self.settled_to))
        self.settled_to = watched_seconds

    def add(self, rates: Rates, seconds: float) -> None:
        self.saved_usd += rates.saved * seconds / HOUR
        self.overlap_usd += rates.overlap * seconds / HOUR
        self.spot_discount_usd += rates.spot_discount * seconds / HOUR

    def launch(self, name: str, price: NodePrice) -> None:
        self.overlapping[name] = price
        self.has_unknown_price |= price.actual is None

    def remove(self, price: NodePrice) -> None:
        self.removed_nodes += 1
        self.removed_per_hour += price.actual or 0.0
        self.removed_any_but_spot |= not price.is_spot
        self.has_unknown_price |= price.actual is None
        self.replacements |= self.overlapping
        self.overlapping = {}

    def lose_replacement(self, name: str) -> None:
        price = self.replacements[name]
        self.lost_discount_per_hour += price.discount(unknown=self.removed_per_hour)

    def take_back(self, price: NodePrice, share: float) -> float:
        """Set `share` of a later launch against the saving. Returns the share that is left over."""
        saving = self.rates().saved
        if saving <= 0:
            return share
        hourly = price.undiscounted if self.removed_any_but_spot else price.actual
        if hourly is None:
            self.taken_back_per_hour += saving
            return share
        taken = min(saving, hourly * share)
        self.taken_back_per_hour += taken
        return share - taken / hourly if hourly else 0.0

    def _before_relaunches(self) -> tuple[float, float]:
        """Splits the fall in the bill into consolidation's part and the spot discount."""
        prices = self.replacements.values()
        fall = self.removed_per_hour - sum(price.actual or 0.0 for price in prices)
        if not self.removed_any_but_spot or fall <= 0:
            return fall, 0.0
        discount = min(max(sum(price.discount(unknown=fall) for price in prices), 0.0), fall)
        return fall - discount, discount
