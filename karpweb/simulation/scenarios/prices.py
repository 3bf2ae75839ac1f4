"""The catalog of the demo and of the built-in scenarios.

On-demand rates are AWS's list prices for Linux in us-east-1. Spot rates and interruption bands are
made up, within the usual range.
"""

from collections.abc import Iterator

from karpweb.core.model import keys
from karpweb.core.pricing import ec2_types
from karpweb.core.pricing.catalog import Catalog, Offering

ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")

# GiB for each vCPU, USD an hour for the `large` size, spot's share of that, interruption band.
_FAMILIES = {
    "c6a": (2, 0.0765, 0.44, 2),
    "m6a": (4, 0.0864, 0.42, 1),
    "r6a": (8, 0.1134, 0.40, 1),
    "c6i": (2, 0.085, 0.41, 1),
    "m6i": (4, 0.096, 0.39, 2),
    "r6i": (8, 0.126, 0.38, 0),
}
# vCPUs and pods.
_SIZES = {"large": (2, 29), "xlarge": (4, 58), "2xlarge": (8, 58), "4xlarge": (16, 234)}


def _offerings() -> Iterator[Offering]:
    for family, (gib_per_cpu, large_usd, spot_share, band) in _FAMILIES.items():
        for size, (vcpu, max_pods) in _SIZES.items():
            memory_mib = vcpu * gib_per_cpu * 1024
            kept_mib = ec2_types.kube_reserved_mib(max_pods) + ec2_types.EVICTION_MIB
            for capacity_type, share in ((keys.ON_DEMAND, 1.0), (keys.SPOT, spot_share)):
                yield Offering(
                    instance_type=f"{family}.{size}",
                    vcpu=vcpu,
                    memory_mib=memory_mib,
                    max_pods=max_pods,
                    alloc_cpu_milli=vcpu * 1000 - ec2_types.kube_reserved_milli(vcpu),
                    alloc_memory_mib=ec2_types.usable_mib(memory_mib, "amd64") - kept_mib,
                    capacity_type=capacity_type,
                    usd_per_hour=round(large_usd * vcpu / 2 * share, 5),
                    interruption_band=band if capacity_type == keys.SPOT else None,
                )


BUILT_IN_CATALOG = Catalog(offerings=tuple(_offerings()))
