"""ConsolidationPolicy resources."""

from typing import Any

import msgspec

from karpweb.core.model.policy_resource import PolicyResource, PolicyStatus
from karpweb.kube.decode import common
from karpweb.kube.decode.values import parse_time


class Status(common.Wire, frozen=True):
    observed_generation: int = 0
    mode: str = ""
    node_pools: str = ""
    revision: int | None = None
    conditions: tuple[common.Condition, ...] = ()


class Policy(common.Manifest, frozen=True):
    spec: Any = None
    status: Status = Status()


def policy(wire: Policy) -> PolicyResource:
    status, ready = wire.status, common.find_condition(wire.status.conditions, "Ready")
    return PolicyResource(
        **common.identity(wire.metadata),
        generation=wire.metadata.generation,
        spec=msgspec.json.encode(wire.spec).decode(),
        status=PolicyStatus(
            observed_generation=status.observed_generation,
            mode=status.mode,
            node_pools=status.node_pools,
            revision=status.revision,
            is_ready=ready.is_true if ready else None,
            reason=ready.reason if ready else "",
            message=ready.message if ready else "",
            ready_changed_at=parse_time(ready.last_transition_time) if ready else None,
        ),
    )
