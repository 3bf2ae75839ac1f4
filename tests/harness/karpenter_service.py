"""Karpenter's Service, whose replicas answer the real API server's service proxy."""

import threading
from collections import deque
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.harness import manifests
from tests.harness.processes import HOST


@contextmanager
def karpenter_service(kube, bodies, *, namespace="kube-system", name="karpenter"):
    """Answers with each replica's metrics in turn. Yields those, for the test to change.

    An Endpoints object may not name loopback. So it names an address that is reserved for
    documentation, and the API server sends the request to its HTTP proxy, which is this server.
    """
    replicas = deque(bodies)

    class PodNetwork(BaseHTTPRequestHandler):
        def do_GET(self):
            body = replicas[0]
            replicas.rotate(-1)
            self.send_response(200 if urlsplit(self.path).path == "/metrics" else 404)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    kube.add_namespace(namespace)
    addresses = [_add_pod(kube, namespace, name, "192.0.2.1")] if replicas else []
    ports = [{"name": "http-metrics", "port": 8080}]
    labels = {"labels": {"app.kubernetes.io/name": "karpenter"}}
    kube.api.create(
        manifests.manifest("v1", "Service", name, namespace, metadata=labels, spec={"ports": ports})
    )
    subsets = [{"addresses": addresses, "ports": ports}] if addresses else []
    endpoints = manifests.manifest("v1", "Endpoints", name, namespace, subsets=subsets)
    kube.api.request("POST", f"/api/v1/namespaces/{namespace}/endpoints", endpoints)
    with ThreadingHTTPServer((HOST, kube.control_plane.pod_network_port), PodNetwork) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield replicas
        finally:
            server.shutdown()
            kube.api.delete("services", name, namespace)


def _add_pod(kube, namespace, name, ip):
    """The API server proxies only to the address of a pod that exists. This one is never bound."""
    pod = manifests.pod(name, namespace, manifests.pod_template("karpenter"), None)
    pod["spec"]["nodeSelector"] = {"no-node-has": "this-label"}
    kube.api.create(pod)
    status = {"status": {"podIP": ip, "podIPs": [{"ip": ip}]}}
    kube.api.patch("pods", name, status, namespace, subresource="status")
    return {"ip": ip, "targetRef": {"kind": "Pod", "name": name, "namespace": namespace}}
