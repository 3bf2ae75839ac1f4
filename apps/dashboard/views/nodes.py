"""The packing map, each node, and the ranked blockers."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apps.clusters.models import Cluster
from apps.dashboard.blockers import rank_blockers
from apps.dashboard.inventory import Inventory, NodeRow, Standing
from apps.dashboard.views.scope import inventory_page, paged

# Past this many nodes, the map's tiles lose their words.
MOST_LABELLED_TILES = 120

ORDERS: dict[str, Callable[[NodeRow], Any]] = {
    "emptiest": lambda row: max(row.tile[-2:]),
    "dearest": lambda row: -(row.usd_per_hour or 0.0),
    "oldest": lambda row: row.node.created_at,
    "name": lambda row: row.node.name,
}


@inventory_page
def nodes(request: HttpRequest, cluster: Cluster, inventory: Inventory) -> HttpResponse:
    pool, standing, order, words = (
        request.GET.get(name, "").strip() for name in ("nodepool", "standing", "order", "q")
    )
    rows = inventory.rows_by_pool.get(pool, []) if pool else list(inventory.rows.values())
    if words:
        rows = [row for row in rows if _mentions(row, words.lower(), inventory)]
    counts = Counter(row.standing for row in rows)
    rows = [row for row in rows if standing in ("", row.standing)]
    rows.sort(key=ORDERS.get(order, ORDERS["emptiest"]))
    by_pool: dict[str, list[NodeRow]] = {name: [] for name in inventory.rows_by_pool}
    for row in rows:
        by_pool[row.node.nodepool].append(row)
    context = {
        "inventory": inventory,
        "standings": [(each, counts[each]) for each in Standing if counts[each]],
        "total": counts.total(),
        "orders": ORDERS,
        "map": [(name, found) for name, found in by_pool.items() if found],
        "is_dense": len(rows) > MOST_LABELLED_TILES,
        "page": paged(request, rows),
    }
    return render(request, "dashboard/nodes.html", context)


@inventory_page
def node(request: HttpRequest, cluster: Cluster, inventory: Inventory, name: str) -> HttpResponse:
    snapshot, row = inventory.snapshot, inventory.rows.get(name)
    if row is None:
        return render(request, "dashboard/node_gone.html", {"name": name}, status=404)
    targets = inventory.destinations_from(row)
    pods = [
        {
            "pod": pod,
            "workload": snapshot.workload_key(pod),
            "cpu": dict(pod.spec.requests).get("cpu", 0),
            "memory": dict(pod.spec.requests).get("memory", 0),
            "target": targets.get(pod.key, ""),
            "target_exists": targets.get(pod.key) in snapshot.nodes,
        }
        for pod in sorted(snapshot.pods_on(name), key=lambda pod: (pod.is_node_bound, pod.key))
    ]
    claim = snapshot.claim_of(row.node)
    lifetime = claim.expire_after_seconds if claim else None
    context = {
        "row": row,
        "pods": pods,
        "has_targets": bool(targets),
        "expires_at": claim.created_at + lifetime if claim and lifetime else None,
    }
    return render(request, "dashboard/node.html", context)


@inventory_page
def blockers(request: HttpRequest, cluster: Cluster, inventory: Inventory) -> HttpResponse:
    ranking = rank_blockers(inventory, request.GET.get("nodepool", ""))
    by_namespace, namespace = request.GET.get("by") == "namespace", request.GET.get("namespace")
    listed = [each for each in ranking.blockers if namespace in (None, "", each.cause.namespace)]
    context = {
        "inventory": inventory,
        "by_namespace": by_namespace,
        "page": paged(request, ranking.namespaces if by_namespace else listed),
    }
    return render(request, "dashboard/blockers.html", context)


def _mentions(row: NodeRow, words: str, inventory: Inventory) -> bool:
    node = row.node
    if words in f"{node.name} {node.instance_type} {node.zone} {row.capacity_type}".lower():
        return True
    return any(words in pod.key for pod in inventory.snapshot.pods_on(node.name))
