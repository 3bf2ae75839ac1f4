"""The first answer: a plan and its prices from a real API server, in one command."""

import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from apps.capacity import prices, refreshing, tasks
from apps.capacity.overview import describe_prices
from apps.clusters.services import load_catalog, register_cluster
from karpweb.core.pricing.karpenter import PREFIX
from tests.capacity.replies import FOLLOWER_METRICS
from tests.harness.chart import rules_of
from tests.harness.custom_objects import custom_object
from tests.harness.karpenter_service import karpenter_service
from tests.harness.manifests import manifest
from tests.harness.offerings import ZONES

pytestmark = pytest.mark.live
# With no price on churn, and the nodes seconds old.
POLICY = """apiVersion: karpweb.io/v2
kind: ConsolidationPolicy
metadata: {name: default}
spec: {minNodeAge: 0s, minPodAge: 0s, evictionCost: 0, launchCost: 0, waitForRollouts: false}
"""


def metrics(usd=0.2):
    kind = '{instance_type="m5.xlarge"}'
    place = f'{{capacity_type="on-demand",instance_type="m5.xlarge",zone="{ZONES[0]}"}}'
    samples = (
        f"cpu_cores{kind} 4",
        f"memory_bytes{kind} {16 * 2**30}",
        f"offering_price_estimate{place} {usd}",
        f"offering_available{place} 1",
    )
    return FOLLOWER_METRICS + "".join(f"{PREFIX}{each}\n" for each in samples)


def plan_as_json(kubeconfig, *arguments):
    out = StringIO()
    options = ("--kubeconfig", kubeconfig, "-o", "json", "--no-advice")
    call_command("plan", *options, *arguments, stdout=out, stderr=StringIO())
    return json.loads(out.getvalue())


def plan(kubeconfig, *arguments):
    result = plan_as_json(kubeconfig, *arguments)
    return result["cost_per_hour"]["before"], " ".join(result["notes"])


def test_one_command_finds_the_leaders_prices_plans_and_writes_nothing(kube, shell):
    kube.add_pool()
    kube.add_deployment("web", on=kube.add_nodes(3, "m5.xlarge"))
    (policy := shell.folder / "policy.yaml").write_text(POLICY)
    replicas = [FOLLOWER_METRICS, FOLLOWER_METRICS, metrics()]
    with karpenter_service(kube, replicas, namespace="autoscaling"):
        home = {"KUBECONFIG": str(kube.kubeconfig), "HOME": str(shell.folder)}
        done = shell.run("plan", "--context", "test", "--policy", policy, "-o", "json", **home)

    result = json.loads(done.stdout)
    assert result["cost_per_hour"]["before"] == pytest.approx(0.6)
    assert result["savings_per_hour"] == pytest.approx(0.4) and result["advice"] is not None
    assert "from the Service autoscaling/karpenter" in " ".join(result["notes"])
    assert "read 3 nodes" in done.stderr and "planning" in done.stderr
    assert kube.writes() == [] and list(shell.folder.iterdir()) == [policy]


def test_without_prices_the_cause_is_named_and_list_prices_are_offered(kube):
    kube.add_pool()
    kube.add_node("a", "m5.xlarge")

    def lack(kubeconfig=kube.kubeconfig):
        cost, notes = plan(kubeconfig)
        assert cost is None and "--catalog aws-list" in notes
        return notes

    assert "Service was not found" in lack()
    with karpenter_service(kube, []):
        assert "no endpoints available" in lack()
    with karpenter_service(kube, [FOLLOWER_METRICS]) as replicas:
        assert "only the leading replica" in lack()
        replicas[0] = metrics()
        assert "needs the right `get services/proxy`" in lack(
            kube.kubeconfig_with(rules_of("read"))
        )
        proxy = {"apiGroups": [""], "resources": ["services/proxy"], "verbs": ["get"]}
        assert plan(kube.kubeconfig_with([*rules_of("read"), proxy]))[0] == 0.2
        cost, notes = plan(kube.kubeconfig, "--catalog", "aws-list")
        assert cost == 0.192 and "as of 20" in notes and "Karpenter's" not in notes


