"""What can be bought, and at what price."""

from functools import cached_property

from msgspec import Struct

from karpweb.core import keys
from karpweb.core.objects import Machine, Pairs, Value


class Offering(Value, kw_only=True):
    instance_type: str
    vcpu: float
    memory_mib: int
    # For a reservation, what an idle slot costs; using it adds nothing.
    usd_per_hour: float
    arch: str = "amd64"
    os: str = "linux"
    gpu_count: int = 0
    # None where the source does not say, and the planner must estimate it safely.
    max_pods: int | None = None
    alloc_cpu_milli: int | None = None
    alloc_memory_mib: int | None = None
    # Empty means every zone.
    zone: str = ""
    capacity_type: str = keys.ON_DEMAND
    # 0 (rarely interrupted) to 4, for spot.
    interruption_band: int | None = None
    reservation_id: str = ""
    # Free slots of a reservation.
    available: int | None = None
    # Further labels that its nodes carry, where the source knows them.
    labels: Pairs = ()

    @property
    def added_usd_per_hour(self) -> float:
        """What launching it adds to the bill, and so what removing it saves."""
        return 0.0 if self.capacity_type == keys.RESERVED else self.usd_per_hour


class Catalog(Struct, kw_only=True, omit_defaults=True, dict=True):
    """Stored with these field names: add fields with defaults and rename none."""

    offerings: tuple[Offering, ...] = ()

    def offering_of(self, machine: Machine) -> Offering | None:
        """A node that does not name its capacity type has no known offering."""
        kind = (machine.instance_type, machine.capacity_type)
        return self._by_place.get((*kind, machine.zone)) or self._by_place.get((*kind, ""))

    def price_of(self, machine: Machine) -> float | None:
        """What the node costs an hour, prepaid or not. None when unknown."""
        offering = self.offering_of(machine)
        return offering.usd_per_hour if offering else None

    def saving_of(self, machine: Machine) -> float | None:
        """What removing the node saves an hour: nothing if it is reserved. None when unknown."""
        return 0.0 if machine.capacity_type == keys.RESERVED else self.price_of(machine)

    @cached_property
    def _by_place(self) -> dict[tuple[str, str, str], Offering]:
        return {(o.instance_type, o.capacity_type, o.zone): o for o in self.offerings}
