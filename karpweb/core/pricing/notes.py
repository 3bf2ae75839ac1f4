"""What a reader of costs must know about the prices behind them."""

from collections.abc import Iterator

from karpweb.core.model import keys
from karpweb.core.model.objects import Node
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import LINUX, Catalog, kind_of, os_of
from karpweb.core.pricing.facts import region_of

TRY_LIST_PRICES = "Use --catalog aws-list for the EC2 on-demand list prices that ship with karpweb."
ADD_OS_PRICES = (
    "Add a catalog CSV whose `os` column prices this node and the types that could replace it. "
    "Karpenter's metrics, the AWS source and aws-list have only Linux prices."
)


def price_notes(catalog: Catalog, snapshot: Snapshot) -> Iterator[str]:
    if catalog.list_prices:
        yield list_price_note(catalog, snapshot)
    yield from catalog.notes


def list_price_note(catalog: Catalog, snapshot: Snapshot) -> str:
    return f"{catalog.list_prices} {region_mismatch(catalog, snapshot)}".strip()


def region_mismatch(catalog: Catalog, snapshot: Snapshot) -> str:
    """A warning if the list prices are for another region than the cluster's. Else it is empty."""
    listed = catalog.list_prices
    if not listed or not (others := sorted(regions_of(snapshot) - {listed.region})):
        return ""
    return (
        f"Warning: this cluster is in {', '.join(others)}, not in {listed.region}. Its real costs "
        "and savings differ, and some of the listed types may not be sold there."
    )


def missing_os_price(catalog: Catalog, node: Node) -> str:
    """Names the price that is missing for a node that does not run Linux. Else it is empty."""
    if os_of(node) == LINUX or catalog.offering_of(node):
        return ""
    return f"No price is known for {kind_of(node)}, and Linux prices do not stand in."


def regions_of(snapshot: Snapshot) -> set[str]:
    nodes = snapshot.nodes.values()
    return {node.labels.get(keys.REGION) or region_of(node.zone) for node in nodes} - {""}
