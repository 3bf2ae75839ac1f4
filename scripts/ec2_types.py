"""Writes karpweb's table of EC2 types to standard output, from checkouts.

python scripts/ec2_types.py PROVIDER... EBS_DRIVER CREDIT > karpweb/core/pricing/ec2_types.csv
"""

import argparse
import csv
import re
import sys
from pathlib import Path

LABEL = "karpenter.k8s.aws/instance-"
# Those that follow from neither the name nor the size.
LABELS = (
    "hypervisor",
    "cpu-manufacturer",
    "cpu-sustained-clock-speed-mhz",
    "ebs-bandwidth",
    "network-bandwidth",
    "encryption-in-transit-supported",
    "local-nvme",
    *(f"gpu-{it}" for it in ("count", "name", "manufacturer", "memory")),
    *(f"accelerator-{it}" for it in ("count", "name", "manufacturer")),
)
SIZES = ("instance_type", "arch", "vcpu", "memory_mib", "enis", "ipv4_per_eni", "ebs_volumes")

Table = dict[str, str]


def read_reference(provider: Path) -> dict[str, tuple[Table, Table]]:
    """The labels and the allocatable resources of each type."""
    text = (provider / "website/content/en/docs/reference/instance-types.md").read_text()
    types = {}
    for section in text.split("### `")[1:]:
        labels, resources = (
            dict(re.findall(r"^ \|([a-z][^|]*)\|([^|]*)\|$", part, re.MULTILINE))
            for part in section.split("#### Resources")
        )
        types[section.partition("`")[0]] = labels, resources
    return types


def read_interfaces(provider: Path) -> dict[str, tuple[int, int]]:
    """The ENIs of each type's default network card, and the IPv4 addresses of each ENI."""
    text = (provider / "pkg/providers/instancetype/zz_generated.vpclimits.go").read_text()
    limits = {}
    for name, body in re.findall(r'^\t"(\S+)": \{$(.*?)^\t\},', text, re.MULTILINE | re.DOTALL):
        fields = dict(re.findall(r"(\w+): +(\d+)", body))
        cards = re.findall(r"MaximumNetworkInterfaces: (\d+)", body)
        enis = cards[int(fields["DefaultNetworkCardIndex"])]
        limits[name] = int(enis), int(fields["IPv4PerInterface"])
    return limits


def read_volumes(driver: Path) -> dict[str, int]:
    """The volumes that pods can attach, for each type whose limit is not the usual shared one."""
    table = (driver / "pkg/cloud/limits/volume_limits_table.go").read_text()
    # The root volume takes one attachment. Where they are shared, so does a second ENI.
    volumes = {
        name: int(limit) - 1 - (kind == "shared")
        for name, limit, kind in re.findall(r'"(\S+)": +\{(\d+), "(\w+)"\}', table)
    }
    return volumes | dict.fromkeys(re.findall(r'"(\S+)": +\{\}', table), 39 - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "providers",
        type=Path,
        nargs="+",
        help="checkouts of aws/karpenter-provider-aws, oldest first",
    )
    parser.add_argument("driver", type=Path, help="one of kubernetes-sigs/aws-ebs-csi-driver")
    parser.add_argument("credit", help="their versions and dates, for the table's first line")
    given = parser.parse_args()
    types = {name: it for each in given.providers for name, it in read_reference(each).items()}
    interfaces = read_interfaces(given.providers[-1])
    volumes = read_volumes(given.driver)
    devices = sorted({name for _, resources in types.values() for name in resources if "/" in name})
    address_counts = {ips for _, ips in interfaces.values()}
    print(f"# Facts from {given.credit}. Written by scripts/ec2_types.py.")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow((*SIZES, *LABELS, *devices))
    for name, (labels, resources) in sorted(types.items()):
        enis, ips = interfaces.get(name, (0, 0))
        addresses = int(resources["pods"]) - 2
        if enis * (ips - 1) != addresses:
            # The VPC limits lack some types. The fewest ENIs lose the most when one is reserved.
            ips = max(count for count in address_counts if addresses % (count - 1) == 0)
            enis = addresses // (ips - 1)
        size = labels["kubernetes.io/arch"], labels[f"{LABEL}cpu"], labels[f"{LABEL}memory"]
        facts = *(labels.get(LABEL + key) for key in LABELS), *map(resources.get, devices)
        writer.writerow((name, *size, enis, ips, volumes.get(name, 27 - 2), *facts))


if __name__ == "__main__":
    main()
