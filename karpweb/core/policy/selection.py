"""Which policy serves which NodePool: the one of its name, or else the one that selects it."""

from collections.abc import Mapping

from msgspec.structs import replace

from karpweb.core.model.objects import NodePool
from karpweb.core.model.selectors import selects
from karpweb.core.model.wording import listed
from karpweb.core.policy import Drift, Mode, Policy

NodePools = Mapping[str, NodePool]


def serving(policies: Mapping[str, Policy], nodepools: NodePools) -> dict[str, list[str]]:
    """By NodePool, the names of its policies. More than one is a conflict.

    A policy without a selector is listed even while its pool does not exist.
    """
    selectors = {
        name: it.node_pool_selector for name, it in policies.items() if it.node_pool_selector
    }
    found = {name: [name] for name in policies if name in nodepools or name not in selectors}
    for name, pool in nodepools.items():
        matching = sorted(each for each, it in selectors.items() if selects(it, pool.labels))
        if matching and name not in found:
            found[name] = matching
    return found


def by_nodepool(policies: Mapping[str, Policy], nodepools: NodePools) -> dict[str, Policy]:
    """Turns policies by their names into each pool's. A conflict closes the pool."""
    return {
        pool: policies[names[0]] if len(names) == 1 else _closed(pool, names, policies)
        for pool, names in serving(policies, nodepools).items()
    }


def conflict_over(nodepool: str, names: list[str]) -> str:
    return f"the nodePoolSelectors of {listed(names)} all match NodePool {nodepool}"


def _closed(nodepool: str, names: list[str], policies: Mapping[str, Policy]) -> Policy:
    """It keeps the holds that any of them would have."""
    rivals = [policies[name] for name in names]
    acting = [each for each in rivals if each.mode != Mode.OBSERVE] or rivals
    first = next((each for each in acting if each.drift == Drift.MANAGED), acting[0])
    return replace(first, fault=conflict_over(nodepool, names))
