"""Works out, from running nodes, the settings behind their sizes that no NodeClass shows.

A figure seen on one type says little of another, so each is turned into a rule. Where several
rules would explain it, all of them apply, and so the smallest size counts.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from karpweb.core.model.node_class import Amounts, NodeSettings
from karpweb.core.model.objects import Resources
from karpweb.core.scheduling.offerings import sizes
from karpweb.core.scheduling.offerings.labels import AUTO_MODE, AWS, EC2_PROVIDERS
from karpweb.core.scheduling.offerings.sizes import DISK, GIB, MIB, Sizing
from karpweb.core.scheduling.offerings.specs import TypeSpec

# Kubelets round differently from Karpenter.
_TOLERANCE = {"cpu": 10, "memory": 16 * MIB}
_MAX_RESERVED_ENIS = 4
# On a smaller type, the kernel's fixed part would pass for a high share of memory.
_MIN_MIB_FOR_SHARE = 4096
# A disk that is this near to the size of a type's local disks is taken for them.
_INSTANCE_STORE_SHARES = (0.8, 1.12)


class SeenSize(NamedTuple):
    """The least capacity and allocatable among machines of one type."""

    capacity: Amounts
    allocatable: Amounts


class _Sample(NamedTuple):
    spec: TypeSpec
    capacity: Resources
    allocatable: Resources

    @property
    def is_measured(self) -> bool:
        """Whether its capacity is a kubelet's figure, and not a copy of another one."""
        memory = self.capacity.get("memory", 0)
        return self.allocatable.get("memory", 0) < memory < self.spec.memory_mib * MIB


@lru_cache(maxsize=256)
def calibrated(
    provider: str,
    settings: NodeSettings | None,
    seen: tuple[tuple[TypeSpec, SeenSize, SeenSize], ...],
) -> Sizing:
    """`settings` is None without a NodeClass. `seen` has each type's Nodes, then its NodeClaims."""
    samples = [_Sample(spec, *map(dict, nodes)) for spec, nodes, _ in seen]
    sizing = Sizing(provider=provider, settings=settings or NodeSettings())
    if provider in EC2_PROVIDERS:
        # Karpenter launches only what fits by its own figure, which is the claim's.
        claims = [_Sample(spec, *map(dict, size)) for spec, _, size in seen]
        sizing = _with_vm_overhead(sizing, samples + claims)
    sizing = _with_pod_limits(sizing, samples, may_guess=provider == AWS and settings is None)
    if provider in EC2_PROVIDERS:
        sizing = _with_reserves(sizing, samples)
    sizing = _with_disks(sizing, samples, has_class=settings is not None)
    shortfall = dict.fromkeys(_TOLERANCE, 0)
    for each in samples:
        expected = sizes.estimate(each.spec, sizing)
        for name, most in shortfall.items():
            shortfall[name] = max(most, expected[name] - each.allocatable.get(name, 0))
    return replace(sizing, shortfall=tuple(shortfall.items()))


def _with_vm_overhead(sizing: Sizing, samples: Sequence[_Sample]) -> Sizing:
    for each in samples:
        memory = each.capacity.get("memory", 0)
        is_telling = each.is_measured and each.spec.memory_mib >= _MIN_MIB_FOR_SHARE
        if is_telling and memory < sizes.capacity(each.spec, sizing)["memory"]:
            whole = sizes.capacity(each.spec, Sizing(vm_overhead=0))["memory"]
            sizing = replace(sizing, vm_overhead=1 - memory / whole)
    return sizing


