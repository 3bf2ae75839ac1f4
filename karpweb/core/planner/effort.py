"""How hard to search. Effort counts work, never time, so equal inputs give equal plans."""

from enum import StrEnum


class Effort(StrEnum):
    # Greedy steps only, with no lower bound and no figures for the nodes that stay.
    QUICK = "quick"
    DEFAULT = "default"

    @property
    def placements(self) -> int:
        """How many trial placements of pods one greedy search may make."""
        return 3_000 if self == Effort.QUICK else 60_000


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
