"""The NodeClaim for a planned launch, made so that Karpenter takes it for one of its own."""

from collections import Counter
from collections.abc import Iterable, Sequence

from karpweb.core.model import keys
from karpweb.core.model.errors import Refused
from karpweb.core.model.gateway import ClaimRequest
from karpweb.core.model.objects import Labels, NodeClaim, NodePool, Requirement, Resources
from karpweb.core.model.plan import Launch, Option
from karpweb.core.model.selectors import matches_all
from karpweb.core.pricing.catalog import Catalog, Offering
from karpweb.core.scheduling.offerings.labels import (
    ALIASES,
    is_custom,
    node_class_label,
    provider_of,
)
from karpweb.core.scheduling.offerings.sizes import nominal_capacity
from karpweb.core.scheduling.offerings.specs import spec_of

MAX_LABEL_GUESSES = 100


def claim_request(pool: NodePool, launch: Launch, name: str, run_id: str) -> ClaimRequest:
    labels = pool.template_labels | {keys.NODEPOOL: pool.name}
    stated = [*pool.requirements, *launch.requirements]
    chosen = _custom_labels(stated, labels, provider_of(pool))
    pinned = {key: [value] for key, value in (labels | chosen).items()} | _offerings(launch)
    # Karpenter launches by the claim alone, and kwok reads only the first entry of a key.
    requirements = [each for each in stated if ALIASES.get(each.key, each.key) not in pinned]
    requirements += (_pin(key, values, stated) for key, values in pinned.items())
    return ClaimRequest(
        name=name,
        pool=pool,
        # Karpenter before 1.0.9 rejects a requirement on the NodeClass's label.
        labels=labels | node_class_label(pool) | chosen,
        annotations=_annotations(pool, run_id),
        requirements=tuple(dict.fromkeys(requirements)),
        requests=launch.requests,
    )


def exceeded_limit(
    pool: NodePool, claims: Iterable[NodeClaim], launches: Sequence[Launch], catalog: Catalog
) -> str | None:
    """Karpenter checks its limits only for the claims that it makes, so we must for ours."""
    used: Counter[str] = Counter()
    for claim in claims:
        if claim.deleted_at is None:
            listed = _largest([catalog.offering_of(claim)])
            used.update(listed | claim.capacity | {"nodes": 1})
    for launch in launches:
        used.update(_largest(catalog.offerings_of(launch)) | {"nodes": 1})
    return next((name for name, limit in sorted(pool.limits.items()) if used[name] > limit), None)


def options_of(launch: Launch) -> Sequence[Option | Launch]:
    return launch.options or [launch]


def _offerings(launch: Launch) -> dict[str, list[str]]:
    options = options_of(launch)
    allowed = {
        keys.INSTANCE_TYPE: [option.instance_type for option in options],
        keys.ZONE: [option.zone for option in options],
        keys.CAPACITY_TYPE: [option.capacity_type for option in options],
    }
    if all(option.reservation_id for option in options):
        allowed[keys.RESERVATION_ID] = [option.reservation_id or "" for option in options]
    return {key: list(dict.fromkeys(values)) for key, values in allowed.items()}


def _pin(key: str, values: list[str], stated: Sequence[Requirement]) -> Requirement:
    least = max((each.min_values or 0 for each in stated if each.key == key), default=0)
    return Requirement(key, "In", tuple(values), least if 0 < least <= len(values) else None)


def _custom_labels(stated: Sequence[Requirement], given: Labels, provider: str) -> Labels:
    """A claim that lacks a label which its pool requires is Drifted as soon as it launches."""
    chosen = {}
    for key in sorted({each.key for each in stated} - given.keys() - ALIASES.keys()):
        rules = [each for each in stated if each.key == key]
        if is_custom(key, provider) and not matches_all(rules, {}):
            chosen[key] = _value_for(key, rules)
    return chosen


def _value_for(key: str, rules: Sequence[Requirement]) -> str:
    named = sorted({value for each in rules if each.operator == "In" for value in each.values})
    bounds = [int(each.values[0]) for each in rules if each.operator in ("Gt", "Gte")]
    lowest = max(bounds, default=0)
    for value in named or map(str, range(lowest, lowest + MAX_LABEL_GUESSES)):
        if matches_all(rules, {key: value}):
            return value
    raise Refused("requirements", f"No value of {key} meets the NodePool's requirements.")


def _annotations(pool: NodePool, run_id: str) -> Labels:
    hashes = (keys.NODEPOOL_HASH, keys.NODEPOOL_HASH_VERSION)
    annotations = pool.template_annotations | {keys.RUN: run_id}
    annotations |= {key: pool.annotations[key] for key in hashes if key in pool.annotations}
    # Karpenter would delete the new node as empty before our pods reach it.
    if annotations.get(keys.DO_NOT_DISRUPT) != "true":
        annotations |= {keys.DO_NOT_DISRUPT: "true", keys.HELD: "true"}
    return annotations


def _largest(offerings: Iterable[Offering | None]) -> Resources:
    largest: Counter[str] = Counter()
    for offering in filter(None, offerings):
        largest |= Counter(nominal_capacity(offering) | spec_of(offering).devices)
    return dict(largest)
