"""How fast the simulated world is, and how it misbehaves."""

from msgspec import Struct


class Timings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How long simulated nodes and pods take to start and stop."""

    # From a NodeClaim's creation.
    register_seconds: float = 35.0
    initialize_seconds: float = 50.0
    # From the end of a node's drain to the end of its bill.
    terminate_seconds: float = 30.0
    pod_start_seconds: float = 15.0
    pod_stop_seconds: float = 5.0
    # Multiplies the rate of spot interruptions that the catalog's bands imply.
    interruption_factor: float = 1.0


class Faults(Struct, kw_only=True, omit_defaults=True):
    """Failures to inject. Each may be switched at any moment, and affects only later events."""

    # New NodeClaims are deleted at once, as on insufficient capacity.
    no_capacity: bool = False
    # New NodeClaims stay without an instance until Karpenter gives up on them.
    never_launch: bool = False
    never_register: bool = False
    never_initialize: bool = False
    # New NodeClaims get the most expensive offering that they allow.
    launch_most_expensive: bool = False
    pods_never_ready: bool = False
    # Karpenter buys nothing for Unschedulable pods.
    no_provisioning: bool = False
    # Every call of the gateway raises ClusterUnavailable.
    unreachable: bool = False
    # Every write raises ClusterForbidden.
    read_only: bool = False
