"""A small Kubernetes client for the rig. It shares no code with the product that it checks."""

import json
import socket
import ssl
import threading
from contextlib import suppress
from http.client import HTTPException, HTTPSConnection
from urllib.parse import urlencode

from tests.harness.processes import HOST

GROUPS = {
    "/apis/apps/v1": "deployments replicasets statefulsets daemonsets",
    "/apis/batch/v1": "jobs cronjobs",
    "/apis/policy/v1": "poddisruptionbudgets",
    "/apis/autoscaling/v2": "horizontalpodautoscalers",
    "/apis/storage.k8s.io/v1": "storageclasses csinodes volumeattachments",
    "/apis/scheduling.k8s.io/v1": "priorityclasses",
    "/apis/karpenter.sh/v1": "nodepools nodeclaims",
    "/apis/karpenter.kwok.sh/v1alpha1": "kwoknodeclasses",
    "/apis/karpenter.k8s.aws/v1": "ec2nodeclasses",
    "/apis/apiextensions.k8s.io/v1": "customresourcedefinitions",
    "/apis/rbac.authorization.k8s.io/v1": "clusterroles clusterrolebindings roles rolebindings",
    "/apis/admissionregistration.k8s.io/v1": "mutatingwebhookconfigurations",
    "/apis/coordination.k8s.io/v1": "leases",
}
PREFIXES = {plural: prefix for prefix, plurals in GROUPS.items() for plural in plurals.split()}
TRANSPORT_ERRORS = (OSError, HTTPException)


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status} {message}")
        self.status = status


def path_of(plural, name=None, namespace=None):
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{PREFIXES.get(plural, '/api/v1')}{scope}/{plural}" + (f"/{name}" if name else "")


def plural_of(kind):
    return kind.lower() + ("es" if kind.endswith("s") else "s")


class Api:
    """Objects are plain dictionaries, and kinds are named by their plural."""

    def __init__(self, port, certificate, token):
        self._port = port
        self._tls = ssl.create_default_context(cafile=certificate)
        self._headers = {"Authorization": f"Bearer {token}"}
        self._local = threading.local()

    def _connect(self, timeout=60):
        return HTTPSConnection(HOST, self._port, context=self._tls, timeout=timeout)

    def request(self, method, path, body=None, content_type="application/json"):
        headers = self._headers | {"Content-Type": content_type}
        payload = None if body is None else json.dumps(body)
        # A kept connection may date from before a restart of the server.
        for connection in (getattr(self._local, "connection", None), self._connect()):
            if connection is None:
                continue
            try:
                connection.request(method, path, payload, headers)
                response = connection.getresponse()
                data = response.read()
                break
            except TRANSPORT_ERRORS as error:
                connection.close()
                self._local.connection, failure = None, error
        else:
            raise failure
        self._local.connection = connection
        if response.status >= 400:
            raise ApiError(response.status, f"{method} {path}: {data[:800].decode()}")
        return json.loads(data) if data.startswith(b"{") else data

    def get(self, plural, name, namespace=None):
        """The object, or None."""
        try:
            return self.request("GET", path_of(plural, name, namespace))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def list(self, plural, namespace=None, **query):
        path = path_of(plural, None, namespace)
        return self.request("GET", f"{path}?{urlencode(query)}")["items"]

    def create(self, manifest):
        path = path_of(plural_of(manifest["kind"]), None, manifest["metadata"].get("namespace"))
        return self.request("POST", path, manifest)

    def apply(self, manifest):
        name, namespace = manifest["metadata"]["name"], manifest["metadata"].get("namespace")
        path = path_of(plural_of(manifest["kind"]), name, namespace)
        query = "?fieldManager=tests&force=true"
        return self.request("PATCH", path + query, manifest, "application/apply-patch+yaml")

    def patch(self, plural, name, body, namespace=None, *, subresource="", style="merge"):
        path = path_of(plural, name, namespace) + (f"/{subresource}" if subresource else "")
        return self.request("PATCH", path, body, f"application/{style}-patch+json")

    def delete(self, plural, name=None, namespace=None, **options):
        """Deletes one object, or with no name all of them. One that is gone already is fine."""
        try:
            self.request("DELETE", path_of(plural, name, namespace), options or None)
        except ApiError as error:
            if error.status != 404:
                raise

    def evict(self, name, namespace):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.request("POST", path_of("pods", name, namespace) + "/eviction", body)

    def watch(self, plural, version, on_open):
        """Yields events. `on_open` is given a function that ends the watch from any thread."""
        connection = self._connect(timeout=None)
        try:
            path = f"{path_of(plural)}?watch=1&resourceVersion={version}"
            connection.request("GET", path, headers=self._headers)
            stream = connection.sock
            on_open(lambda: _hang_up(stream))
            yield from map(json.loads, connection.getresponse())
        finally:
            connection.close()


def _hang_up(stream):
    with suppress(OSError):
        socket.socket.shutdown(stream, socket.SHUT_RDWR)
