"""Each page with 1,000 nodes, 2,000 workloads and 30 days of history, against a tenth of that.

Each size has a process and an SQLite database of its own, and the two take turns. A page's time
is the least CPU time of several visits, and includes the charts that it loads. `warm` is a repeat
visit; `changed` is the first visit after a new snapshot and a new assessment have been stored.
"""

import html
import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import django

SIZES = (100, 1000)
VISITS = 7
LIMIT = 3.0

_state: dict[str, Any] = {}


def prepare(nodes: int, folder: str) -> list[str]:
    for name in [name for name in os.environ if name.startswith("KARPWEB_")]:
        del os.environ[name]
    os.environ.update(
        KARPWEB_DATA_DIR=folder,
        KARPWEB_LOG_LEVEL="error",
        DJANGO_SETTINGS_MODULE="karpweb.settings",
    )
    django.setup()
    from django.test import Client

    from apps.accounts.models import User
    from apps.accounts.roles import Grant, Role
    from apps.insights.tasks import prune
    from karpweb.database import prepare_database
    from tests.insights.month import Month

    prepare_database()
    month = Month(nodes).record().assess().replay()
    prune(month.cluster, time.time())
    browser = Client(headers={"host": "127.0.0.1"})
    grants = [Grant(Role.ADMIN, (), ()).to_json()]
    browser.force_login(User.objects.create(username="benchmark", grants=grants))
    _state.update(month=month, browser=browser)
    return list(month.pages())


def visit(page: str, after_change: bool) -> float:
    month, browser = _state["month"], _state["browser"]
    if after_change:
        month.touch()
    address = month.pages()[page]
    started = time.process_time()
    reply = browser.get(address)
    charts = re.findall(r'data-chart-url="([^"]+)"', reply.content.decode())
    statuses = {browser.get(html.unescape(chart)).status_code for chart in charts}
    assert statuses | {reply.status_code} == {200}, address
    return time.process_time() - started


def megabytes_by_table() -> dict[str, float]:
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT tbl_name, SUM(pgsize) FROM dbstat JOIN sqlite_master USING (name) "
            "WHERE tbl_name GLOB 'insights_*' GROUP BY 1"
        )
        sizes = {table.removeprefix("insights_"): size / 1e6 for table, size in cursor.fetchall()}
        cursor.execute(
            "SELECT seconds, COUNT(*), AVG(LENGTH(totals) + LENGTH(namespace_costs) "
            "+ LENGTH(evictions)) FROM insights_bucket GROUP BY 1"
        )
        buckets = {
            f"bucket of {s} s": 86400 / s * size / 1e6 * 30 for s, _, size in cursor.fetchall()
        }
    del sizes["bucket"]
    return sizes | buckets


def main() -> None:
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        folders = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in SIZES]
        workers = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in SIZES]
        for worker, size, folder in zip(workers, SIZES, folders, strict=True):
            pages = worker.submit(prepare, size, folder).result()
        print(f"{'milliseconds at 100 and 1,000 nodes':50}{'warm':>22}{'changed':>22}")
        for page in pages:
            line = f"{page:50}"
            for after_change in (True, False):
                rounds = [
                    [worker.submit(visit, page, after_change).result() for worker in workers]
                    for _ in range(VISITS)
                ]
                small, large = (1000 * min(times) for times in zip(*rounds, strict=True))
                mark = "!" if large > LIMIT * small else " "
                line = f"{line[:50]}{small:8.0f}{large:7.0f}{large / small:5.1f}x{mark}{line[50:]}"
            print(line, flush=True)
        print("\nMB added a day at 1,000 nodes")
        for table, megabytes in workers[-1].submit(megabytes_by_table).result().items():
            print(f"{table:24}{megabytes / 30:8.2f}")


if __name__ == "__main__":
    main()
