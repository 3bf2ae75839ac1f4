"""The cluster as last recorded, cut down to what the history pages show."""

from datetime import datetime

from msgspec import Struct

from karpweb.core.pricing.reservations import ReservationUse


class SpotShare(Struct, kw_only=True):
    workload: str
    spot_percentage: float
    on_demand_base: int
    spot: int
    on_demand: int
    unplaced: int
    wanted_spot: int
    wanted_on_demand: int
    # Pods on on-demand capacity because there was no spot.
    fallbacks: int
    # How many pods would have to move to meet the target.
    drift: int
    # When `drift` was first seen above 0. Null while it is 0.
    off_since: datetime | None = None

    def rank(self) -> tuple[int, str]:
        """Sorts the furthest from its target first."""
        return -self.drift, self.workload

    @property
    def actual_share(self) -> float | None:
        placed = self.spot + self.on_demand
        return self.spot / placed if placed else None

    @property
    def target_share(self) -> float | None:
        wanted = self.wanted_spot + self.wanted_on_demand
        return self.wanted_spot / wanted if wanted else None


class CurrentLevels(Struct, kw_only=True):
    # Keyed as a bucket's totals are.
    levels: dict[str, float] = {}
    # USD an hour, keyed `|nodepool|namespace`.
    namespace_costs: dict[str, float] = {}
    nodepools: list[str] = []
    shares: list[SpotShare] = []
    reservations: list[ReservationUse] = []