def _with_pod_limits(sizing: Sizing, samples: Sequence[_Sample], *, may_guess: bool) -> Sizing:
    """Finds reserved ENIs, and with `may_guess` the kubelet's maxPods and podsPerCore."""

    def pods_of(spec: TypeSpec, rules: Sizing) -> int:
        return sizes.listed(spec, rules)["pods"]

    counts = {each.spec: each.allocatable.get("pods", 0) for each in samples}
    low = {spec: count for spec, count in counts.items() if count < pods_of(spec, sizing)}
    is_high = any(count > pods_of(spec, sizing) for spec, count in counts.items())
    trials = [replace(sizing, reserved_enis=n) for n in range(1, _MAX_RESERVED_ENIS + 1)]
    enis = {it: n.reserved_enis for n in trials for it in low if pods_of(it, n) == low[it]}
    is_by_enis, is_fixed = bool(low) and len(enis) == len(low), len(set(counts.values())) == 1
    if may_guess and is_fixed and (low or is_high) and not is_by_enis:
        fixed = NodeSettings(max_pods=max(counts.values()))
        by_pods = replace(sizing, settings=replace(fixed, ami_family="bottlerocket"))
        if all(abs(_excess(each, by_pods, "memory")) <= _TOLERANCE["memory"] for each in samples):
            return by_pods
        # Only prefix delegation or another CNI gives more pods than the ENIs have addresses.
        if is_high:
            return replace(sizing, settings=fixed)
    sizing = replace(sizing, reserved_enis=max(enis.values(), default=0))
    if not low or (is_by_enis and not (may_guess and len(set(low.values())) == 1)):
        return sizing
    per_core = {count / spec.vcpu for spec, count in low.items()}
    if may_guess and len(per_core) == 1 and (each := per_core.pop()).is_integer():
        sizing = replace(sizing, settings=NodeSettings(pods_per_core=int(each)))
    return replace(sizing, most_pods=min(low.values()))


def _kept(sample: _Sample, sizing: Sizing, name: str) -> int:
    """What the node keeps from its pods."""
    whole = sample.capacity if sample.is_measured else sizes.capacity(sample.spec, sizing)
    return whole.get(name, 0) - sample.allocatable.get(name, 0)


def _excess(sample: _Sample, sizing: Sizing, name: str) -> int:
    """How much more it keeps than these rules say."""
    expected = sizes.capacity(sample.spec, sizing)[name] - sizes.listed(sample.spec, sizing)[name]
    return _kept(sample, sizing, name) - expected


def _with_reserves(sizing: Sizing, samples: Sequence[_Sample]) -> Sizing:
    """Finds reserves that differ from the settings: on top of the usual, or in its place."""
    extra, least = {}, {}
    measured = [each for each in samples if each.is_measured]
    for name, tolerance in _TOLERANCE.items():
        excess = [_excess(each, sizing, name) for each in measured]
        is_usual = all(
            abs(amount) <= tolerance
            or each.allocatable.get(name) == sizes.listed(each.spec, sizing)[name]
            for each, amount in zip(measured, excess, strict=True)
        )
        if not is_usual:
            kept = [_kept(each, sizing, name) for each in measured]
            if max(kept) - min(kept) <= tolerance:
                least[name] = max(kept)
            if name not in least or max(excess) - min(excess) <= tolerance:
                # Bottlerocket reserves less where ENIs are reserved, which would hide the excess.
                by_pods = replace(sizing, settings=NodeSettings(ami_family="bottlerocket"))
                if sizing.reserved_enis and not sizing.settings.ami_family:
                    excess += (_excess(each, by_pods, name) for each in measured)
                extra[name] = max(*excess, 0)
    return replace(sizing, extra_reserved=tuple(extra.items()), least_reserved=tuple(least.items()))


def _with_disks(sizing: Sizing, samples: Sequence[_Sample], *, has_class: bool) -> Sizing:
    settings, is_auto = sizing.settings, sizing.provider == AUTO_MODE
    size = settings.volume_bytes or sizes.default_volume_bytes(sizing.provider, settings)
    uses_store = (settings.uses_instance_store or is_auto) if has_class else None
    volumes, shares, has_unused_store = [], [1.0], False
    for each in (each for each in samples if each.allocatable.get(DISK)):
        store = sizes.instance_store_bytes(each.spec) or 0
        share = each.allocatable[DISK] / max(sizes.storage_room(store, settings), 1)
        low, high = _INSTANCE_STORE_SHARES
        if (uses_store and store > size * is_auto) if has_class else low <= share <= high:
            uses_store = True
            shares.append(share)
        else:
            volumes.append(each.allocatable[DISK])
            has_unused_store |= store > 0 and not is_auto
    if has_class or (uses_store and not volumes):
        volumes.append(sizes.storage_room(size if has_class else 20 * GIB, settings))
    return replace(
        sizing,
        volume_room=min(volumes, default=0),
        uses_instance_store=False if has_unused_store and not uses_store else uses_store,
        instance_store_share=min(shares),
    )
