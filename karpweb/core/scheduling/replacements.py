"""How a pod's replacement will differ from it."""

from msgspec.structs import replace

from karpweb.core.model.objects import Pod, PodSpec
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.core.scheduling import shares


def as_recreated(snapshot: Snapshot) -> Snapshot:
    """The snapshot to plan on.

    A pod that was resized asks for at least its template's size, and one with a spot share is
    bound to the side that it is on.
    """
    pods = snapshot.pods
    specs = {key: _unresized(pod, snapshot) for key, pod in pods.items() if pod.was_edited}
    for group in shares.groups_of(snapshot):
        for side in shares.CAPACITY_TYPES_OF:
            for pod in (it for it in group.sides[side] if shares.STEERED not in it.annotations):
                spec = specs.get(pod.key, pod.spec)
                specs[pod.key] = shares.steered_spec(spec, side, was_steered=False)
    changes = [Change(pods[key], replace(pods[key], spec=spec)) for key, spec in specs.items()]
    return snapshot.changed(changes) if changes else snapshot


def _unresized(pod: Pod, snapshot: Snapshot) -> PodSpec:
    workload = snapshot.workload_of(pod)
    if workload is None or workload.template is None or not pod.needs_moving:
        return pod.spec
    requests = dict(pod.spec.requests)
    for name, amount in workload.template.requests:
        requests[name] = max(amount, requests.get(name, 0))
    return replace(pod.spec, requests=tuple(sorted(requests.items())))
