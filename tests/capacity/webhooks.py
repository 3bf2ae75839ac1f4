"""Real webhook processes, registered with a test's control plane."""

import base64
import os
import socket
import ssl
import sys
import threading
from collections import Counter
from contextlib import suppress
from http.client import HTTPSConnection
from itertools import cycle

from tests.harness.manifests import manifest, one_of
from tests.harness.offerings import CAPACITY_TYPE
from tests.harness.processes import HOST, Process, free_port
from tests.harness.tools import REPOSITORY
from tests.harness.waiting import wait_until

NINETY = {"karpweb.io/spot-percentage": "90"}
SMALL = {"cpu": "10m", "memory": "16Mi"}


class Webhook(Process):
    def __init__(self, folder, kubeconfig, certificate, key):
        self.port, self.certificate = free_port(), certificate
        self.data_dir = folder / "never-made"
        command = [sys.executable, "-m", "karpweb", "webhook", "--kubeconfig", kubeconfig]
        command += ["--cert", certificate, "--key", key, "--port", self.port]
        env = os.environ | {"KARPWEB_DATA_DIR": str(self.data_dir)}
        super().__init__(command, folder / f"webhook-{self.port}.log", cwd=REPOSITORY, env=env)

    def request(self, method, path, body=None):
        context = ssl.create_default_context(cafile=self.certificate)
        connection = HTTPSConnection(HOST, self.port, context=context, timeout=30)
        try:
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def answers(self, path):
        with suppress(OSError):
            return self.request("GET", path)[0] == 200
        return False

    def start_and_wait(self, path="/readyz"):
        self.start().wait_for(lambda: self.answers(path))
        return self


class Balancer:
    """Hands connections to each port in turn, as a Service does."""

    def __init__(self, ports):
        self._listener, self._ports = socket.create_server((HOST, 0)), cycle(ports)
        self.port, self.connections = self._listener.getsockname()[1], Counter()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            for port in self._ports:
                near, _ = self._listener.accept()
                far = socket.create_connection((HOST, port))
                self.connections[port] += 1
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=_pour, args=pair, daemon=True).start()


def _pour(source, sink):
    with source, suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


def register(kube, port):
    authority = base64.b64encode(kube.control_plane.certificate.read_bytes()).decode()
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    hook = {
        "name": "spot-share.karpweb.io",
        "clientConfig": {"url": f"https://{HOST}:{port}/mutate", "caBundle": authority},
        "rules": [pods | {"operations": ["CREATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "failurePolicy": "Ignore",
    }
    kind = "MutatingWebhookConfiguration"
    kube.api.apply(manifest("admissionregistration.k8s.io/v1", kind, "karpweb", webhooks=[hook]))
    wait_until(lambda: is_called(kube), what="the API server to call the webhook")


def is_called(kube):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "probe", "uid": "probe"}
    metadata = {"annotations": NINETY, "ownerReferences": [owner | {"controller": True}]}
    spec = {"containers": [{"name": "main", "image": "example.invalid/app"}]}
    pod = manifest("v1", "Pod", "probe", "default", metadata=metadata, spec=spec)
    admitted = kube.api.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod)
    return "affinity" in admitted["spec"]


def add_mixed_pool(kube, *, spot=2, on_demand=2):
    kube.karpenter.provisions = False
    kube.add_pool(requirements=[one_of(CAPACITY_TYPE, "spot", "on-demand")])
    kube.add_nodes([f"on-demand-{n}" for n in range(on_demand)], "m5.4xlarge")
    add_spot_nodes(kube, spot)


def add_spot_nodes(kube, count):
    kube.add_nodes([f"spot-{n}" for n in range(count)], "m5.4xlarge", capacity_type="spot")


def pods_by_side(kube, app):
    """By where the scheduler really put them."""
    types = {name: node["metadata"]["labels"][CAPACITY_TYPE] for name, node in kube.nodes().items()}
    sides = {"spot": [], "on-demand": [], None: []}
    for pod in kube.pods(app):
        sides[types.get(pod["spec"].get("nodeName"))].append(pod["metadata"]["name"])
    return sides


def split(kube, app):
    sides = pods_by_side(kube, app)
    return len(sides["spot"]), len(sides["on-demand"])


def settled_split(kube, app, replicas):
    def settled():
        counts = split(kube, app)
        return sum(counts) == replicas == len(kube.pods(app)) and counts

    return wait_until(settled, what=f"{replicas} pods of {app} to have nodes", interval=0.2)
