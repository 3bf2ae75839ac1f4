"""What the doctor is told about a cluster, and what it answers."""

from enum import StrEnum

from karpweb.core.model.objects import Value


class Ability(StrEnum):
    """What a right is needed for."""

    READ = "read"
    OPTIONAL = "optional"
    HOLD = "hold"
    DRIVE = "drive"
    SURGE = "surge"
    STEER = "steer"
    LEASE = "lease"
    EVENTS = "events"
    STATUS = "status"
    TEAM_EVENTS = "team-events"


class Installation(Value, frozen=True, kw_only=True):
    """What a snapshot does not say about a real cluster."""

    kubernetes_version: str = ""
    # The served versions of the API group karpenter.sh.
    karpenter_api_versions: tuple[str, ...] = ()
    # Empty when its controller runs where we cannot see it.
    karpenter_version: str = ""
    # Each as `verb resource`.
    missing_rights: dict[Ability, tuple[str, ...]] = {}


class Severity(StrEnum):
    PROBLEM = "problem"
    WARNING = "warning"
    NOTE = "note"
    OK = "ok"


class Finding(Value, frozen=True):
    severity: Severity
    code: str
    message: str
    # A NodePool, NodeClaim or workload, where it is about one.
    object: str = ""
    # A command that puts it right, where there is one.
    command: str = ""
