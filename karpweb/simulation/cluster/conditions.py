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
    """Failures to inject. They may be switched at any moment."""

    # Every call of the gateway raises ClusterUnavailable.
    unreachable: bool = False
