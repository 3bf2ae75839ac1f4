"""The EC2 on-demand list prices that ship with karpweb, named `aws-list` in place of a file."""

import csv
from importlib.resources import files
from pathlib import Path

from karpweb.core.model.errors import InputError
from karpweb.core.pricing.catalog import ListPrices
from karpweb.core.pricing.ec2_types import LABEL, Ec2Type, ec2_types
from karpweb.core.pricing.facts import InstanceSize, Price, PriceFacts

NAME, DEFAULT_REGION = "aws-list", "us-east-1"


def is_named(path: str | Path) -> bool:
    """Whether the path is `aws-list` or `aws-list:REGION`, and no file has that name."""
    return str(path).partition(":")[0] == NAME and not Path(path).exists()


def read(name: str | Path) -> PriceFacts:
    region = str(name).partition(":")[2] or DEFAULT_REGION
    lines = files(__package__).joinpath("aws_list.csv").read_text().splitlines()
    dates, *rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    _, *regions = dates
    if region not in regions:
        cause = f"karpweb ships list prices only for {', '.join(regions)}"
        raise InputError(cause, source=str(name))
    # The rest are retired, or too new for the table to have their sizes.
    types = ec2_types()
    sold = {row["instance_type"]: row[region] for row in rows if row["instance_type"] in types}
    return PriceFacts(
        prices=[
            Price(instance_type=it, usd_per_hour=float(usd)) for it, usd in sold.items() if usd
        ],
        shapes={it: _size_of(types[it]) for it in sold},
        list_prices=ListPrices(region, dates[region]),
    )


def _size_of(listed: Ec2Type) -> InstanceSize:
    gpus = int(dict(listed.labels).get(f"{LABEL}gpu-count", 0))
    return InstanceSize(
        vcpu=listed.vcpu, memory_mib=listed.memory_mib, arch=listed.arch, gpu_count=gpus
    )
