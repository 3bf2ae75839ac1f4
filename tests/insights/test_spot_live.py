"""The Spot page beside the real webhook, API server and scheduler."""

import time

import pytest
import requests

from karpweb.core.policy.durations import format_time
from tests.capacity.test_webhook_live import start_webhook, webhook  # noqa: F401
from tests.capacity.webhooks import SMALL, add_mixed_pool, add_spot_nodes, settled_split, split
from tests.dashboard.scenes import words
from tests.harness.waiting import wait_until

pytestmark = [pytest.mark.live, pytest.mark.long]

WEB = "default/Deployment/web"
LOG_IN = """
import django
django.setup()
from django.test import Client
from apps.accounts.models import User
from apps.accounts.roles import Grant, Role
client, grants = Client(), [Grant(Role.VIEWER, (), ()).to_json()]
client.force_login(User.objects.create(username="sam", grants=grants))
print(client.cookies.output(attrs=["value"], header="").strip())
"""


@pytest.mark.usefixtures("webhook")
def test_the_spot_page_follows_a_fallback_and_its_repair(kube, stack):
    add_mixed_pool(kube, spot=0)
    stack.start()
    began, cookie = time.time(), stack.python("-c", LOG_IN).stdout.strip()

    def page(path, **query):
        with requests.Session() as session:
            session.trust_env = False
            return session.get(stack.url + path, params=query, headers={"Cookie": cookie})

    def wait_for_row(row):
        wait_until(lambda: row in words(page("/spot/")), 120, what=row, interval=1)

    annotations = {"karpweb.io/spot-percentage": "75", "karpweb.io/spot-fallback-after": "2s"}
    kube.add_deployment("web", replicas=4, annotations=annotations, **SMALL)
    assert settled_split(kube, "web", 4) == (0, 4)
    wait_for_row("75% 0% 0 of 4 3 fell back since")
    # History's finest step is a minute, so the fallback has to last past the end of one.
    fallen = {"start": format_time(began - 60), "end": format_time((time.time() // 60 + 1) * 60)}
    wait_until(lambda: format_time(time.time()) > fallen["end"], 70)

    add_spot_nodes(kube, 1)
    stack.apply_policy(mode="drive", interval=None)
    wait_until(lambda: split(kube, "web") == (3, 1), 240, what=stack.logs, interval=0.5)
    wait_for_row("75% 75% 3 of 4 on target")

    assert "Workloads off target 0" in words(page("/spot/"))
    then = words(page("/spot/", **fallen))
    assert "Workloads off target 1" in then and "3 fell back since" in then
    actual, _ = page("/charts/workload-share/", name=WEB, range="1h").json()["data"]
    shares = [share for share in actual["y"] if share is not None]
    assert shares[0] == 0 < shares[-1]
    causes = stack.get(f"history/workload/?name={WEB}")["removals_by_cause"]
    assert causes["karpweb"] == 3
