"""What the test cloud sells, in the forms that karpweb and Karpenter's kwok provider read."""

import csv
import json
from typing import NamedTuple

ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
SIZES = {"large": 2, "xlarge": 4, "2xlarge": 8, "4xlarge": 16, "8xlarge": 32}
FAMILIES = {"c5": (2, 0.0425), "m5": (4, 0.048), "r5": (8, 0.063)}  # GiB and USD an hour, per CPU
SPOT_SHARE_OF_PRICE = 0.4
MAX_PODS = 110


class Offer(NamedTuple):
    instance_type: str
    vcpu: int
    memory_mib: int
    zone: str
    capacity_type: str
    usd_per_hour: float

    @property
    def alloc_cpu_milli(self):
        return self.vcpu * 1000 - 100  # the kwok provider's fixed overhead

    @property
    def alloc_memory_mib(self):
        return self.memory_mib * 7 // 8

    @property
    def capacity(self):
        return {"cpu": str(self.vcpu), "memory": f"{self.memory_mib}Mi", "pods": str(MAX_PODS)}

    @property
    def allocatable(self):
        left = {"cpu": f"{self.alloc_cpu_milli}m", "memory": f"{self.alloc_memory_mib}Mi"}
        return self.capacity | left

    @property
    def labels(self):
        return {
            INSTANCE_TYPE: self.instance_type,
            ZONE: self.zone,
            CAPACITY_TYPE: self.capacity_type,
            "kubernetes.io/arch": "amd64",
            "kubernetes.io/os": "linux",
        }


OFFERS = [
    Offer(f"{family}.{size}", vcpu, vcpu * gib * 1024, zone, kind, round(vcpu * usd * share, 5))
    for family, (gib, usd) in FAMILIES.items()
    for size, vcpu in SIZES.items()
    for zone in ZONES
    for kind, share in (("on-demand", 1), ("spot", SPOT_SHARE_OF_PRICE))
]


def offer_for(labels):
    wanted = (labels[INSTANCE_TYPE], labels[ZONE], labels[CAPACITY_TYPE])
    return next(o for o in OFFERS if (o.instance_type, o.zone, o.capacity_type) == wanted)


def write_catalog(path):
    columns = [*Offer._fields, "alloc_cpu_milli", "alloc_memory_mib"]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*columns, "arch", "max_pods"])
        writer.writerows([*(getattr(o, c) for c in columns), "amd64", MAX_PODS] for o in OFFERS)
    return path


def write_kwok_instance_types(path):
    types = {}
    for offer in OFFERS:
        # The provider takes 10 MiB off, which leaves the allocatable memory of the catalog.
        resources = offer.capacity | {"memory": f"{offer.alloc_memory_mib + 10}Mi"}
        described = {"name": offer.instance_type, "resources": resources, "offerings": []}
        described |= {"architecture": "amd64", "operatingSystems": ["linux"]}
        requirements = [
            {"key": key, "operator": "In", "values": [offer.labels[key]]}
            for key in (CAPACITY_TYPE, ZONE)
        ]
        types.setdefault(offer.instance_type, described)["offerings"].append(
            {"Price": offer.usd_per_hour, "Available": True, "Requirements": requirements}
        )
    path.write_text(json.dumps(list(types.values())))
    return path
