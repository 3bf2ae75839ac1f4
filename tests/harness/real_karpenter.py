"""Karpenter's own controller, with its kwok provider, on the loopback control plane."""

import os
import re
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import yaml

from tests.harness.cluster import Kube
from tests.harness.control_plane import ControlPlane
from tests.harness.offerings import write_kwok_instance_types
from tests.harness.processes import HOST, Process, free_port
from tests.harness.tools import MissingTool

KINDS = {"NodePool", "NodeClaim", "KWOKNodeClass"}


def executable(variable, provider):
    path = Path(os.environ.get(variable, ""))
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise MissingTool(
            f"Set {variable} to an executable of Karpenter with its {provider} provider."
        )
    return path.resolve()


def controller_path():
    return executable("KARPWEB_TEST_KARPENTER", "kwok")


def definitions_in(folder, kinds, variable):
    paths = sorted(Path(folder).glob("*.yaml")) if folder else []
    found = [yaml.safe_load(path.read_text()) for path in paths]
    definitions = [each for each in found if each["spec"]["names"]["kind"] in kinds]
    if len(definitions) != len(kinds):
        raise MissingTool(
            f"Set {variable} to a folder with Karpenter's definitions of "
            f"{', '.join(sorted(kinds))}, as .yaml files."
        )
    return definitions


@contextmanager
def control_plane_with(folder, definitions):
    plane = ControlPlane(folder, definitions)
    try:
        yield plane.start()
    finally:
        plane.stop()


def real_control_plane(folder):
    controller_path()
    variable = "KARPWEB_TEST_KARPENTER_CRDS"
    return control_plane_with(folder, definitions_in(os.environ.get(variable), KINDS, variable))


@contextmanager
def running_controller(kube, path, settings):
    """Gives `kube` its `controller`, `metrics_port` and `metrics()`. It inherits no variable."""
    folder, kube.metrics_port = kube.control_plane.folder, free_port()
    environment = settings | {
        "KUBECONFIG": kube.kubeconfig_of("karpenter"),
        "DISABLE_LEADER_ELECTION": "true",
        "DISABLE_CLUSTER_STATE_OBSERVABILITY": "true",
        "METRICS_PORT": kube.metrics_port,
        "HEALTH_PROBE_PORT": free_port(),
        "SYSTEM_NAMESPACE": "kube-system",
        "HOME": folder,
    }
    log = folder / "karpenter.log"
    log.unlink(missing_ok=True)
    controller = Process([path], log, env={k: str(v) for k, v in environment.items()})
    try:
        kube.controller, kube.metrics = controller.start(), partial(_metrics, kube.metrics_port)
        controller.wait_for(lambda: "Starting workers" in controller.log())
        yield
    finally:
        controller.kill()


@contextmanager
def real_cluster(control_plane):
    """An empty `Kube` with `controller`, a freshly started Karpenter, and `searches_made()`."""
    types = write_kwok_instance_types(control_plane.folder / "instance-types.json")
    with (
        Kube(control_plane, stand_in=False) as kube,
        running_controller(kube, controller_path(), {"INSTANCE_TYPES_FILE_PATH": types}),
    ):
        kube.searches_made = lambda: _searches_made(kube.metrics())
        yield kube


def _metrics(port):
    with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def _searches_made(metrics):
    """How often Karpenter has come to the last of its methods, the others having found nothing."""
    found = re.search(r'evaluation_duration_seconds_count\{.*"single".*\} (\d+)', metrics)
    return int(found[1]) if found else 0
