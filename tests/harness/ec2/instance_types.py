"""What the stand-in sells. It shares nothing with karpweb's own table of types.

The figures are EC2's, as the AWS provider 1.14.1 lists them, with its on-demand prices of
2026-07-06 for us-east-1. Spot prices and interruption bands are made up.
"""

import csv
from typing import NamedTuple

REGION = "us-east-1"
ZONE_IDS = {
    "us-east-1a": "use1-az4",
    "us-east-1b": "use1-az6",
    "us-east-1c": "use1-az1",
    "us-east-1f": "use1-az5",
}
#: Spot is cheapest here, and the VPC does not reach it.
ZONE_WITHOUT_SUBNET = "us-east-1f"
SPOT_SHARE_OF_PRICE = dict(zip(ZONE_IDS, (0.42, 0.40, 0.41, 0.20), strict=True))


class Family(NamedTuple):
    manufacturer: str
    clock_ghz: float
    memory_gib_per_vcpu: int
    usd_per_vcpu_hour: float
    interruption_band: int
    nvme_gb_per_vcpu: float = 0
    ebs_mbps: int = 4750
    encrypts_in_transit: bool = False


FAMILIES = {
    "c5": Family("Intel", 3.4, 2, 0.0425, 1),
    "c5d": Family("Intel", 3.4, 2, 0.048, 0, nvme_gb_per_vcpu=25),
    "c6a": Family("AMD", 3.6, 2, 0.03825, 4, ebs_mbps=10000, encrypts_in_transit=True),
    "c6g": Family("AWS", 2.5, 2, 0.034, 1),
    "m5": Family("Intel", 3.1, 4, 0.048, 0),
    "m5d": Family("Intel", 3.1, 4, 0.0565, 0, nvme_gb_per_vcpu=37.5),
    "m6a": Family("AMD", 3.6, 4, 0.0432, 2, ebs_mbps=10000, encrypts_in_transit=True),
    "r5": Family("Intel", 3.1, 8, 0.063, 1),
}
# vCPUs, ENIs, and addresses on each ENI.
SIZES = {"large": (2, 3, 10), "xlarge": (4, 4, 15), "2xlarge": (8, 4, 15), "4xlarge": (16, 8, 30)}


class InstanceType(NamedTuple):
    name: str
    family: Family
    vcpu: int
    enis: int
    addresses_per_eni: int

    @property
    def memory_mib(self):
        return self.vcpu * self.family.memory_gib_per_vcpu * 1024

    @property
    def is_arm(self):
        return self.family.manufacturer == "AWS"

    def usd_per_hour(self, capacity_type="on-demand", zone=None):
        share = SPOT_SHARE_OF_PRICE[zone] if capacity_type == "spot" else 1
        return round(self.vcpu * self.family.usd_per_vcpu_hour * share, 6)

    def description(self):
        """As DescribeInstanceTypes gives it."""
        family = self.family
        described = {
            "InstanceType": self.name,
            "Hypervisor": "nitro",
            "SupportedUsageClasses": ["on-demand", "spot"],
            "VCpuInfo": {"DefaultVCpus": self.vcpu},
            "MemoryInfo": {"SizeInMiB": self.memory_mib},
            "ProcessorInfo": {
                "SupportedArchitectures": ["arm64" if self.is_arm else "x86_64"],
                "SustainedClockSpeedInGhz": family.clock_ghz,
                "Manufacturer": family.manufacturer,
            },
            "EbsInfo": {
                "EbsOptimizedSupport": "default",
                "EbsOptimizedInfo": {"MaximumBandwidthInMbps": family.ebs_mbps},
            },
            "NetworkInfo": {
                "MaximumNetworkInterfaces": self.enis,
                "DefaultNetworkCardIndex": 0,
                "NetworkCards": [{"NetworkCardIndex": 0, "MaximumNetworkInterfaces": self.enis}],
                "Ipv4AddressesPerInterface": self.addresses_per_eni,
                "EncryptionInTransitSupported": family.encrypts_in_transit,
            },
        }
        if nvme_gb := int(family.nvme_gb_per_vcpu * self.vcpu):
            described["InstanceStorageInfo"] = {"NvmeSupport": "required", "TotalSizeInGB": nvme_gb}
        return described

    def product(self):
        """As the Pricing API gives it."""
        attributes = {"instanceType": self.name, "regionCode": REGION, "tenancy": "Shared"}
        rate = {"unit": "Hrs", "pricePerUnit": {"USD": str(self.usd_per_hour())}}
        return {
            "product": {"productFamily": "Compute Instance", "attributes": attributes},
            "terms": {"OnDemand": {"term": {"priceDimensions": {"rate": rate}}}},
        }


INSTANCE_TYPES = {
    f"{name}.{size}": InstanceType(f"{name}.{size}", family, *limits)
    for name, family in FAMILIES.items()
    for size, limits in SIZES.items()
}


def write_price_list(path):
    """A catalog of the whole region with nominal sizes only, which leaves the rest to karpweb."""
    columns = "instance_type vcpu memory_mib arch zone capacity_type usd_per_hour interruption_band"
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns.split())
        for each in INSTANCE_TYPES.values():
            size = each.name, each.vcpu, each.memory_mib, "arm64" if each.is_arm else "amd64"
            for zone in ZONE_IDS:
                spot = each.usd_per_hour("spot", zone), each.family.interruption_band
                writer.writerow([*size, zone, "on-demand", each.usd_per_hour(), ""])
                writer.writerow([*size, zone, "spot", *spot])
    return path
