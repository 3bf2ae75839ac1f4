"""The instance types and prices in the metrics of Karpenter's AWS controller."""

from collections import defaultdict

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.pricing.facts import (
    LABEL_VALUE,
    MAX_USD_PER_HOUR,
    InstanceSize,
    Price,
    PriceFacts,
)

PREFIX = "karpenter_cloudprovider_instance_type_"
PRICE, AVAILABLE = "offering_price_estimate", "offering_available"

# Instance type, capacity type and zone.
Place = tuple[str, str, str]


def is_metrics(text: str) -> bool:
    return text.startswith(("# HELP ", "# TYPE ", PREFIX)) or f"\n{PREFIX}" in text


def is_from_metrics(price: Price) -> bool:
    """AWS's prices for a zone all have a time. This also tells the prices that 0.1.0 stored."""
    return bool(price.zone) and not price.at


def read_metrics(text: str) -> PriceFacts:
    values = _samples(text)
    if not values[PRICE]:
        raise InputError(
            "these metrics hold no prices; only the leading replica of Karpenter's AWS controller "
            "publishes them"
        )
    memory_mib = {place[0]: int(size) // 2**20 for place, size in values["memory_bytes"].items()}
    shapes = {
        name: InstanceSize(vcpu=cores, memory_mib=memory_mib[name])
        for (name, _, _), cores in values["cpu_cores"].items()
        if cores and memory_mib.get(name)
    }
    prices = [
        Price(
            instance_type=place[0],
            capacity_type=place[1],
            zone=place[2],
            usd_per_hour=price,
            launchable=bool(values[AVAILABLE].get(place)),
        )
        for place, price in values[PRICE].items()
        # What does not exist is listed at zero, and a reservation at a token price with no count.
        if place[1] in (keys.ON_DEMAND, keys.SPOT) and 0 < price <= MAX_USD_PER_HOUR
    ]
    return PriceFacts(shapes=shapes, prices=prices)


def _samples(text: str) -> dict[str, dict[Place, float]]:
    # Imported here so that reading a catalog file does not wait for it.
    from prometheus_client.parser import text_string_to_metric_families

    ours = "\n".join(line.strip() for line in text.splitlines() if line.startswith(PREFIX))
    values: dict[str, dict[Place, float]] = defaultdict(dict)
    try:
        for family in text_string_to_metric_families(ours):
            for sample in family.samples:
                label = sample.labels.get
                place = label("instance_type", ""), label("capacity_type", ""), label("zone", "")
                is_named = all(LABEL_VALUE.fullmatch(name) for name in place if name)
                if is_named and 0 <= sample.value < 2**62:
                    values[sample.name.removeprefix(PREFIX)][place] = sample.value
    except (ValueError, IndexError) as error:
        raise InputError(f"these are not Prometheus metrics ({str(error)[:80]})") from None
    return values
