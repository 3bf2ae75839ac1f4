"""The ways of consolidating that a replay compares."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.model.wording import listed
from karpweb.core.policy import DEFAULT_POLICY, Mode, Policy
from karpweb.core.policy.durations import format_duration, parse_duration
from karpweb.core.policy.selection import NodePools, by_nodepool
from karpweb.simulation.scenarios.demand import Scenario

CURRENT, LATEST, DEFAULT = "current", "latest", "default"
KARPENTER_DEFAULT = "karpenter-default"
_CONSOLIDATION_POLICIES = {
    KARPENTER_DEFAULT: "WhenEmptyOrUnderutilized",
    "karpenter-balanced": "Balanced",
    "karpenter-when-empty": "WhenEmpty",
}
NAMES = (DEFAULT, CURRENT, LATEST, *_CONSOLIDATION_POLICIES)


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

    With neither, it stands for whatever was in force at each moment.
    """

    name: str
    # By NodePool name, or by "" for any pool.
    policies: dict[str, Policy] = {}
    karpenter: KarpenterSettings | None = None
    # Stands for the policies that are saved now. `with_latest` fills them in.
    is_latest: bool = False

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


def with_latest(
    entries: Iterable[PolicyVariant], saved: Mapping[str, Policy]
) -> list[PolicyVariant]:
    policies = {"": DEFAULT_POLICY, **saved}
    return [replace(each, policies=policies) if each.is_latest else each for each in entries]


def notes_on(entries: Iterable[PolicyVariant], scenario: Scenario) -> Iterator[str]:
    pools = scenario.snapshot.nodepools
    for each in (each for each in entries if each.policies):
        served = {
            name: policy
            for name in pools
            if scenario.nodepool in ("", name) and (policy := each.policy_for(name, pools))
        }
        undriven = [name for name, policy in served.items() if policy.mode != Mode.DRIVE]
        if never := [name for name in undriven if pools[name].consolidate_after == "Never"]:
            yield (
                f"Under {each.name}, nothing consolidates NodePool {listed(never)}: it has "
                "`consolidateAfter: Never`, and the policy does not have `mode: drive`."
            )
        elif served and all(policy.mode == Mode.OBSERVE for policy in served.values()):
            yield f"{each.name} is in observe mode, so Karpenter acts by each NodePool's settings."
        if any(policy.approval for policy in served.values()):
            yield f"{each.name} asks for approval, which a replay takes as given at once."


def named(text: str) -> PolicyVariant | None:
    """Looks up a built-in variant, such as `default` or `karpenter-balanced:15m`."""
    if text == DEFAULT:
        return of_policy(text, replace(DEFAULT_POLICY, mode=Mode.DRIVE))
    if text in (CURRENT, LATEST):
        return PolicyVariant(text, is_latest=text == LATEST)
    name, colon, wait = text.partition(":")
    if name not in _CONSOLIDATION_POLICIES:
        return None
    seconds = parse_duration(wait, "policy") if colon else 0.0
    return replace(of_karpenter(name, seconds), name=text)
