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

NEEDED_KINDS = {"NodePool", "NodeClaim", "KWOKNodeClass"}


def controller_path():
    path = Path(os.environ.get("KARPWEB_TEST_KARPENTER", ""))
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise MissingTool(
            "Set KARPWEB_TEST_KARPENTER to an executable of Karpenter with its kwok provider."
        )
    return path.resolve()


def real_definitions():
    folder = os.environ.get("KARPWEB_TEST_KARPENTER_CRDS")
    paths = sorted(Path(folder).glob("*.yaml")) if folder else []
    found = [yaml.safe_load(path.read_text()) for path in paths]
    definitions = [each for each in found if each["spec"]["names"]["kind"] in NEEDED_KINDS]
    if len(definitions) != len(NEEDED_KINDS):
        raise MissingTool(
            "Set KARPWEB_TEST_KARPENTER_CRDS to a folder with Karpenter's definitions of "
            f"{', '.join(sorted(NEEDED_KINDS))}, as .yaml files."
        )
    return definitions


@contextmanager
def real_control_plane(folder):
    controller_path()
    plane = ControlPlane(folder, real_definitions())
    try:
        yield plane.start()
    finally:
        plane.stop()


@contextmanager
def real_cluster(control_plane):
    """An empty `Kube` with `controller`, a freshly started Karpenter, and `searches_made()`."""
    folder, metrics_port = control_plane.folder, free_port()
    environment = {
        "KUBECONFIG": control_plane.kubeconfig_of("karpenter"),
        "INSTANCE_TYPES_FILE_PATH": write_kwok_instance_types(folder / "instance-types.json"),
        "DISABLE_LEADER_ELECTION": "true",
        "DISABLE_CLUSTER_STATE_OBSERVABILITY": "true",
        "METRICS_PORT": metrics_port,
        "HEALTH_PROBE_PORT": free_port(),
        "SYSTEM_NAMESPACE": "kube-system",
        "HOME": folder,
    }
    log = folder / "karpenter.log"
    log.unlink(missing_ok=True)
    controller = Process([controller_path()], log, env={k: str(v) for k, v in environment.items()})
    with Kube(control_plane, stand_in=False) as kube:
        try:
            kube.controller = controller.start()
            kube.searches_made = partial(_searches_made, metrics_port)
            controller.wait_for(lambda: "Starting workers" in controller.log())
            yield kube
        finally:
            controller.kill()


def _searches_made(metrics_port):
    """How often Karpenter has come to the last of its methods, the others having found nothing."""
    with closing(HTTPConnection(HOST, metrics_port, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        metrics = connection.getresponse().read().decode()
    found = re.search(r'evaluation_duration_seconds_count\{.*"single".*\} (\d+)', metrics)
    return int(found[1]) if found else 0
