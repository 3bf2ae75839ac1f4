import re
import time
from datetime import timedelta

import pytest
import yaml
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from apps.clusters.models import Cluster
from apps.clusters.services import register_cluster, store_catalog, store_snapshot
from apps.insights.models import Recording
from apps.operations import tasks
from apps.operations.metrics import DESCRIPTIONS
from apps.policies.models import Pause
from apps.policies.pauses import create_pause
from apps.policies.services import save_policy
from apps.runs.models import Assessment, PoolState, Run
from apps.runs.services import load_inventory
from karpweb.core.model import keys
from karpweb.core.policy import Drift, Mode
from karpweb.core.pricing.catalog import Catalog
from tests import builders as build
from tests.dashboard.scenes import assess, shop, staged
from tests.harness.tools import REPOSITORY
from tests.insights.script import Script, prices

ALERTS = REPOSITORY / "deploy/helm/karpweb/files/alerts.yaml"


def ago(**span):
    return timezone.now() - timedelta(**span)


@pytest.fixture
def cluster(db):
    cluster = register_cluster("default", connection="simulated")
    reserved = {"capacity_type": "reserved", "zone": build.ZONES[0], "reservation_id": "cr-1"}
    offerings = (build.offering(), build.offering("m5.large", available=2, **reserved))
    store_catalog(cluster, Catalog(offerings=offerings))
    nodes = [build.node("a"), build.node("b"), build.node("c", "m5.2xlarge", pool="unpriced")]
    web = build.deployment("web", ["a", "b"], annotations={keys.SPOT_PERCENTAGE: "50"})
    store_snapshot(cluster, build.cluster(nodes, web, taken_at=time.time()))
    return cluster


def scrape(client):
    """By name and label values, without the prefix and the cluster."""
    reply = client.get("/metrics", headers={"Accept": "text/plain;version=0.0.4"})
    assert reply.status_code == 200
    return {
        " ".join([s.name[8:], *(v for k, v in s.labels.items() if k != "cluster")]): s.value
        for family in text_string_to_metric_families(reply.text)
        for s in family.samples
    }


def test_an_unknown_cost_is_absent_rather_than_zero(cluster, client):
    values = scrape(client)
    assert values["cost_usd_per_hour default"] == 0.384
    assert values["nodes on-demand default"] == 2
    assert values["nodes_unpriced unpriced"] == 1
    assert "cost_usd_per_hour unpriced" not in values


def test_possible_savings_and_blocked_nodes_are_those_of_a_fresh_plan(db, client):
    def planned():
        values = scrape(client)
        return {k: v for k, v in values.items() if k.startswith(("possible", "nodes_blocked"))}

    unpriced = build.node("x", "m5.2xlarge", pool="unpriced")
    cluster = staged(*shop(), unpriced, catalog=prices(), assessed=False)
    assert planned() == {}
    assess(cluster)
    overview = load_inventory(cluster).still_to_save("default").savings_per_hour
    assert overview > 0
    assert planned() == {
        "possible_savings_usd_per_hour default": pytest.approx(overview),
        "nodes_blocked pdb default": 2,
        "nodes_blocked do-not-disrupt default": 2,
    }
    Assessment.objects.update(made_at=ago(hours=1))
    assert planned() == {}


def test_realised_savings_are_absent_when_unknown_or_not_being_recorded(db, client):
    def realised():
        return {k.split()[1]: v for k, v in scrape(client).items() if k.startswith("realised")}

    script = Script(build.node("a"), build.node("b"), build.node("x", "m5.4xlarge", pool="other"))
    run = script.run()
    script.at(1).remove("a", run=run)
    script.launch(build.node("new", "m5.large"), run)
    script.remove("x", run=script.run())
    script.at(2).stop()
    store_snapshot(script.cluster, script.snapshot.changed([], time.time()))
    Recording.objects.update(until=time.time())
    assert realised() == {"default": 0.096}
    Recording.objects.update(until=time.time() - 600)
    assert realised() == {}


