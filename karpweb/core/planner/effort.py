"""How hard to search. Effort counts work, never time, so equal inputs give equal plans."""

from enum import StrEnum


class Effort(StrEnum):
    # Greedy steps only, with no lower bound and no figures for the nodes that stay.
    QUICK = "quick"
    DEFAULT = "default"
    THOROUGH = "thorough"

    @property
    def placements(self) -> int:
        """How many trial placements of pods one greedy search may make."""
        return {Effort.QUICK: 3_000, Effort.DEFAULT: 60_000, Effort.THOROUGH: 400_000}[self]

    @property
    def rounds(self) -> int:
        """How many rounds of repacking one plan may spend, over all of its partitions."""
        return {Effort.QUICK: 0, Effort.DEFAULT: 600, Effort.THOROUGH: 5_000}[self]


class EffortBudget:
    """Work that is left."""

    def __init__(self, units: int) -> None:
        self.units = units

    def spend(self, units: int) -> bool:
        """Takes the units. Returns False, and takes nothing, once the budget has run out."""
        if self.units <= 0:
            return False
        self.units -= units
        return True
