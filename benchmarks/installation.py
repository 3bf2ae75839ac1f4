"""A throwaway karpweb for benchmarks: its real processes, and Django in this one to seed it."""

import os
import secrets
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import django

from tests import builders
from tests.harness.servers import Postgres, Redis
from tests.harness.stack import IMPATIENT
from tests.operations.fixtures import Shell

# Runs then start only when a benchmark asks for them.
CLOSED = [{"action": "deny", "from": "2020-01-01T00:00:00Z", "until": "2100-01-01T00:00:00Z"}]


@contextmanager
def installation(*, embedded: bool = False) -> Iterator[Any]:
    """Yields a `Shell`. Django is set up on its database, so import models only after this."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="karpweb-bench-")))
        shell = Shell(folder)
        shell.env["KARPWEB_SECRET_KEY"] = secrets.token_hex(32)
        shell.env["KARPWEB_LOG_LEVEL"] = "warning"
        if not embedded:
            postgres, redis = Postgres(), Redis(folder)
            stack.callback(postgres.destroy)
            stack.callback(redis.stop)
            shell.env["KARPWEB_DATABASE_URL"] = postgres.url(postgres.start().create_database())
            shell.env["KARPWEB_REDIS_URL"] = redis.start().url
        stack.callback(lambda: [process.kill() for process in shell.started])
        shell.run("migrate")
        os.environ.clear()
        os.environ.update(shell.env, DJANGO_SETTINGS_MODULE="karpweb.settings")
        django.setup()
        yield shell


def add_simulated_cluster(name: str, *, nodes: int, pods_per_node: int, mode: str) -> None:
    """Nodes that are about 40% full, so that there is much to plan."""
    from apps.clusters.services import register_cluster, store_catalog
    from apps.clusters.simulated import store_simulation
    from apps.policies.services import save_policy

    names = [f"node-{number}" for number in range(nodes)]
    hosts = names * pods_per_node
    workloads = [
        builders.deployment(
            f"app-{start}",
            hosts[start : start + 10],
            pod_spec=builders.spec(cpu=(2 + start // 10 % 5) * 800 // pods_per_node),
        )
        for start in range(0, len(hosts), 10)
    ]
    machines = [builders.node(each, "m5.2xlarge") for each in names]
    cluster = register_cluster(name, connection="simulated")
    store_catalog(cluster, builders.CATALOG)
    store_simulation(cluster, builders.cluster(machines, *workloads, taken_at=time.time()))
    spec = IMPATIENT | {"mode": mode, "windows": CLOSED, "maxEvictionsPerRun": None}
    save_policy(cluster, "default", spec, actor="benchmark")


def percentile(values: Sequence[float], rank: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]
