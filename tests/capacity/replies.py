"""Small replies in the forms that AWS and Karpenter give."""

import json

SPOT = {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["spot"]}


def one_of(topology, value):
    return {"key": f"topology.kubernetes.io/{topology}", "operator": "In", "values": [value]}


def product(usd, **attributes):
    plain = {"instanceType": "m5.large", "tenancy": "Shared", "regionCode": "us-east-1"}
    rate = {"priceDimensions": {"a": {"pricePerUnit": {"USD": usd}}}}
    described = {"productFamily": "Compute Instance", "attributes": plain | attributes}
    return json.dumps({"product": described, "terms": {"OnDemand": {"a": rate}}})


def spot_price(usd, day, description="Linux/UNIX"):
    return {
        "InstanceType": "m5.large",
        "AvailabilityZone": "us-east-1a",
        "ProductDescription": description,
        "SpotPrice": usd,
        "Timestamp": f"2026-11-{day:02}T00:00:00+00:00",
    }


def capacity_reservation(name, **fields):
    return {
        "CapacityReservationId": name,
        "InstanceType": "m5.large",
        "AvailabilityZone": "us-east-1a",
        "State": "active",
        "TotalInstanceCount": 3,
        "AvailableInstanceCount": 2,
    } | fields


PRODUCTS = {"PriceList": [product("0.096"), product("0.188", operatingSystem="Windows")]}
TYPES = {
    "InstanceTypes": [
        {
            "InstanceType": "m5.large",
            "ProcessorInfo": {"SupportedArchitectures": ["x86_64"]},
            "VCpuInfo": {"DefaultVCpus": 2},
            "MemoryInfo": {"SizeInMiB": 8192},
            "NetworkInfo": {"MaximumNetworkInterfaces": 3, "Ipv4AddressesPerInterface": 10},
        }
    ]
}
ZONES = {
    "InstanceTypeOfferings": [
        {"InstanceType": "m5.large", "LocationType": "availability-zone", "Location": "us-east-1a"}
    ]
}
SPOT_PRICES = {
    "SpotPriceHistory": [
        spot_price("0.03", 1),
        spot_price("0.04", 3, "Linux/UNIX (Amazon VPC)"),
        spot_price("0.05", 2),
        spot_price("0.13", 4, "Windows"),
    ]
}
RESERVATIONS = {
    "CapacityReservations": [
        capacity_reservation("cr-open "),
        capacity_reservation("cr-cancelled", State="cancelled"),
        capacity_reservation("cr-windows", InstancePlatform="Windows"),
        capacity_reservation(
            "cr-block",
            ReservationType="capacity-block",
            InstanceMatchCriteria="targeted",
            EndDate="2099-01-01T11:30:00+00:00",
        ),
    ]
}
ADVICE = {"spot_advisor": {"us-east-1": {"Linux": {"m5.large": {"s": 60, "r": 2}}}}}
ALL = (PRODUCTS, TYPES, ZONES, SPOT_PRICES, RESERVATIONS, ADVICE)


def _offering_lines(capacity_type, zone, usd, available):
    labels = f'{{capacity_type="{capacity_type}",instance_type="m5.large",zone="us-east-1{zone}"}}'
    prefix = "karpenter_cloudprovider_instance_type_offering"
    return f"{prefix}_price_estimate{labels} {usd}\n{prefix}_available{labels} {available}\n"


FOLLOWER_METRICS = "# HELP go_goroutines Number of goroutines.\ngo_goroutines 90\n"
METRICS = (
    FOLLOWER_METRICS
    + 'karpenter_cloudprovider_instance_type_cpu_cores{instance_type="m5.large"} 2\n'
    + 'karpenter_cloudprovider_instance_type_memory_bytes{instance_type="m5.large"} 8589934592\n'
    + _offering_lines("on-demand", "a", 0.09, 1)
    + _offering_lines("spot", "a", 0.035, 0)
    + _offering_lines("spot", "b", 0, 0)
    + _offering_lines("reserved", "a", 9.6e-09, 1)
)
