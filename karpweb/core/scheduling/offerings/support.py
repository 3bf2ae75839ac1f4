"""Whether a pool's provider and NodeClass can launch a type, whatever the pool requires."""

from collections.abc import Sequence

from karpweb.core.model.objects import NodePool
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import listed
from karpweb.core.pricing.ec2_types import LABEL
from karpweb.core.scheduling.offerings.labels import AUTO_MODE, AWS, KNOWN_PROVIDERS, provider_of
from karpweb.core.scheduling.offerings.templates import NodeTemplate

# From the Amazon EKS User Guide, "EKS Auto Mode supported instance reference".
_AUTO_MODE_TEXT = """
    c4 c5 c5a c5ad c5d c5n c6a c6g c6gd c6gn c6i c6id c6in c7a c7g c7gd c7gn c7i c7i-flex c8a c8g
    c8gb c8gd c8gn c8i c8i-flex c8id d3 d3en g4ad g4dn g5 g5g g6 g6e g7e gr6 hpc8a i3 i3en i4g i4i
    i7i i7ie i8g i8ge im4gn inf1 inf2 is4gen m4 m5 m5a m5ad m5d m5dn m5n m5zn m6a m6g m6gd m6i m6id
    m6idn m6in m7a m7g m7gd m7i m7i-flex m8a m8azn m8g m8gb m8gd m8gn m8i m8i-flex m8id p3dn p4d
    p4de p5 p5e p5en p6-b200 p6-b300 r4 r5 r5a r5ad r5b r5d r5dn r5n r6a r6g r6gd r6i r6id r6idn
    r6in r7a r7g r7gd r7i r7iz r8a r8g r8gb r8gd r8gn r8i r8i-flex r8id t2 t3 t3a t4g trn1 trn1n
    trn2 x2gd x2idn x2iedn x2iezn x8aedz x8g x8i z1d"""
_AUTO_MODE_FAMILIES = frozenset(_AUTO_MODE_TEXT.split())


def is_supported(template: NodeTemplate) -> bool | None:
    """None when we cannot tell that it would launch, or what it would hold."""
    pool, offering, seen = template.pool, template.offering, template.seen
    settings = pool.sizing.settings
    if offering.reservation_id and (
        pool.provider == AUTO_MODE
        or (pool.reservations is not None and offering.reservation_id not in pool.reservations)
    ):
        return False
    if pool.provider == AUTO_MODE and not seen:
        spec = template.spec
        if spec.vcpu <= 1 or spec.size in ("nano", "micro", "small") or spec.os == "windows":
            return False
        if spec.family not in _AUTO_MODE_FAMILIES:
            return None
    if pool.provider == AWS and (has_image := _has_image(template)) is not True:
        return has_image
    if pool.provider not in KNOWN_PROVIDERS:
        is_sized = offering.alloc_cpu_milli and offering.alloc_memory_mib and offering.max_pods
        # A label that looks like the user's own may be one that this provider sets by type.
        shown = {*offering.labels, *(seen.labels if seen else ())}
        return bool((seen or is_sized) and shown.issuperset(template.chosen_labels)) or None
    return bool(seen or not settings.unmodelled) or None


def _has_image(template: NodeTemplate) -> bool | None:
    offering, settings = template.offering, template.pool.sizing.settings
    family, is_windows = settings.ami_family, offering.os == "windows"
    is_other_os = family and is_windows != ("windows" in family)
    if is_other_os or (is_windows and offering.arch != "amd64"):
        return False
    if not template.meets_a_term(settings.ami_terms, if_unknown=True):
        return False
    # Amazon Linux 2023 does not run on the first Graviton.
    if offering.instance_type.startswith("a1.") and family in ("", "al2023"):
        return False if family else bool(template.seen) or None
    hypervisor = template.labels.get(f"{LABEL}hypervisor")
    return not settings.needs_nitro or (None if hypervisor is None else hypervisor == "nitro")


def without_node_class(pools: Sequence[NodePool]) -> str:
    names = listed(sorted(pool.name for pool in pools))
    return (
        f"New nodes of NodePool {names} are planned only in zones where the cluster has nodes, "
        "and their sizes are inferred from those that run."
    )


def launch_limitation(pool: NodePool, snapshot: Snapshot) -> str:
    """Why few types or none can replace the pool's nodes. Empty when nothing limits them."""
    node_class, provider = snapshot.node_class_of(pool), provider_of(pool)
    if pool.node_class.kind in snapshot.unreadable:
        return f"karpweb may not read {pool.node_class.kind} objects. {without_node_class([pool])}"
    if provider not in KNOWN_PROVIDERS:
        cause = f"karpweb does not know the labels and sizes of the provider {provider}"
        more = ", or that the catalog describes in full"
    elif node_class and node_class.settings.unmodelled:
        fields = " and ".join(node_class.settings.unmodelled)
        cause, more = f"karpweb cannot tell which types suit the {fields} of {node_class.key}", ""
    else:
        return ""
    return (
        f"{cause}. NodePool {pool.name} launches only types that already run with its "
        f"NodeClass{more}; otherwise its nodes are only deleted."
    )
