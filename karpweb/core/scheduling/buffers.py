"""The pods that CapacityBuffers keep room for. They exist only in Karpenter's model and ours."""

import math
from collections.abc import Iterator

from karpweb.core.model.objects import Owner, Pod
from karpweb.core.model.snapshot import Snapshot

KIND = "CapacityBuffer"


def virtual_pods(snapshot: Snapshot) -> Iterator[tuple[Pod, int]]:
    """For each buffer whose template is known, one of its pods and how many it has."""
    if not snapshot.capacity_buffers or snapshot.feature_gate(KIND) is False:
        return
    for _, buffer in sorted(snapshot.capacity_buffers.items()):
        workload = snapshot.workloads.get(buffer.source)
        source = workload or snapshot.pod_templates.get(buffer.source)
        share = math.ceil(workload.replicas * buffer.percentage / 100) if workload else 0
        if source and source.template:
            pod = Pod(
                name=f"capacity-buffer:{buffer.name}",
                namespace=buffer.namespace,
                labels=source.template_labels,
                owner=Owner(KIND, buffer.name),
                spec=source.template,
            )
            yield pod, max(buffer.replicas, share)


def buffer_notes(snapshot: Snapshot) -> Iterator[str]:
    if KIND in snapshot.unreadable:
        yield "CapacityBuffers cannot be read, so no room is kept for them."
    is_off = snapshot.capacity_buffers and snapshot.feature_gate(KIND) is False
    for key, buffer in sorted(snapshot.capacity_buffers.items()):
        source = snapshot.workloads.get(buffer.source) or snapshot.pod_templates.get(buffer.source)
        if is_off:
            yield f"No room is kept for CapacityBuffer {key}: Karpenter's feature gate is off."
        elif (buffer.replicas or buffer.percentage) and not (source and source.template):
            yield (
                f"No room is kept for CapacityBuffer {key}: its template {buffer.source} is "
                "unknown. Let karpweb read it, or add podtemplates to the dump."
            )
