from typing import Any

from django.core.management.base import CommandParser

from apps.accounts.arguments import command_line_actor
from apps.capacity import prices, refreshing
from apps.capacity.api import serializers
from apps.capacity.models import PriceSource
from apps.capacity.overview import Prices, describe_prices
from apps.clusters.models import Cluster
from apps.clusters.services import get_cluster
from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError, KarpwebError
from karpweb.core.policy.durations import format_duration
from karpweb.terminal import as_json, printable, table


class Command(KarpwebCommand):
    help = "Show or change a cluster's price sources, reservations and discounts."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.set_defaults(action="list", cluster=None, output="table")
        actions = parser.add_subparsers(dest="action")
        show = actions.add_parser("list", help="sources with their age, reservations and discounts")
        show.add_argument("-o", "--output", choices=["table", "json"], default="table")
        add = actions.add_parser("add", help="add a source, or replace the one of that name")
        where = add.add_mutually_exclusive_group(required=True)
        where.add_argument("--file", metavar="PATH", help="a price file, a folder or aws-list")
        where.add_argument("--karpenter", metavar="URL", help="its metrics, or auto to find them")
        where.add_argument("--aws", metavar="REGION", help="the AWS APIs; needs karpweb[aws]")
        add.add_argument("--name", default="", help="default: the file's name, karpenter or aws")
        actions.add_parser("remove", help="remove a source").add_argument("name")
        actions.add_parser("refresh", help="ask Karpenter and AWS now")
        discount = actions.add_parser("discount", help="set a Savings Plan's discount")
        discount.add_argument("percent", type=float, help="off the list price; 0 removes it")
        discount.add_argument("--family", default="", help="such as m5; default: the whole account")
        discount.add_argument(
            "--commitment", type=float, metavar="USD", help="an hour, for all pools"
        )
        for each in actions.choices.values():
            each.add_argument("--cluster", help="default: default")

    def handle(self, *args: Any, action: str | None, **options: Any) -> None:
        cluster = get_cluster(options["cluster"])
        refreshed = _change(cluster, action, options)
        found = describe_prices(cluster)
        if options["output"] == "json":
            self.stdout.write(as_json(serializers.PricesSerializer(found).data))
        else:
            self.stdout.write(_as_text(found))
        for warning in found.warnings:
            self.report(warning)
        if failed := [source.name for source in refreshed if source.error]:
            raise KarpwebError(f"could not refresh {', '.join(failed)}; workers will try again")


def _change(cluster: Cluster, action: str | None, options: dict[str, Any]) -> list[PriceSource]:
    """Returns the sources that it refreshed."""
    actor, name = command_line_actor(), options.get("name", "")
    if action == "add" and options["file"] is not None:
        prices.load_catalog_file(
            cluster, options["file"], name=name or prices.name_for(options["file"])
        )
    elif action == "add":
        kind = "karpenter" if options["aws"] is None else "aws"
        source = prices.add_remote_source(cluster, kind, options[kind], name=name, actor=actor)
        return [refreshing.refresh(source)]
    elif action == "remove":
        if (found := cluster.price_sources.filter(name=name).first()) is None:
            raise InputError(f"cluster {cluster} has no source named {name!r}", field="name")
        prices.remove_source(found, actor)
    elif action == "refresh":
        remote = cluster.price_sources.exclude(kind=PriceSource.Kind.FILE)
        remote.update(prices_due_at=None)
        return [refreshing.refresh(source) for source in remote]
    elif action == "discount" and options["percent"] == 0:
        for discount in cluster.discounts.filter(family=options["family"].lower()):
            prices.remove_discount(discount, actor)
    elif action == "discount":
        terms = {"family": options["family"], "commitment_usd_per_hour": options["commitment"]}
        prices.set_discount(cluster, options["percent"], actor=actor, **terms)
    return []


def _as_text(found: Prices) -> str:
    if not found.sources:
        lack = f"Cluster {found.cluster} has no price source. Add one with `karpweb prices add`."
        return "\n".join([lack, *map(printable, found.notes)])
    sources = [
        (
            *(each.name, each.kind, each.state, _age(each), each.contents.get("prices", 0)),
            *("unknown" if (n := found.in_use_from(each)) is None else n, each.error),
        )
        for each in found.sources
    ]
    sections = [table(["SOURCE", "KIND", "STATE", "AGE", "PRICES", "IN USE", "ERROR"], sources)]
    if found.reservations:
        header = ["RESERVATION", "TYPE", "ZONE", "STATE", "USED", "FREE", "IDLE USD/HOUR"]
        rows = [
            (
                *(each.reservation_id, each.instance_type, each.zone, each.state),
                *(each.used, each.available, f"{each.idle_usd_per_hour:.4f}"),
            )
            for each in found.reservations
        ]
        sections.append(table(header, rows))
    if found.discounts:
        header = ["DISCOUNT", "PERCENT", "COMMITTED USD/HOUR", "USED USD/HOUR"]
        lines = [
            (
                each.family or "account",
                f"{each.percent:g}",
                each.commitment_usd_per_hour or "no limit",
                f"{each.used_usd_per_hour:.4f}",
            )
            for each in found.discounts
        ]
        sections.append(table(header, lines))
    unpriced = [f"No price for {each.nodes} {each.description} nodes." for each in found.unpriced]
    sections.append("\n".join(map(printable, [*unpriced, *found.notes])))
    return "\n\n".join(filter(None, sections))


def _age(source: PriceSource) -> str:
    age = source.age_seconds
    return "never" if age is None else format_duration(age // 60 * 60 or round(age))
