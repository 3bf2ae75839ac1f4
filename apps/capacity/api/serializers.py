from datetime import UTC, datetime
from typing import Any

from rest_framework import serializers
from rest_framework.fields import (
    BooleanField,
    CharField,
    ChoiceField,
    DateTimeField,
    FloatField,
    IntegerField,
    ListField,
)

from apps.capacity.models import PriceSource
from apps.capacity.overview import DiscountUse, Prices, Reservation, TroubledPool
from apps.capacity.repairs import RepairState
from karpweb.api.derived import serializer_of
from karpweb.core.spot.spot_breadth import NarrowChoice
from karpweb.core.spot.spot_comparison import Comparison, Fleet

Shape = serializers.Serializer[Any]


class UnixTimeField(DateTimeField):
    def to_representation(self, value: Any) -> str:
        return super().to_representation(datetime.fromtimestamp(value, UTC))


class SourceContentsSerializer(Shape):
    prices = IntegerField(default=0)
    instance_types = IntegerField(default=0)
    interruption_bands = IntegerField(default=0)
    reservations = IntegerField(default=0)


class PriceSourceSerializer(Shape):
    id = IntegerField()
    cluster = CharField(source="cluster.name")
    name = CharField()
    kind = CharField(help_text="`file`, `karpenter` or `aws`, in rising order of precedence.")
    location = CharField(
        help_text="A file's name, Karpenter's metrics URL, `auto` or an AWS region."
    )
    state = CharField(help_text="`current`, `old` (over a day), `failing` or `pending`.")
    refreshed_at = DateTimeField(allow_null=True, help_text="For a file, when it last changed.")
    age_seconds = FloatField(allow_null=True)
    reservations_refreshed_at = DateTimeField(allow_null=True)
    error = CharField(allow_blank=True, help_text="While set, the last good prices are in use.")
    contents = SourceContentsSerializer()
    notes = ListField(child=CharField())


class NewPriceSourceSerializer(Shape):
    cluster = CharField(required=False)
    name = CharField(default="", max_length=100, help_text="Replaces the source of that name.")
    kind = CharField(required=False, help_text="`karpenter` or `aws`. Omit it with a `file`.")
    location = CharField(required=False, help_text="The metrics URL or `auto`, or the region.")
    file = serializers.FileField(required=False, help_text="As multipart/form-data.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        is_upload = "file" in attrs
        kinds = ["file"] if is_upload else [PriceSource.Kind.KARPENTER, PriceSource.Kind.AWS]
        if attrs.setdefault("kind", "file") not in kinds:
            raise serializers.ValidationError({"kind": "Give karpenter or aws, or else a file."})
        if not is_upload and "location" not in attrs:
            raise serializers.ValidationError({"location": "This field is required."})
        return attrs


class NewDiscountSerializer(Shape):
    cluster = CharField(required=False)
    family = CharField(default="", allow_blank=True, help_text="Empty for the whole account.")
    percent = FloatField(help_text="Off the on-demand list price.")
    commitment_usd_per_hour = FloatField(
        default=None, allow_null=True, help_text="At the plan's own rates. Null is no limit."
    )


DiscountSerializer = serializer_of(
    DiscountUse,
    "Discount",
    used_usd_per_hour="By the nodes of all pools, at the plan's rates.",
    is_overdrawn="The commitment is used up, so list prices apply.",
    credit_usd_per_hour=FloatField(help_text="How far the bill is then below those prices."),
)
ReservationSerializer = serializer_of(
    Reservation,
    idle_usd_next_30_days="Up to its end, if that comes sooner.",
    kind="`open`, `targeted` or `capacity-block`.",
    state="`active`, `expiring`, `ended`, or `unselected` by any NodeClass.",
    used="By this cluster.",
    ends_at=UnixTimeField(allow_null=True),
)
PricesSerializer = serializer_of(
    Prices,
    offerings_by_source="How many offerings take their price from each source.",
    warnings="On sources and discounts that are probably mistaken.",
    sources=PriceSourceSerializer(many=True),
    reservations=ReservationSerializer(many=True),
    discounts=DiscountSerializer(many=True),
)


class OfferingQuerySerializer(Shape):
    instance_type = CharField(required=False)
    capacity_type = CharField(required=False)


class OfferingSerializer(Shape):
    instance_type = CharField()
    capacity_type = CharField()
    zone = CharField(allow_blank=True, help_text="Empty for every zone.")
    vcpu = FloatField()
    memory_mib = IntegerField()
    arch = CharField()
    os = CharField()
    gpu_count = IntegerField()
    usd_per_hour = FloatField()
    list_usd_per_hour = FloatField(allow_null=True, help_text="Where a discount applies.")
    interruption_band = IntegerField(allow_null=True)
    launchable = BooleanField()
    reservation_id = CharField(allow_blank=True)
    available = IntegerField(allow_null=True)
    source = CharField(allow_blank=True, help_text="The name of the price source that gave it.")  # type: ignore[assignment]


class SpotShareSerializer(Shape):
    workload = CharField(source="status.workload", help_text="`namespace/Kind/name`")
    spot_percentage = IntegerField(source="status.spot_percentage")
    on_demand_base = IntegerField(source="status.on_demand_base")
    replicas = IntegerField(source="status.replicas")
    wanted_spot = IntegerField(source="status.wanted_spot")
    wanted_on_demand = IntegerField(source="status.wanted_on_demand")
    spot = IntegerField(source="status.spot")
    on_demand = IntegerField(source="status.on_demand", help_text="Reserved nodes included.")
    unplaced = IntegerField(source="status.unplaced")
    fallbacks = IntegerField(source="status.fallbacks")
    drift = IntegerField(source="status.drift", help_text="How many pods must be replaced.")
    repair = ChoiceField([state.value for state in RepairState])
    explanation = CharField()
    retry_at = DateTimeField(allow_null=True)


class DemandSerializer(Shape):
    nodes = IntegerField(default=10, min_value=1)
    vcpu = FloatField(default=2, help_text="Of each node, at least.")
    memory_gib = FloatField(default=0, help_text="Of each node, at least.")
    arch = CharField(default="amd64", max_length=63)
    instance_types = CharField(default="", max_length=2000, help_text="Only these, with commas.")
    priorities = CharField(default="", max_length=2000, help_text="Most wanted first.")
    fleet = CharField(default="", max_length=2000, help_text="One to price too: `c5.large=2,...`")


TroubledPoolSerializer = serializer_of(TroubledPool)
NarrowChoiceSerializer = serializer_of(NarrowChoice, requirement="The one to widen.")
FleetSerializer = serializer_of(
    Fleet,
    strategy="A `spotStrategy`, or `given` for the caller's own fleet.",
    zones="Null if a price names no zone.",
    largest_loss_nodes="The most nodes that one pool's loss would take.",
)
SpotComparisonSerializer = serializer_of(
    Comparison, "SpotComparison", fleets=FleetSerializer(many=True)
)
