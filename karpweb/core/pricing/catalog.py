"""What can be bought, and at what price. Stored with these field names: rename none."""

import math
from collections import defaultdict
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.objects import Machine, Pairs, Value
from karpweb.core.model.plan import Launch
from karpweb.core.pricing.ec2_types import Hardware

# kwok's provider and eks-node-viewer put a node's hourly price here.
PRICE_LABEL = "eks-node-viewer/instance-price"
CAPACITY_TYPES = (keys.ON_DEMAND, keys.SPOT, keys.RESERVED)
WORST_BAND = 4
# The middle of each of Spot Advisor's bands, as a share of nodes. The last is open, so a guess.
MONTHLY_INTERRUPTIONS = (0.025, 0.075, 0.125, 0.175, 0.25)
LINUX = "linux"
HOURS_IN_30_DAYS = 720

# How nodes outside Karpenter name their capacity type.
_MANAGED_GROUP_LABEL = "eks.amazonaws.com/capacityType"
_MANAGED_GROUP_TYPES = {"ON_DEMAND": keys.ON_DEMAND, "SPOT": keys.SPOT}


class Offering(Value, frozen=True, kw_only=True):
    """An instance type with a capacity type and a price, in one zone or in all."""

    instance_type: str
    vcpu: float
    memory_mib: int
    # After discounts. For a reservation, what an idle slot costs; using it adds nothing.
    usd_per_hour: float
    arch: str = "amd64"
    os: str = LINUX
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
    # From AWS's own description of the type, where a source has it.
    hardware: Hardware | None = None
    # False when it prices running nodes but cannot be launched at present.
    launchable: bool = True
    # The price before a discount, where one applies.
    list_usd_per_hour: float | None = None
    # All the slots of a reservation, where the source says.
    total: int | None = None
    ends_at: float | None = None
    capacity_block: bool = False
    # An open reservation's slots can be taken by any matching instance in the account.
    targeted: bool = False
    # The NodeClasses that select the reservation. None when we could not tell.
    node_classes: tuple[str, ...] | None = None
    # Its price is from Karpenter's metrics, which have applied the NodeOverlays already.
    includes_overlays: bool = False
    # The extended resources that NodeOverlays give it.
    added_capacity: tuple[tuple[str, int], ...] = ()
    # The name of the price source that gave it. Empty outside an installation.
    source: str = ""

    @property
    def added_usd_per_hour(self) -> float:
        """What launching it adds to the bill, and so what removing it saves."""
        return 0.0 if self.capacity_type == keys.RESERVED else self.usd_per_hour

    def has_ended(self, now: float) -> bool:
        return self.ends_at is not None and self.ends_at <= now

    @property
    def reservation_type(self) -> str:
        """`open`, `targeted` or `capacity-block`. Empty if it is not a reservation."""
        if not self.reservation_id:
            return ""
        matching = "targeted" if self.targeted else "open"
        return "capacity-block" if self.capacity_block else matching


class UnavailableReason(StrEnum):
    INTERRUPTION = "interruption"
    FAILED_LAUNCH = "failed-launch"


class UnavailableOffering(Value, frozen=True, kw_only=True):
    """An offering that lost a node to an interruption, or failed to launch, at some time."""

    kind: UnavailableReason
    at: float
    instance_type: str
    # Empty when it may have been any zone.
    zone: str = ""
    capacity_type: str = keys.SPOT
    # The only NodePool that is to avoid it. Empty for all.
    nodepool: str = ""


class Discount(Value, frozen=True, kw_only=True):
    """A Savings Plan or a negotiated rate, off on-demand and reserved list prices."""

    percent: float
    # Such as `m5`. Empty for the whole account.
    family: str = ""
    # What the plan commits to, at its own rates, for all pools together. None is no limit.
    commitment_usd_per_hour: float | None = None


class ListPrices(Value, frozen=True):
    """The region and the day of the list prices that ship with karpweb."""

    region: str
    date: str

    def __str__(self) -> str:
        return (
            f"aws-list has AWS's on-demand Linux list prices for {self.region} as of {self.date}, "
            "with no spot prices and no discounts."
        )


class OverlaidOfferings(Value, frozen=True):
    """All that is not reserved, as NodeOverlays make it for some NodePools."""

    nodepools: tuple[str, ...]
    offerings: tuple[Offering, ...]


