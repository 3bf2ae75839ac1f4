"""An API server that answers 429, with the time under the test's control."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from karpweb.core.model import keys
from karpweb.core.model.gateway import EvictionResult
from karpweb.kube import write_limit
from karpweb.kube.client import KubeClient, Throttled
from karpweb.kube.gateway import KubeGateway
from karpweb.kube.resources import list_objects
from tests import builders as build

BUSY = 429, {"message": "Too many requests, please try again later."}
NODE = 200, {"metadata": {"name": "a", "uid": "a", "resourceVersion": "2"}}


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in ("write_limit", "resources"):
        monkeypatch.setattr(f"karpweb.kube.{module}.time", clock)
    return clock


@pytest.fixture
def server(tmp_path, clock):
    """Gives its `replies` in turn, and notes in `asked` the time and token of each request."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            (token,) = parse_qs(urlsplit(self.path).query).get("continue", [""])
            server.asked.append((clock.now - Clock.now, token))
            status, body = server.replies.pop(0)
            self.send_response(status)
            self.send_header("Retry-After", "8")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_GET = do_PATCH = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "clusters": [
                {"name": "it", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
            ],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        server.asked, server.gateway = [], KubeGateway(KubeClient(str(tmp_path / "kubeconfig")))
        yield server
        server.shutdown()


def page(name, token=""):
    items = [{"metadata": {"name": name, "uid": name}}]
    return 200, {"metadata": {"resourceVersion": "1", "continue": token}, "items": items}


def test_a_throttled_list_waits_as_told_and_goes_on_from_its_token(server):
    server.replies = [page("a", "second"), BUSY, BUSY, page("b")]
    listing = list_objects(server.gateway.client, "Node", patience_seconds=20)
    assert [node.name for node in listing.items] == ["a", "b"]
    assert server.asked == [(0, ""), (0, "second"), (8, "second"), (16, "second")]


def test_a_read_that_an_eviction_relies_on_does_not_wait(server):
    server.replies = [BUSY]
    with pytest.raises(Throttled):
        server.gateway.list_pods(node_name="a")
    assert server.asked == [(0, "")]


def test_after_a_throttled_write_only_holds_are_sent_until_the_time_is_up(server, clock):
    gateway, node, server.replies = (
        server.gateway,
        build.node("a", resource_version="1"),
        [BUSY, NODE, NODE],
    )
    for _ in range(3):
        with pytest.raises(Throttled):
            gateway.update_node(node, taints=[])
    gateway.update_node(node, annotations={keys.HELD: "true"})
    clock.sleep(8)
    gateway.update_node(node, taints=[])
    assert [at for at, _ in server.asked] == [0, 0, 8]


def test_a_pdbs_refusal_delays_no_other_write(server):
    refusal = "Cannot evict pod as it would violate the pod's disruption budget."
    server.replies = [(429, {"message": refusal}), NODE]
    assert server.gateway.evict(build.pod("web", "a")) == EvictionResult.BLOCKED
    assert server.gateway.update_node(build.node("a", resource_version="1"), taints=[]).name == "a"


def test_writes_keep_to_the_rate_and_holds_never_wait(clock):
    limit, rate = write_limit.WriteLimit(), write_limit.WRITES_PER_SECOND
    for _ in range(10 * rate):
        limit.admit(is_hold=True)
    assert clock.now == Clock.now
    for _ in range(3 * rate):
        limit.admit(is_hold=False)
    assert clock.now - Clock.now == pytest.approx(3, abs=0.05)
