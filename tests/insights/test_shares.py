"""A workload's spot share over time, and what past ranges say of it.

minute  0   web has 2 of its 4 pods on spot, as it asks
       30   one of them is replaced on demand
       60   the observer stops, until 70
       90   the pod returns to spot
      120   the end, which is the present
"""

import time

import pytest

from apps.insights.measures import DAY
from apps.insights.models import SharePeriod
from apps.insights.tasks import prune
from karpweb.core.model import keys
from karpweb.core.policy.durations import format_time
from tests.builders import deployment, node
from tests.dashboard.scenes import words
from tests.insights.script import Script, between, spot_node

pytestmark = pytest.mark.django_db

WEB, HALF = "shop/Deployment/web", {keys.SPOT_PERCENTAGE: "50"}


@pytest.fixture
def script():
    web = deployment("web", "ssaa", annotations=HALF)
    script = Script(node("a"), spot_node("s"), web, start=time.time() // 60 * 60 - 7200)
    moved = script.at(30).edit(script.snapshot.pods["shop/web-0"], node_name="a")
    script.at(60).stop()
    script.now += 600
    script.restart()
    script.at(90).edit(moved, node_name="s")
    script.at((time.time() - script.start) / 60).stop()
    return script


@pytest.fixture
def viewer(browser_as):
    return browser_as("viewer")


def test_the_chart_has_the_share_and_its_target_and_nothing_for_the_gap(script, viewer):
    query = between(0, 120, script.start, name=WEB, step="1m")
    traces = viewer.get("/charts/workload-share/", query).json()["data"]
    assert {trace["name"]: trace["y"] for trace in traces} == {
        "Target": [0.5] * 60 + [None] * 10 + [0.5] * 50,
        "Actual": [0.5] * 30 + [0.25] * 30 + [None] * 10 + [0.25] * 20 + [0.5] * 30,
    }
    assert "/charts/workload-share/" in viewer.get("/workload/", query).text


@pytest.mark.parametrize(("end", "seen"), [(45, 45), (65, 60), (80, 80)])
def test_a_past_range_shows_the_share_as_it_was_and_since_when(script, viewer, api_as, end, seen):
    query, since = between(0, end, script.start), format_time(script.start + 30 * 60)
    report = api_as("viewer").get("/api/v1/history/spot/", query).json()
    assert [(it["spot"], it["off_since"]) for it in report["workloads_at_end"]] == [(1, since)]
    assert report["last_watched_at"] == format_time(script.start + seen * 60)
    assert [(it["spot"], it["off_since"]) for it in report["workloads"]] == [(2, None)]
    for reply in (viewer.get("/spot/", query), viewer.get("/workload/", query | {"name": WEB})):
        assert "1 to move since" in words(reply) and "25%" in words(reply)
        assert f'since <time datetime="{since.replace("Z", "+00:00")}"' in reply.text


def test_the_present_is_on_target_and_a_range_before_the_record_is_unknown(script, viewer):
    assert "50% 2 of 4 on target" in words(viewer.get("/spot/"))
    before = words(viewer.get("/spot/", between(-60, 0, script.start)))
    assert "Workloads off target unknown" in before and "of 4" not in before


def test_a_workload_that_lacks_a_spot_pod_is_not_called_on_target(script, viewer):
    script.delete("web-0")
    script.delete("web-1")
    script.stop()
    assert "50% 0% 0 of 2 awaits new pods" in words(viewer.get("/spot/"))


def test_a_workload_that_goes_leaves_the_table_and_old_shares_are_pruned(script, viewer):
    for pod in list(script.snapshot.pods.values()):
        script.change(pod, None)
    script.stop()
    assert "No workload asks for a spot share" in words(viewer.get("/spot/"))
    prune(script.cluster, script.now + 89 * DAY)
    assert SharePeriod.objects.count() == 4
    prune(script.cluster, script.now + 91 * DAY)
    assert not SharePeriod.objects.exists()
