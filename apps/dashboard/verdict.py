"""The overview's first sentence: may pods be evicted for consolidation right now?"""

from typing import NamedTuple

from apps.clusters.models import Cluster
from apps.dashboard.pools import PoolStatus
from karpweb.core.model import keys
from karpweb.core.model.wording import listed


class Verdict(NamedTuple):
    title: str
    detail: str
    tone: str
    icon: str


def verdict_on(cluster: Cluster, pools: list[PoolStatus], *, is_stopped: bool) -> Verdict:
    opened = [pool for pool in pools if pool.is_open]
    if is_stopped:
        lift = f"`kubectl annotate namespace kube-system {keys.PAUSED}-`"
        detail = f"The kube-system Namespace carries {keys.PAUSED}. To lift it, run {lift}."
        return Verdict("The emergency stop is set", detail, "bad", "bad")
    if cluster.other_installation:
        detail = "The pauses and policies shown here have no effect, so pods may be evicted."
        return Verdict("Consolidation is decided elsewhere", detail, "warn", "warn")
    if pools and all(pool.is_paused for pool in pools):
        return Verdict("Consolidation is paused", "karpweb evicts nothing.", "warn", "pause")
    if cluster.is_stale:
        detail = "karpweb evicts nothing meanwhile. Karpenter may still take any node not held."
        return Verdict("The cluster is not being read", detail, "warn", "warn")
    if not pools:
        return Verdict("There is nothing to consolidate", "No NodePool was found.", "plain", "info")
    only = pools[0].explanation if len(pools) == 1 else ""
    if len(opened) == len(pools):
        detail = only or "Every NodePool is open."
        return Verdict("Consolidation is allowed now", detail, "ok", "ok")
    detail = only or _states([pool for pool in pools if not pool.is_open])
    if opened:
        title = f"Consolidation is allowed in {len(opened)} of {len(pools)} NodePools"
        return Verdict(title, detail, "ok", "ok")
    return Verdict("Consolidation is not allowed now", detail, "plain", "clock")


def _states(pools: list[PoolStatus]) -> str:
    names_by_state: dict[str, list[str]] = {}
    for pool in pools:
        names_by_state.setdefault(pool.state[0], []).append(pool.name)
    return " ".join(f"{state}: {listed(names, 3)}." for state, names in names_by_state.items())
