import pytest

from apps.runs.assessment import assess_if_due
from apps.runs.models import Run
from karpweb.core.model import keys
from karpweb.core.policy import Mode, Window
from tests import builders as build
from tests.runs.bench import ONE_TYPE, thin_nodes

RUNS = "/api/v1/runs/"
FREEZE = Window(allow=False, start=build.NOW, end=build.NOW + 3600)


@pytest.fixture
def bench(bench_of):
    return bench_of(thin_nodes(6, build.node("kept", annotations={keys.KEEP: "true"})), ONE_TYPE)


@pytest.fixture
def operator(bench, api_as):
    return api_as("operator")


def test_a_trigger_is_accepted_and_its_run_can_be_followed(bench, operator):
    reply = operator.post(RUNS, {"nodepool": "default", "ignore_windows": True})
    accepted = reply.json()
    assert (reply.status_code, accepted["status"]) == (202, "pending")
    assert (accepted["nodepool"], accepted["ignore_windows"]) == ("default", True)
    bench.finish(Run.objects.get())
    run = operator.get(f"{RUNS}{accepted['id']}/").json()
    assert (run["status"], run["requested_by"]) == ("succeeded", operator.actor)
    assert [node["state"] for step in run["steps"] for node in step["nodes"]] == ["deleted"] * 5
    events = operator.get(f"{RUNS}{run['id']}/events/").json()["results"]
    assert (events[0]["kind"], events[-1]["kind"]) == ("requested", "succeeded")
    evictions = operator.get("/api/v1/evictions/", {"workload": "shop/Deployment/web"}).json()
    assert {each["run"] for each in evictions["results"]} == {run["id"]}
    assert operator.get(RUNS, {"status": "succeeded"}).json()["count"] == 1
    assert operator.post(f"{RUNS}{run['id']}/cancel/").status_code == 409


@pytest.mark.parametrize(
    ("code", "close"),
    [
        ("paused", lambda bench: bench.pause()),
        ("window-closed", lambda bench: bench.set_policy(windows=(FREEZE,))),
        ("observe-mode", lambda bench: bench.set_policy(mode=Mode.OBSERVE)),
        ("stopped", lambda bench: (bench.sim.set_stopped(True), bench.observe())),
    ],
)
def test_a_closed_pool_refuses_a_trigger_but_not_a_dry_run(bench, operator, code, close):
    close(bench)
    reply = operator.post(RUNS, {"nodepool": "default"})
    assert (reply.status_code, reply.json()["code"]) == (409, code)
    forced = operator.post(RUNS, {"nodepool": "default", "ignore_windows": True})
    assert forced.status_code == (202 if code == "window-closed" else 409)
    assert operator.post(RUNS, {"nodepool": "default", "dry_run": True}).status_code == 202


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "nodepool"),
        ({"nodepool": "nope"}, "nodepool"),
        ({"nodepool": "default", "cluster": "nope"}, "cluster"),
        ({"nodepool": "default", "dryRun": True}, "dryRun"),
        ({"nodepool": "default", "dry_run": "perhaps"}, "dry_run"),
    ],
)
def test_a_bad_trigger_names_its_field_and_starts_nothing(operator, body, field):
    reply = operator.post(RUNS, body)
    assert (reply.status_code, list(reply.json())) == (400, [field])
    assert not Run.objects.exists()


def test_an_operator_of_another_pool_can_neither_trigger_nor_cancel(bench, api_as):
    other = api_as("operator", nodepools=["gpu"])
    assert other.post(RUNS, {"nodepool": "default"}).status_code == 403
    assert other.post(f"{RUNS}{bench.trigger().id}/cancel/").status_code == 403


def test_a_trigger_in_gate_mode_lifts_the_timers_and_evicts_nothing(bench, operator):
    bench.set_policy(mode=Mode.GATE)
    run = operator.post(RUNS, {"nodepool": "default"}).json()
    assert (run["status"], run["code"]) == ("succeeded", "timers-lifted")


def test_pools_and_nodes_show_cost_and_reasons(bench, operator):
    assess_if_due(bench.cluster, lambda *_: None)
    (pool,) = operator.get("/api/v1/nodepools/").json()["results"]
    assert (pool["nodes"], pool["usd_per_hour"], pool["blockers"]) == (7, 1.344, [])
    assert pool["potential_savings_per_hour"] == 0.96
    nodes = operator.get("/api/v1/nodes/").json()["results"]
    assert all(node["removable"] != bool(node["blockers"]) for node in nodes)
    assert operator.get("/api/v1/nodes/kept/").json()["blockers"][0]["code"] == "keep"
    assert len(operator.get("/api/v1/assessment/").json()["plan"]["steps"]) == 5
