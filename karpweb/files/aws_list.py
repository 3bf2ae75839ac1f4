"""The EC2 on-demand list prices that ship with karpweb, named `aws-list` in place of a file."""

import csv
from importlib.resources import files
from pathlib import Path

from karpweb.core.model.errors import InputError
from karpweb.core.pricing.catalog import ListPrices
from karpweb.core.pricing.facts import InstanceSize, Price, PriceFacts

NAME, DEFAULT_REGION = "aws-list", "us-east-1"


def is_named(path: str | Path) -> bool:
    """Whether the path is `aws-list` or `aws-list:REGION`, and no file has that name."""
    return str(path).partition(":")[0] == NAME and not Path(path).exists()


def read(name: str | Path) -> PriceFacts:
    region = str(name).partition(":")[2] or DEFAULT_REGION
    lines = files(__package__).joinpath("aws_list.csv").read_text().splitlines()
    dates, *rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    regions = [column for column, date in dates.items() if date[:1].isdigit()]
    if region not in regions:
        cause = f"karpweb ships list prices only for {', '.join(regions)}"
        raise InputError(cause, source=str(name))
    prices = [
        Price(instance_type=row["instance_type"], usd_per_hour=float(row[region]))
        for row in rows
        if row[region]
    ]
    shapes = {
        row["instance_type"]: InstanceSize(
            vcpu=int(row["vcpu"]),
            memory_mib=int(row["memory_mib"]),
            gpu_count=int(row["gpu_count"]),
        )
        for row in rows
    }
    return PriceFacts(prices=prices, shapes=shapes, list_prices=ListPrices(region, dates[region]))