def test_a_service_of_another_name_is_found_by_its_label_past_one_that_is_left_over(kube):
    kube.add_pool()
    kube.add_node("a", "m5.xlarge")
    leftover = {"metadata": {"name": "karpenter"}, "spec": {"ports": [{"port": 8080}]}}
    kube.api.request("POST", "/api/v1/namespaces/kube-system/services", leftover)
    try:
        with karpenter_service(kube, [metrics()], namespace="autoscaling", name="prod-karpenter"):
            assert plan(kube.kubeconfig_of("admin"))[0] == 0.2
    finally:
        kube.api.delete("services", "karpenter", "kube-system")


def test_an_installation_without_a_source_finds_karpenters_prices(kube, db):
    cluster = register_cluster("default", connection="kubeconfig", kubeconfig=str(kube.kubeconfig))

    def price():
        return load_catalog(cluster).find("m5.xlarge", "on-demand", ZONES[0]).usd_per_hour

    tasks.discover_source(cluster.pk)
    assert "--catalog aws-list" in describe_prices(cluster).notes[0]
    with karpenter_service(kube, [metrics(), FOLLOWER_METRICS]) as replicas:
        tasks.discover_source(cluster.pk)
        assert price() == 0.2
        assert describe_prices(cluster).notes == [
            "karpenter: Prices are Karpenter's, from the Service kube-system/karpenter."
        ]
        replicas[0], replicas[1] = FOLLOWER_METRICS, metrics(0.3)
        found = refreshing.refresh(cluster.price_sources.get())
        assert price() == 0.3

        named = prices.load_catalog_file(cluster, "aws-list")
        assert price() == 0.192
        for source in (named, found):
            prices.remove_source(source, "ada")
        tasks.discover_source(cluster.pk)
        assert not cluster.price_sources.exists()


@pytest.mark.long
def test_up_says_where_its_prices_are_from(kube, shell):
    with karpenter_service(kube, [metrics()]):
        site = shell.serve("up", "--kubeconfig", kube.kubeconfig)
    assert site.printed(r"from the Service (\S+)\.") == "kube-system/karpenter"
    [source] = json.loads(shell.run("prices", "list", "-o", "json").stdout)["sources"]
    assert (source["location"], source["state"]) == ("auto", "current")


@pytest.mark.parametrize("arguments", [(), ("dump.json", "--context", "prod")])
def test_a_plan_needs_a_cluster_or_a_dump_and_not_both(arguments):
    with pytest.raises(CommandError, match="--context or --kubeconfig") as caught:
        call_command("plan", *arguments)
    assert caught.value.returncode == 2


def test_overlays_and_buffers_are_read_with_the_charts_rights_and_block_nothing_without(
    kube, tmp_path
):
    kube.add_pool()
    kube.add_nodes(2, "m5.xlarge")
    (policy := tmp_path / "policy.yaml").write_text(POLICY)
    template = {
        "spec": {
            "containers": [{"name": "a", "image": "a", "resources": {"requests": {"cpu": "3"}}}]
        }
    }
    burst = kube.api.create(manifest("v1", "PodTemplate", "burst", "default", template=template))
    fee = manifest("karpenter.sh/v1alpha1", "NodeOverlay", "fee", spec={"priceAdjustment": "+1"})
    size = {"podTemplateRef": {"name": "burst"}, "replicas": 1}
    spare = manifest(
        "autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "spare", "default", spec=size
    )

    def costs(kubeconfig, *catalog):
        result = plan_as_json(kubeconfig, "--policy", policy, *catalog)
        return result["cost_per_hour"]["before"], result["cost_per_hour"]["after"]

    with custom_object(kube, fee), custom_object(kube, spare), karpenter_service(kube, [metrics()]):
        assert costs(kube.kubeconfig, "--catalog", "aws-list") == (2.384, 1.192)
        assert costs(kube.kubeconfig) == (0.4, 0.2)
        assert not kube.forbidden()
        new = {"nodeoverlays", "capacitybuffers", "podtemplates"}
        rules = [it | {"resources": sorted({*it["resources"]} - new)} for it in rules_of("read")]
        first_release = kube.kubeconfig_with([each for each in rules if each["resources"]])
        assert costs(first_release, "--catalog", "aws-list") == (0.384, 0)
        assert "NodeOverlays cannot be read" in plan(first_release, "--catalog", "aws-list")[1]
    kube.api.delete("podtemplates", burst["metadata"]["name"], "default")
