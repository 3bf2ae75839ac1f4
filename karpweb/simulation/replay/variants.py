"""The ways of consolidating that a replay compares."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.policy import DEFAULT_POLICY, Mode, Policy
from karpweb.core.policy.durations import format_duration, parse_duration
from karpweb.core.policy.selection import NodePools, by_nodepool

CURRENT, DEFAULT = "current", "default"
KARPENTER_DEFAULT = "karpenter-default"
_CONSOLIDATION_POLICIES = {
    KARPENTER_DEFAULT: "WhenEmptyOrUnderutilized",
    "karpenter-balanced": "Balanced",
    "karpenter-when-empty": "WhenEmpty",
}
NAMES = (DEFAULT, CURRENT, *_CONSOLIDATION_POLICIES)


class KarpenterSettings(Struct, frozen=True):
    """A NodePool's `consolidationPolicy` and `consolidateAfter`."""

    consolidation_policy: str
    consolidate_after_seconds: float = 0.0

    @property
    def consolidate_after(self) -> str:
        """The wait as a Go duration, which has no unit for days."""
        minutes, seconds = divmod(round(self.consolidate_after_seconds), 60)
        parts = ((minutes // 60, "h"), (minutes % 60, "m"), (seconds, "s"))
        return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"

    def as_yaml(self) -> str:
        """These settings as part of a NodePool's manifest."""
        return (
            "spec:\n"
            "  disruption:\n"
            f"    consolidationPolicy: {self.consolidation_policy}\n"
            f"    consolidateAfter: {self.consolidate_after}\n"
        )


class PolicyVariant(Struct, frozen=True, omit_defaults=True):
    """One way to consolidate: karpweb's policies, Karpenter's settings, or neither.

    With neither, it stands for whatever was in force.
    """

    name: str
    # By NodePool name, or by "" for any pool.
    policies: dict[str, Policy] = {}
    karpenter: KarpenterSettings | None = None

    def policy_for(self, nodepool: str, pools: NodePools) -> Policy | None:
        if self.karpenter is not None:
            return replace(DEFAULT_POLICY, mode=Mode.OBSERVE)
        return by_nodepool(self.policies, pools).get(nodepool) or self.policies.get("")


def of_policy(name: str, policy: Policy) -> PolicyVariant:
    return PolicyVariant(name, {"": policy})


def of_karpenter(name: str, consolidate_after_seconds: float = 0.0) -> PolicyVariant:
    wait = f":{format_duration(consolidate_after_seconds)}" if consolidate_after_seconds else ""
    settings = KarpenterSettings(_CONSOLIDATION_POLICIES[name], consolidate_after_seconds)
    return PolicyVariant(name + wait, karpenter=settings)


def notes_on(entries: Iterable[PolicyVariant]) -> Iterator[str]:
    for each in entries:
        policies = each.policies.values()
        if policies and all(policy.mode == Mode.OBSERVE for policy in policies):
            yield f"{each.name} is in observe mode, so its figures are Karpenter's own."
        if any(policy.approval for policy in policies):
            yield f"{each.name} asks for approval, which a replay takes as given at once."


def named(text: str) -> PolicyVariant | None:
    """Looks up a built-in variant, such as `default` or `karpenter-balanced:15m`."""
    if text == DEFAULT:
        return of_policy(text, replace(DEFAULT_POLICY, mode=Mode.DRIVE))
    if text == CURRENT:
        return PolicyVariant(text)
    name, colon, wait = text.partition(":")
    if name not in _CONSOLIDATION_POLICIES:
        return None
    seconds = parse_duration(wait, "policy") if colon else 0.0
    return replace(of_karpenter(name, seconds), name=text)
