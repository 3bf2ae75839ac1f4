from typing import Any

from django.core.management.base import CommandParser

from apps.capacity.prices import check_discount
from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError
from karpweb.core.pricing.catalog import Discount
from karpweb.core.pricing.discounts import apply_discounts
from karpweb.core.pricing.plausibility import discount_warnings
from karpweb.files.catalog_csv import write_catalog_csv
from karpweb.files.catalogs import read_catalogs


class Command(KarpwebCommand):
    help = "Join price files into one catalog CSV, touching no cluster and no database."
    needs_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "paths",
            nargs="+",
            metavar="PATH",
            help="a price file, a folder or aws-list; later ones win",
        )
        add("--region", default="", help="when the files cover several, or name none")
        add(
            "--discount",
            action="append",
            default=[],
            metavar="[FAMILY=]PERCENT",
            help="off on-demand prices, such as m5=28, or 10 for the whole account",
        )

    def handle(self, *args: Any, paths: list[str], region: str, **options: Any) -> None:
        discounts = {each.family: each for each in map(_parse_discount, options["discount"])}
        catalog, notes = read_catalogs(paths, region)
        notes += discount_warnings(discounts.values(), catalog.offerings)
        catalog = apply_discounts(catalog, list(discounts.values()), None)
        if listed := catalog.list_prices:
            if region not in ("", listed.region):
                raise InputError(f"aws-list has the prices of {listed.region}", field="--region")
            notes.append(str(listed))
        for note in notes:
            self.report(note)
        self.stdout.write(write_catalog_csv(each for each in catalog.offerings if each.launchable))


def _parse_discount(text: str) -> Discount:
    family, _, number = text.lower().rpartition("=")
    try:
        percent = float(number.removesuffix("%"))
    except ValueError:
        raise InputError(f"{text[:40]!r} is not such as m5=28", field="--discount") from None
    check_discount(percent, family, None)
    return Discount(family=family, percent=percent)
