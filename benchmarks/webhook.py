"""The webhook's latency when it steers a pod, against its own path for a pod with no share.

It runs the real `karpweb webhook` over TLS. A stand-in API server gives it 10,000 pods with
shares, and shows each admitted pod on the watch, as the real one would.
"""

import argparse
import base64
import json
import os
import queue
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from karpweb.core.model import keys
from karpweb.core.scheduling.shares import SLOT, STEERED, Share
from tests.harness.certificates import write_certificate

Json = dict[str, Any]

HOST = "127.0.0.1"
WORKLOADS, REPLICAS = 500, 20
CONCURRENCY, REQUESTS_EACH = 20, 50
SHARE = Share(90)
LIMIT = 3.0


def replica_set(name: str, replicas: int) -> Json:
    metadata = {"name": name, "namespace": "shop", "uid": name, "resourceVersion": "1"}
    return {"metadata": metadata, "spec": {"replicas": replicas}}


def pod(owner: str, annotations: dict[str, str], name: str = "") -> Json:
    reference = {"kind": "ReplicaSet", "name": owner, "uid": owner, "controller": True}
    container = {
        "image": "example.invalid/app",
        "env": [{"name": f"SETTING_{n}", "value": "a value of some length"} for n in range(20)],
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}},
    }
    metadata = {
        "name": name,
        "generateName": f"{owner}-",
        "namespace": "shop",
        "uid": name,
        "labels": {"app": owner},
        "annotations": annotations,
        "ownerReferences": [reference],
    }
    containers = [container | {"name": each} for each in ("app", "proxy")]
    return {"metadata": metadata, "spec": {"containers": containers}}


def asked() -> dict[str, str]:
    return {keys.SPOT_PERCENTAGE: str(SHARE.spot_percentage)}


class ApiServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self) -> None:
        super().__init__((HOST, 0), _Handler)
        names = [f"old-{number}" for number in range(WORKLOADS)]
        pods = [
            pod(name, asked() | {STEERED: SHARE.side_of_slot(n), SLOT: str(n)}, f"{name}-{n}")
            for name in names
            for n in range(REPLICAS)
        ]
        self.items = {"pods": pods, "replicasets": [replica_set(name, REPLICAS) for name in names]}
        self.events: dict[str, queue.SimpleQueue[Json]] = {
            plural: queue.SimpleQueue()
            for plural in ("pods", "replicasets", "statefulsets", "nodes")
        }

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The webhook hangs up when it is stopped."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ApiServer

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        plural = url.path.rpartition("/")[2]
        if "watch=true" not in url.query:
            self._reply({"items": self.server.items.get(plural, [])})
            return
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with suppress(queue.Empty):
            while True:
                event = {"type": "MODIFIED", "object": self.server.events[plural].get(timeout=20)}
                line = json.dumps(event).encode() + b"\n"
                self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")

    def do_PATCH(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self._reply({})

    def _reply(self, document: Json) -> None:
        body = json.dumps(document | {"metadata": {"resourceVersion": "1"}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def running_webhook(folder: Path, api_port: int) -> Iterator[list[HTTPSConnection]]:
    certificate, key, kubeconfig = folder / "tls.crt", folder / "tls.key", folder / "kubeconfig"
    write_certificate(certificate, key)
    config = {
        "current-context": "bench",
        "contexts": [{"name": "bench", "context": {"cluster": "bench"}}],
        "clusters": [{"name": "bench", "cluster": {"server": f"http://{HOST}:{api_port}"}}],
    }
    kubeconfig.write_text(json.dumps(config))
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    options = {"--kubeconfig": kubeconfig, "--cert": certificate, "--key": key, "--port": port}
    command = [sys.executable, "-m", "karpweb", "webhook"]
    command += (str(part) for option in options.items() for part in option)
    context = ssl.create_default_context(cafile=certificate)
    with subprocess.Popen(command, env=os.environ | {"KARPWEB_LOG_LEVEL": "warning"}) as process:
        try:
            connections = [HTTPSConnection(HOST, port, context=context) for _ in range(CONCURRENCY)]
            for connection in connections:
                _wait_until_ready(connection)
            yield connections
        finally:
            process.terminate()


def _wait_until_ready(connection: HTTPSConnection) -> None:
    for _ in range(600):
        with suppress(OSError):
            connection.request("GET", "/readyz")
            if connection.getresponse().read() == b"ok\n":
                return
        connection.close()
        time.sleep(0.2)
    raise TimeoutError("the webhook did not become ready")


def admit(
    api: ApiServer, connection: HTTPSConnection, owner: str, annotations: dict[str, str]
) -> tuple[float, str]:
    """Returns the seconds taken and where the pod was sent."""
    uid = uuid.uuid4().hex
    body = json.dumps({"request": {"uid": uid, "object": pod(owner, annotations)}}).encode()
    started = time.perf_counter()
    connection.request("POST", "/mutate?timeout=10s", body)
    reply = connection.getresponse().read()
    seconds = time.perf_counter() - started
    if patch := json.loads(reply)["response"].get("patch"):
        annotations = json.loads(base64.b64decode(patch))[0]["value"]
    api.events["pods"].put(pod(owner, annotations, uid))
    return seconds, annotations.get(STEERED, "")


def measure(
    api: ApiServer, connections: list[HTTPSConnection], owners: list[str], had: int, *, steer: bool
) -> list[float]:
    """Each connection admits pods for its owner, which has `had` pods and is scaled to take all."""
    sizes = {name: had + REQUESTS_EACH * owners.count(name) for name in owners}
    for name, size in sizes.items():
        api.events["replicasets"].put(replica_set(name, size))
    time.sleep(0.2)

    def client(connection: HTTPSConnection, owner: str) -> list[tuple[float, str]]:
        return [
            admit(api, connection, owner, asked() if steer else {}) for _ in range(REQUESTS_EACH)
        ]

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        results = [each for batch in pool.map(client, connections, owners) for each in batch]
    wanted = sum(SHARE.on_demand_of(size) - SHARE.on_demand_of(had) for size in sizes.values())
    if sum(side == keys.ON_DEMAND for _, side in results) != (wanted if steer else 0):
        raise AssertionError("the share is not exact")
    return [seconds for seconds, _ in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 26), metavar="N")
    rounds = parser.parse_args().rounds
    cases: dict[str, Callable[[int], tuple[list[str], int]]] = {
        "no share": lambda n: ([f"plain-{n}"] * CONCURRENCY, 0),
        "20 workloads scale up": lambda n: (
            [f"old-{n * CONCURRENCY + client}" for client in range(CONCURRENCY)],
            REPLICAS,
        ),
        "one burst of 1,000": lambda n: ([f"new-{n}"] * CONCURRENCY, 0),
    }
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    with ApiServer() as api, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=api.serve_forever, daemon=True).start()
        with running_webhook(Path(folder), api.server_port) as connections:
            # In turns, so that a busy moment on the machine hits every case alike.
            for number in range(rounds):
                for name, case in cases.items():
                    seconds[name] += measure(
                        api, connections, *case(number), steer=name != "no share"
                    )
        api.shutdown()
    p99 = {name: statistics.quantiles(taken, n=100)[98] for name, taken in seconds.items()}
    print(f"{WORKLOADS * REPLICAS:,} pods known at the start, {CONCURRENCY} concurrent requests")
    print(f"{'case':24}{'requests':>9}{'p50 ms':>9}{'p99 ms':>9}{'p99 ratio':>11}")
    for name, taken in seconds.items():
        median, ratio = statistics.median(taken), p99[name] / p99["no share"]
        print(f"{name:24}{len(taken):9}{median * 1e3:9.1f}{p99[name] * 1e3:9.1f}{ratio:11.2f}")
    if max(p99.values()) > LIMIT * p99["no share"]:
        sys.exit(f"Steering is more than {LIMIT:g} times slower at p99.")


if __name__ == "__main__":
    main()