def test_each_trouble_that_has_an_alert_shows(cluster, client):
    calm = scrape(client)
    assert calm["breaker_tripped default"] == calm["pause_not_holding_seconds"] == 0
    assert calm["worker_heartbeat_age_seconds default"] == float("inf")

    pool = {"cluster": cluster, "nodepool": "default"}
    Run.objects.create(status="running", holds_pool=True, progressed_at=ago(hours=1), **pool)
    Run.objects.create(status="failed", **pool)
    PoolState.objects.create(breaker_until=ago(hours=-1), **pool)
    create_pause(cluster, None, duration_seconds=3600, reason="deploy", owner="sam")
    Pause.objects.update(created_at=ago(minutes=10))
    tasks.heartbeat()
    values = scrape(client)
    assert values["run_stalled_seconds default"] >= 3600
    assert values["breaker_tripped default"] == values["runs_total default failed"] == 1
    assert values["pause_not_holding_seconds"] >= 600
    assert values["worker_heartbeat_age_seconds default"] < 300
    assert values["spot_share_drift_pods shop/Deployment/web"] == 1
    assert values["reservation_idle_usd_per_hour cr-1"] == pytest.approx(0.192)


def test_a_stale_cluster_says_so_and_reports_no_old_figures(cluster, client):
    Cluster.objects.update(observed_at=ago(hours=1))
    values = scrape(client)
    assert values["cluster_stale"] == 1 and values["cluster_state_age_seconds"] >= 3600
    assert not any(name.startswith(("nodes", "cost")) for name in values)


def test_a_scrape_through_a_proxy_needs_a_token_and_sees_its_clusters(cluster, client, api_as):
    proxied = {"X-Forwarded-For": "192.0.2.1"}
    assert client.get("/metrics", headers=proxied).status_code == 401
    assert 'cluster="default"' in api_as("viewer").get("/metrics", headers=proxied).text
    limited = api_as("viewer", clusters=["other"]).get("/metrics", headers=proxied)
    assert "karpweb_info" in limited.text and "cluster=" not in limited.text


def test_every_scrape_can_be_made_to_need_a_token(db, client, settings):
    settings.METRICS_ACCESS = "token"
    assert client.get("/metrics").status_code == 401


def test_a_scrape_has_every_metric_and_label_that_an_alert_names(cluster, client):
    Run.objects.create(cluster=cluster, nodepool="default", status="running", holds_pool=True)
    save_policy(cluster, "default", build.policy(mode=Mode.DRIVE, drift=Drift.MANAGED), actor="a")
    families = text_string_to_metric_families(client.get("/metrics").text)
    exported = {each.name: each.labels for family in families for each in family.samples}
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    for rule in group["rules"]:
        (metric,) = re.findall(r"karpweb_\w+", rule["expr"])
        grouped = re.findall(r"\w+", "".join(re.findall(r"by \((.*?)\)", rule["expr"])))
        quoted = re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))
        assert set(quoted) <= set(grouped) <= exported[metric].keys()


def test_the_manual_has_every_metric_and_alert():
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    manual = (REPOSITORY / "docs/operations.md").read_text()
    names = [f"karpweb_{name}" for name in DESCRIPTIONS] + [r["alert"] for r in group["rules"]]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_readiness_under_a_supervisor_waits_for_a_reading_since_its_start(
    cluster, client, settings
):
    def status(path):
        return client.get(path, headers={"Host": "10.1.2.3:8000"}).status_code

    Cluster.objects.update(observed_at=ago(hours=1))
    assert status("/readyz") == 200
    settings.SUPERVISED_SINCE = int(time.time())
    assert (status("/healthz"), status("/readyz")) == (200, 503)
    Cluster.objects.update(observed_at=timezone.now())
    assert status("/readyz") == 200
