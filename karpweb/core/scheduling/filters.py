"""kube-scheduler's default filters. Each answers with why a pod cannot go on a host, or None.

The answers are phrases that follow "the node", such as "has too little cpu".
"""

import math
from collections.abc import Iterable

from karpweb.core.model.objects import HostPort
from karpweb.core.model.selectors import matches_node_terms, repelling_taint, wants_node
from karpweb.core.scheduling.model import NodeInfo, NodeRules, PodShape

_EVERY_ADDRESS = ("", "0.0.0.0")


def refusal(shape: PodShape, host: NodeInfo) -> str | None:
    return (
        node_refusal(shape.node_rules, host)
        or room_refusal(shape, host)
        or neighbor_refusal(shape, host)
    )


def admitting(shape: PodShape, hosts: Iterable[NodeInfo]) -> list[NodeInfo]:
    """The hosts that pass every filter. Most are simply full, so that is asked first."""
    cpu, memory, rules = shape.cpu or -math.inf, shape.memory or -math.inf, shape.node_rules
    found = [
        host
        for host in hosts
        if (free := host.free)["cpu"] >= cpu
        and free["memory"] >= memory
        and free["pods"] > 0
        and not node_refusal(rules, host)
    ]
    if shape.extras:
        found = [host for host in found if not room_refusal(shape, host)]
    if shape.depends_on_other_pods:
        found = [host for host in found if not neighbor_refusal(shape, host)]
    return found


def node_refusal(rules: NodeRules, host: NodeInfo) -> str | None:
    """Filters by the node's labels and taints alone."""
    try:
        return host.verdicts[rules]
    except KeyError:
        verdict = host.verdicts[rules] = _find_node_refusal(rules, host)
        return verdict


def room_refusal(shape: PodShape, host: NodeInfo) -> str | None:
    free = host.free
    for name, amount in shape.requests:
        if amount > free.get(name, 0):
            return "has no pod slot left" if name == "pods" else f"has too little {name}"
    return None


def neighbor_refusal(shape: PodShape, host: NodeInfo) -> str | None:
    """Filters by the other pods, on this host or elsewhere."""
    for counter in shape.avoids:
        if counter.beside(host):
            return f"breaks a pod anti-affinity on {counter.topology_key}"
    for rule in shape.spreads:
        key = rule.constraint.topology_key
        if key not in host.labels or rule.skew_on(host) > rule.constraint.max_skew:
            return f"breaks the topology spread over {key}"
    if shape.seeks and not _meets_affinity(shape, host):
        return "does not meet the pod affinity"
    for port in shape.spec.host_ports:
        if any(ports_clash(port, taken) for taken in host.ports):
            return f"has host port {port.port} in use"
    if shape.sole_claims and any(users.counts for users in shape.sole_claims):
        return "cannot have a ReadWriteOncePod volume that another pod uses"
    return _attachment_refusal(shape, host) if shape.attachments else None


def ports_clash(one: HostPort, other: HostPort) -> bool:
    return (one.port, one.protocol) == (other.port, other.protocol) and (
        one.ip == other.ip or one.ip in _EVERY_ADDRESS or other.ip in _EVERY_ADDRESS
    )


def _find_node_refusal(rules: NodeRules, host: NodeInfo) -> str | None:
    if taint := repelling_taint(rules.spec.tolerations, host.taints):
        return f"has the taint {taint.key}"
    if not wants_node(rules.spec, host.labels, host.name):
        return "does not match the node selector or affinity"
    for terms in rules.volume_terms:
        if not matches_node_terms(terms, host.labels, host.name):
            return "is out of a volume's reach"
    return None


def _meets_affinity(shape: PodShape, host: NodeInfo) -> bool:
    if any(counter.topology_key not in host.labels for counter in shape.seeks):
        return False
    if all(counter.beside(host) for counter in shape.seeks):
        return True
    # The first of a group of pods that seek each other may go anywhere.
    return shape.seeks[0] in shape.counted_in and not any(counter.counts for counter in shape.seeks)


def _attachment_refusal(shape: PodShape, host: NodeInfo) -> str | None:
    if host.attach_limits is None:
        return None
    for driver in dict.fromkeys(driver for driver, _ in shape.attachments):
        if driver not in host.attach_limits:
            # The scheduler would bind the pod, but its volume would never mount.
            return f"does not run the volume driver {driver}"
        limit, attached = host.attach_limits[driver], host.volumes.get(driver, {})
        added = sum(d == driver and volume not in attached for d, volume in shape.attachments)
        if added and limit is not None and len(attached) + added > limit:
            return f"is at its limit of {driver} volumes"
    return None
