"""A pod's effective requests, by the rules of kube-scheduler's `PodRequests`."""

from collections.abc import Callable
from operator import add

from msgspec import field

from karpweb.core.model.objects import Resources
from karpweb.kube.decode.common import Wire
from karpweb.kube.decode.values import from_milli, to_milli


class ResourceRequirements(Wire, frozen=True):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Port(Wire, frozen=True):
    container_port: int = 0
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = field(default="", name="hostIP")


class Container(Wire, frozen=True):
    name: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container keeps running beside the others."""
        return self.restart_policy == "Always"


class PodResources(Wire, frozen=True):
    """The part of a pod's spec that asks for resources."""

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    overhead: dict[str, str] = {}


class Granted(Wire, frozen=True):
    """What the kubelet has given a container or a pod, which lags the spec during a resize."""

    name: str = ""
    resources: ResourceRequirements | None = None
    allocated_resources: dict[str, str] = {}


class Resize(Wire, frozen=True):
    containers: tuple[Granted, ...] = ()
    pod: Granted | None = None
    is_infeasible: bool = False


def effective_requests(spec: PodResources, resize: Resize) -> Resources:
    granted = {status.name: status for status in resize.containers}

    def while_running(container: Container) -> Resources:
        return _resized(_asked(container), granted.get(container.name), resize.is_infeasible)

    sidecars: Resources = {}
    start_up_peak: Resources = {}
    for container in spec.init_containers:
        if container.is_sidecar:
            sidecars = _combined(add, sidecars, while_running(container))
        else:
            starting = _combined(add, sidecars, _asked(container))
            start_up_peak = _combined(max, start_up_peak, starting)
    running = _combined(add, sidecars, *map(while_running, spec.containers))
    total = _combined(max, running, start_up_peak)
    if asked := _asked_of_pod(spec.resources, total):
        resized = _resized(asked, resize.pod, resize.is_infeasible)
        total |= {name: resized.get(name, 0) for name in asked}
    total = from_milli(_combined(add, total, to_milli(spec.overhead)))
    return {name: amount for name, amount in total.items() if amount}


def _asked(container: Container) -> Resources:
    """The container's requests, with a limit for a missing one, as the API server sets them."""
    return to_milli(container.resources.limits | container.resources.requests)


def _asked_of_pod(pod_level: ResourceRequirements, of_containers: Resources) -> Resources:
    """Pod-level requests. A limit stands in only where no container asks, or for huge pages."""
    limits = {
        name: quantity
        for name, quantity in pod_level.limits.items()
        if name not in of_containers or name.startswith("hugepages-")
    }
    return {
        name: amount
        for name, amount in to_milli(limits | pod_level.requests).items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _resized(asked: Resources, granted: Granted | None, is_infeasible: bool) -> Resources:
    if granted is None or granted.resources is None:
        return asked
    held = [to_milli(granted.resources.requests), to_milli(granted.allocated_resources)]
    return _combined(max, {} if is_infeasible else asked, *held)


def _combined(combine: Callable[[int, int], int], *parts: Resources) -> Resources:
    total: Resources = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = combine(total.get(name, 0), amount)
    return total
