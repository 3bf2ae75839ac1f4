"""Finds Karpenter's Service, and reads its metrics through the API server's service proxy."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterForbidden
from karpweb.kube.client import NO_QUERY, READ_SECONDS, KubeClient

# As Karpenter's chart and guides have them.
NAME, PORT, USUAL_NAMESPACES = "karpenter", "http-metrics", ("kube-system", "karpenter")
_SELECTORS = (
    {"labelSelector": f"{keys.APP_NAME}={NAME}"},
    {"fieldSelector": f"metadata.name={NAME}"},
)
MAX_SERVICES = 4


class Service(NamedTuple):
    namespace: str
    name: str = NAME
    port: str = PORT

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def find_services(client: KubeClient) -> list[Service]:
    """The Services that may be Karpenter's, those in its usual namespaces first."""
    try:
        lists = [client.json("GET", "/api/v1/services", query=each) for each in _SELECTORS]
    except ClusterForbidden:
        return [Service(namespace) for namespace in USUAL_NAMESPACES]
    found = {_service(item) for each in lists for item in each.get("items") or ()}
    ranks = {namespace: rank for rank, namespace in enumerate(USUAL_NAMESPACES)}
    ranked = sorted(filter(None, found), key=lambda it: (ranks.get(it.namespace, len(ranks)), it))
    return ranked[:MAX_SERVICES]


def read_metrics(client: KubeClient, service: Service) -> Iterator[bytes]:
    """The lines of one replica's metrics. The API server picks a replica anew for each call."""
    namespace, target = quote(service.namespace), quote(f"{service.name}:{service.port}", ":")
    path = f"/api/v1/namespaces/{namespace}/services/{target}/proxy/metrics"
    return (line + b"\n" for line in client.stream(path, NO_QUERY, READ_SECONDS))


def _service(item: dict[str, Any]) -> Service | None:
    """The Service with its metrics port: the one named so, or else its only one."""
    # The proxy takes a port by its name, and an unnamed one by its number.
    ports = [str(each.get("name") or each["port"]) for each in item["spec"].get("ports") or ()]
    port = next((each for each in ports if "metrics" in each or len(ports) == 1), None)
    return Service(item["metadata"]["namespace"], item["metadata"]["name"], port) if port else None
