"""The packing map, each node, and the ranked blockers."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apps.clusters.models import Cluster
from apps.clusters.services import nodes_with_pod, pods_on
from apps.dashboard.blockers import BlockedNodes, rank_blockers
from apps.dashboard.pools import rotation_progress
from apps.dashboard.views.scope import inventory_page, paged
from apps.runs.services import Inventory, NodeRow, Standing, load_advice, move_lister
from karpweb.core.model import keys

# Past this many nodes, the map's tiles lose their words.
MAX_LABELLED_TILES = 120

ORDERS: dict[str, Callable[[NodeRow], Any]] = {
    "emptiest": lambda row: round(100 * max(row.cpu_share, row.memory_share)),
    "costliest": lambda row: -(row.usd_per_hour or 0.0),
    "oldest": lambda row: row.node.created_at,
    "name": lambda row: row.node.name,
}


@inventory_page
def nodes(request: HttpRequest, cluster: Cluster, inventory: Inventory) -> HttpResponse:
    pool, standing, order, words = (
        request.GET.get(name, "").strip() for name in ("nodepool", "standing", "order", "q")
    )
    rows = [row for row in inventory.rows.values() if not pool or row.node.nodepool == pool]
    if words:
        hosts = nodes_with_pod(cluster, words.lower())
        rows = [row for row in rows if row.node.name in hosts or words.lower() in _summary(row)]
    counts = Counter(row.standing for row in rows)
    rows = [row for row in rows if standing in ("", row.standing)]
    rows.sort(key=ORDERS.get(order, ORDERS["emptiest"]))
    by_pool: dict[str, list[NodeRow]] = {name: [] for name in (*inventory.pool_names, "")}
    for row in rows:
        by_pool[row.node.nodepool].append(row)
    context = {
        "inventory": inventory,
        "rotations": rotation_progress(cluster, pool) if pool else (),
        "standings": [(each, counts[each]) for each in Standing if counts[each]],
        "total": counts.total(),
        "orders": ORDERS,
        "map": [(name, found) for name, found in by_pool.items() if found],
        "is_dense": len(rows) > MAX_LABELLED_TILES,
        "page": paged(request, rows),
    }
    return render(request, "dashboard/nodes.html", context)


@inventory_page
def node(request: HttpRequest, cluster: Cluster, inventory: Inventory, name: str) -> HttpResponse:
    machines = inventory.machines
    if name not in machines.nodes:
        return render(request, "dashboard/node_gone.html", {"name": name}, status=404)
    row = inventory.row_of(machines.nodes[name])
    targets = {move.pod: move.to for move in move_lister(cluster)(name).likeliest}
    pods = [
        {
            "pod": pod,
            "target": targets.get(pod.key, ""),
            "target_exists": targets.get(pod.key) in machines.nodes,
        }
        for pod in sorted(pods_on(cluster, name), key=lambda pod: (pod.is_node_bound, pod.key))
    ]
    claim = machines.claim_of(row.node)
    lifetime = claim.expire_after_seconds if claim else None
    reservation = inventory.catalog.reservations.get(row.node.labels.get(keys.RESERVATION_ID, ""))
    context = {
        "inventory": inventory,
        "reserved_until": reservation and reservation.ends_at,
        "row": row,
        "pods": pods,
        "has_targets": bool(targets),
        "expires_at": claim.created_at + lifetime if claim and lifetime else None,
    }
    return render(request, "dashboard/node.html", context)


@inventory_page
def blockers(request: HttpRequest, cluster: Cluster, inventory: Inventory) -> HttpResponse:
    """Shows the blockers by cause or by namespace, or one by one for a cause or a namespace."""
    pool, code, namespace = (request.GET.get(key, "") for key in ("nodepool", "code", "namespace"))
    report = load_advice(cluster)
    ranking = rank_blockers(inventory, report, pool)
    listed: Sequence[BlockedNodes]
    if request.GET.get("by") == "namespace":
        by, listed = "namespace", ranking.namespaces
    elif code or namespace:
        of_code = (each for each in ranking.blockers if code in ("", each.code))
        by, listed = "object", [each for each in of_code if namespace in ("", each.cause.namespace)]
    else:
        by, listed = "cause", ranking.causes
    context = {
        "inventory": inventory,
        "by": by,
        "page": paged(request, listed),
        "report": report,
        "advice": [each for each in report.advice if pool in ("", each.nodepool)] if report else [],
    }
    return render(request, "dashboard/blockers.html", context)


def _summary(row: NodeRow) -> str:
    return f"{row.node.name} {row.node.instance_type} {row.node.zone} {row.capacity_type}".lower()