class Catalog(Struct, kw_only=True, omit_defaults=True, dict=True):
    """A cluster's offerings and discounts, and in `setbacks` the recently unavailable offerings."""

    offerings: tuple[Offering, ...] = ()
    # Those of the last week, oldest first.
    setbacks: tuple[UnavailableOffering, ...] = ()
    # Already reflected in the offerings' prices.
    discounts: tuple[Discount, ...] = ()
    # Set when those are among its sources.
    list_prices: ListPrices | None = None
    # `offerings` never include these, so that overlays can be applied anew.
    overlaid: tuple[OverlaidOfferings, ...] = ()
    # On the overlays that were applied, or were not.
    notes: tuple[str, ...] = ()

    def in_pool(self, nodepool: str) -> "Catalog":
        """The catalog with the NodeOverlays that match the pool."""
        return self._by_pool.get(nodepool, self)

    def offering_of(self, machine: Machine) -> Offering | None:
        """The offering that the node runs on. None if unknown, as without a capacity type."""
        reservation = self.reservations.get(machine.labels.get(keys.RESERVATION_ID, ""))
        if reservation and machine.capacity_type == keys.RESERVED:
            return reservation
        return self.bought_as(machine, capacity_type_of(machine))

    def bought_as(self, machine: Machine, capacity_type: str) -> Offering | None:
        """The offering of the node's type, zone and operating system with that capacity type."""
        catalog = self.in_pool(machine.nodepool) if self.overlaid else self
        return catalog.find(machine.instance_type, capacity_type, machine.zone, os_of(machine))

    def find(
        self, instance_type: str, capacity_type: str, zone: str = "", os: str = LINUX
    ) -> Offering | None:
        kind = (instance_type, capacity_type, os)
        return self._by_place.get((*kind, zone)) or self._by_place.get((*kind, ""))

    def offerings_of(self, launch: Launch) -> list[Offering | None]:
        """The offering of each of the launch's options, where it is known."""
        options = launch.options or (launch,)
        return [self.find(it.instance_type, it.capacity_type, it.zone, launch.os) for it in options]

    def price_of(self, machine: Machine) -> float | None:
        """What the node costs an hour, prepaid or not. None when unknown."""
        offering = self.offering_of(machine)
        if offering is None and machine.capacity_type == keys.RESERVED:
            # EC2 bills a reservation at the on-demand rate.
            offering = self.bought_as(machine, keys.ON_DEMAND)
        return offering.usd_per_hour if offering else _labelled_price(machine)

    def saving_of(self, machine: Machine) -> float | None:
        """What removing the node saves an hour: nothing if it is reserved. None when unknown."""
        return 0.0 if machine.capacity_type == keys.RESERVED else self.price_of(machine)

    def unavailability_of(self, offering: Offering) -> list[UnavailableOffering]:
        return self.unavailability_in(offering.instance_type, offering.capacity_type, offering.zone)

    def unavailability_in(
        self, instance_type: str, capacity_type: str, zone: str
    ) -> list[UnavailableOffering]:
        """The interruptions and failed launches in the zone, or in every zone if it is empty."""
        met = self._unavailability_by_type.get((instance_type, capacity_type), ())
        return [each for each in met if not zone or each.zone in ("", zone)]

    @cached_property
    def reservations(self) -> dict[str, Offering]:
        return {o.reservation_id: o for o in self.offerings if o.reservation_id}

    @cached_property
    def _by_pool(self) -> dict[str, "Catalog"]:
        catalogs: dict[str, Catalog] = {}
        for each in self.overlaid:
            offerings = (*each.offerings, *self.reservations.values())
            catalogs |= dict.fromkeys(
                each.nodepools, replace(self, offerings=offerings, overlaid=())
            )
        return catalogs

    @cached_property
    def _by_place(self) -> dict[tuple[str, str, str, str], Offering]:
        return {(o.instance_type, o.capacity_type, o.os, o.zone): o for o in self.offerings}

    @cached_property
    def _unavailability_by_type(self) -> dict[tuple[str, str], list[UnavailableOffering]]:
        index = defaultdict(list)
        for failure in self.setbacks:
            index[failure.instance_type, failure.capacity_type].append(failure)
        return index


def capacity_type_of(machine: Machine) -> str:
    """The capacity type in Karpenter's or EKS's label. Empty if the node has neither."""
    managed = machine.labels.get(_MANAGED_GROUP_LABEL, "")
    return machine.capacity_type or _MANAGED_GROUP_TYPES.get(managed, "")


def os_of(machine: Machine) -> str:
    return machine.labels.get(keys.OS) or LINUX


def kind_of(machine: Machine) -> str:
    """What decides the node's price, in words, such as `m5.large spot Windows`."""
    system = "" if os_of(machine) == LINUX else os_of(machine).capitalize()
    words = machine.instance_type or "no instance type", capacity_type_of(machine), system
    return " ".join(filter(None, words))


def _labelled_price(machine: Machine) -> float | None:
    try:
        price = float(machine.labels.get(PRICE_LABEL, ""))
    except ValueError:
        return None
    return price if 0 < price < math.inf else None
