"""karpweb's real processes beside the controller of Karpenter's AWS provider."""

import json
import time

import pytest

from karpweb.core.model import keys
from karpweb.core.policy import Policy
from karpweb.core.scheduling.offerings.index import OfferingIndex
from karpweb.files.catalogs import read_catalog
from karpweb.kube.gateway import connect
from tests.harness.ec2.account import SUBNETS
from tests.harness.ec2.instance_types import INSTANCE_TYPES, REGION, ZONE_IDS, ZONE_WITHOUT_SUBNET
from tests.harness.fields import condition_of, has_condition, labels_of, name_of
from tests.harness.karpenter_service import karpenter_service
from tests.harness.manifests import NODEPOOL, one_of
from tests.harness.offerings import CAPACITY_TYPE, INSTANCE_TYPE, ZONE
from tests.harness.processes import HOST
from tests.harness.waiting import stays_true, wait_until

pytestmark = pytest.mark.aws

AMD64 = one_of("kubernetes.io/arch", "amd64")
FAMILY = "karpenter.k8s.aws/instance-family"


@pytest.fixture
def kube(aws_kube):
    return aws_kube


@pytest.fixture
def stack(stack, kube):
    inherited = {name: value for name, value in stack.env.items() if not name.startswith("AWS_")}
    stack.env = inherited | kube.aws.environment
    return stack


def oversized_pool(
    kube, name="default", *, size="m5.4xlarge", bought="on-demand", allowing=(), nodes=1, **pod
):
    """Each node has one pod of a Deployment that is named after the pool and stays in it."""
    narrowed = {each["key"]: each for each in (one_of(CAPACITY_TYPE, bought), AMD64, *allowing)}
    kube.add_pool(name, requirements=list(narrowed.values()))
    names = kube.add_nodes(nodes, size, pool=name, capacity_type=bought)
    spec = {"nodeSelector": {NODEPOOL: name}} | pod.pop("spec", {})
    kube.add_deployment(name, on=names, pdb={"maxUnavailable": 1}, spec=spec, **pod)
    kube.ec2.fleets.clear()


def drive(stack, pool="default", **policy):
    stack.apply_policy(pool, mode="drive", interval=None, singleReplica="evict", **policy)


def run_of(stack, pool="default", status="succeeded"):
    run = stack.wait_for_run(stack.trigger(pool))
    assert run["status"] == status, run["message"]
    return run


def launches_of(run):
    return [launch for step in run["steps"] for launch in step["plan"]["launch"]]


def offerings_of(launch):
    return {(each["instance_type"], each["zone"]) for each in launch["options"]}


def launched_node(kube, run):
    (name,) = (n["node"] for s in run["steps"] for n in s["nodes"] if n["action"] == "launch")
    return kube.nodes()[name]


def add_source(stack, kind, location):
    added = stack.post("price-sources/", {"kind": kind, "location": location})

    def refreshed():
        source = stack.get(f"price-sources/{added['id']}/")
        assert not source["error"]
        return source["refreshed_at"]

    wait_until(refreshed, interval=0.5)


def test_our_claims_launch_and_drift_only_when_karpenters_own_would(kube, stack):
    kube.add_pool(
        labels={"team": "shop"},
        requirements=[
            AMD64,
            one_of(CAPACITY_TYPE, "on-demand"),
            one_of("karpenter.k8s.aws/instance-category", "c", "m"),
            one_of("tier", "gold", "silver"),
            {"key": "karpenter.k8s.aws/instance-generation", "operator": "Gt", "values": ["4"]},
            {"key": FAMILY, "operator": "Exists", "minValues": 3},
        ],
        template_spec={"taints": [{"key": "shop", "effect": "NoSchedule"}], "expireAfter": "720h"},
    )
    # A claim of one type cannot meet the pool's minValues.
    pinned = [one_of(INSTANCE_TYPE, "m5.4xlarge"), one_of(CAPACITY_TYPE, "on-demand")]
    old = kube.add_node("old", labels={"tier": "gold"}, spec={"requirements": pinned})
    tolerant = {"tolerations": [{"key": "shop", "operator": "Exists"}]}
    kube.add_deployment("web", on=[old] * 2, pdb={"maxUnavailable": 1}, spec=tolerant)
    drive(stack.start())

    run = run_of(stack)

    node = launched_node(kube, run)
    claim = name_of(kube.claim_of(name_of(node)))
    assert len(kube.pods_on(name_of(node))) == 2
    assert labels_of(node)[INSTANCE_TYPE] == launches_of(run)[0]["instance_type"] == "c6a.large"
    assert run["realised_savings_per_hour"] == pytest.approx(0.768 - 0.0765)
    wait_until(lambda: list(kube.ec2.instances) == [name_of(node)], what="the old instance to end")
    assert kube.witness.pdb_breaches == [] and kube.writes(resource="nodepools") == []
    assert kube.leftovers() == []
    # Karpenter checks for drift at each change of a claim, as the run's clean-up has just made.
    stays_true(lambda: not has_condition(kube.claims()[claim], "Drifted"), 5)
    assert "getting drift" not in kube.controller.log()

    kube.add_node_class(tags={"changed": "yes"})
    drift = wait_until(lambda: condition_of(kube.claims()[claim], "Drifted"))
    assert drift["reason"] == "NodeClassDrift"


@pytest.mark.parametrize(
    ("node_class", "size", "requests", "expected"),
    [
        pytest.param({}, "m5.4xlarge", {"memory": "2560Mi"}, "c6a.large", id="al2023"),
        pytest.param(
            {"amiFamily": "Bottlerocket", "kubelet": {"maxPods": 110}},
            "m5.4xlarge",
            {"memory": "2560Mi"},
            "m6a.large",
            id="bottlerocket-max-pods",
        ),
        pytest.param(
            {"instanceStorePolicy": "RAID0"},
            "m5d.4xlarge",
            {"ephemeral-storage": "100G"},
            "m5d.xlarge",
            id="raid0",
        ),
    ],
)
def test_nodes_have_the_planned_labels_and_allocatable(
    kube, stack, node_class, size, requests, expected
):
    kube.add_node_class(**node_class)
    container = {"name": "main", "image": "example.invalid/app"}
    container["resources"] = {"requests": {"cpu": "500m"} | requests}
    oversized_pool(kube, size=size, spec={"containers": [container]})
    gateway = connect(str(kube.kubeconfig))
    planned = templates_of(gateway.snapshot(), read_catalog(kube.catalog_path))
    drive(stack.start())

    run = run_of(stack)

    (launch,), (fleet,) = launches_of(run), kube.ec2.fleets
    assert labels_of(launched_node(kube, run))[INSTANCE_TYPE] == launch["instance_type"] == expected
    # The provider leaves out of the fleet each type that it finds too small for the requests.
    assert fleet.offerings == offerings_of(launch)

    stack.stop()
    types = [name for name, each in INSTANCE_TYPES.items() if not each.is_arm]
    sample = [name for name in types if name.endswith((".large", "d.2xlarge"))]
    for name in sample:
        kube.add_claim(name.replace(".", "-"), name)
    for name in sample:
        kube.wait_for_node(name.replace(".", "-"))
    for node in gateway.list_nodes():
        template = planned[node.instance_type, node.zone]
        assert template.allocatable == node.allocatable, node.instance_type
        assert template.labels | {keys.HOSTNAME: node.name} == node.labels


def templates_of(snapshot, catalog):
    """What the planner expects of each on-demand offering, by instance type and zone."""
    index = OfferingIndex.of("default", snapshot, catalog, Policy(), time.time())
    return {(each.offering.instance_type, each.offering.zone): each for each in index.templates}


def test_a_zone_without_a_subnet_is_never_asked_for(kube, stack):
    oversized_pool(kube, bought="spot")
    drive(stack.start())
    add_source(stack, "aws", REGION)
    spot = stack.get("offerings/?capacity_type=spot&instance_type=m5.large")["results"]
    assert min(spot, key=lambda each: each["usd_per_hour"])["zone"] == ZONE_WITHOUT_SUBNET

    run = run_of(stack)

    (creation,) = (w for w in kube.writes(resource="nodeclaims") if w.verb == "create")
    (zones,) = (r["values"] for r in creation.body["spec"]["requirements"] if r["key"] == ZONE)
    assert set(zones) == set(SUBNETS)
    assert run["realised_savings_per_hour"] == pytest.approx(run["planned_savings_per_hour"])


def test_no_capacity_ends_the_run_with_that_cause_and_the_next_plan_differs(kube, stack):
    oversized_pool(kube, "on-demand")
    oversized_pool(kube, "mixed", allowing=[one_of(CAPACITY_TYPE, "spot", "on-demand")])
    kube.ec2.lacks_capacity = lambda *_: True
    stack.start()

    for pool in ("on-demand", "mixed"):
        drive(stack, pool)
        failed = run_of(stack, pool, "failed")
        assert failed["code"] == "launch-failed"
        assert "InsufficientInstanceCapacity" in failed["message"]
        assert kube.ec2.fleets[-1].offerings == offerings_of(launches_of(failed)[0])
    assert kube.evictions() == []
    on_demand, spot = kube.ec2.fleets
    assert (on_demand.capacity_type, spot.capacity_type) == ("on-demand", "spot")
    kube.ec2.lacks_capacity = lambda *offering: offering in spot.offerings

    # The on-demand claim listed every type that pays, and the spot claim only the steadier ones.
    assert "After a failed launch" in run_of(stack, "on-demand", "skipped")["message"]
    (launch,) = launches_of(run_of(stack, "mixed"))
    assert offerings_of(launch).isdisjoint(spot.offerings)
    assert [fleet.errors for fleet in kube.ec2.fleets[2:]] == [set()]


def test_a_spot_claim_reaches_create_fleet_with_the_strategys_list(kube, stack):
    priorities = {"spotPriorities": ["r5.large", "c6a.large", "m5.large"]}
    # By strategy, the families on its list. c6a is the cheapest, and is interrupted the most.
    strategies = {
        "price-capacity-optimized": ({}, {"c5", "c5d", "m5", "m5d", "m6a", "r5"}),
        "capacity-optimized": ({}, {"c5d", "m5", "m5d"}),
        "capacity-optimized-prioritized": (priorities, {"r5", "m5"}),
    }
    for name in strategies:
        oversized_pool(kube, name, bought="spot")
    stack.start()

    for name, (policy, families) in strategies.items():
        drive(stack, name, spotStrategy=name, **policy)
        kube.ec2.fleets.clear()

        run = run_of(stack, name)

        (launch,), (fleet,) = launches_of(run), kube.ec2.fleets
        assert (fleet.capacity_type, fleet.offerings) == ("spot", offerings_of(launch))
        assert {kind.partition(".")[0] for kind, _ in fleet.offerings} == families, name
        assert {zone for _, zone in fleet.offerings} == set(SUBNETS)
        assert labels_of(launched_node(kube, run))[CAPACITY_TYPE] == "spot"


def test_a_reservation_is_used_first_and_never_overbooked(kube, stack):
    reservation = kube.ec2.add_reservation("m5.xlarge", "us-east-1b", slots=2)
    kube.add_node_class(capacityReservationSelectorTerms=[{"id": reservation}])
    either = [one_of(CAPACITY_TYPE, "reserved", "on-demand")]
    for name, nodes in (("first", 1), ("second", 2)):
        term = {"topologyKey": keys.HOSTNAME, "labelSelector": {"matchLabels": {"app": name}}}
        apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        oversized_pool(kube, name, allowing=either, nodes=nodes, spec={"affinity": apart})
    stack.start()
    add_source(stack, "aws", REGION)

    # The second run comes before the source is next read, so karpweb must count for itself.
    bought = []
    for name in ("first", "second"):
        drive(stack, name)
        bought.append(sorted(each["capacity_type"] for each in launches_of(run_of(stack, name))))

    assert bought == [["reserved"], ["on-demand", "reserved"]]
    assert [fleet.errors for fleet in kube.ec2.fleets] == [set()] * 3
    assert kube.ec2.free_slots(reservation) == 0
    labels = [labels_of(node).get(keys.RESERVATION_ID) for node in kube.nodes().values()]
    assert labels.count(reservation) == 2
    assert not any(has_condition(claim, "Drifted") for claim in kube.claims().values())


def test_the_price_source_reads_the_providers_metrics(kube, stack):
    oversized_pool(kube)
    drive(stack.start())
    (catalog,) = stack.get("price-sources/")["results"]
    stack.delete(f"price-sources/{catalog['id']}/")
    # The provider publishes prices once a minute, and only for the pools that exist by then.
    wait_until(lambda: "offering_price_estimate{" in kube.metrics(), 150, interval=1)

    add_source(stack, "karpenter", f"http://{HOST}:{kube.metrics_port}/metrics")

    found = stack.get("offerings/?page_size=1000")["results"]
    assert len(found) == len(INSTANCE_TYPES) * len(ZONE_IDS) * 2
    for offering in found:
        sold, zone = INSTANCE_TYPES[offering["instance_type"]], offering["zone"]
        assert offering["usd_per_hour"] == sold.usd_per_hour(offering["capacity_type"], zone)
        assert offering["launchable"] == (zone in SUBNETS)
        assert (offering["vcpu"], offering["memory_mib"]) == (sold.vcpu, sold.memory_mib)
    options = "--kubeconfig", kube.kubeconfig, "--policy", stack.folder / "policy.yaml"
    with karpenter_service(kube, [kube.metrics()]):
        first_answer = stack.command("plan", *options, "-o", "json")
    saving = pytest.approx(0.768 - 0.0765)
    assert json.loads(first_answer.stdout)["savings_per_hour"] == saving
    assert run_of(stack)["realised_savings_per_hour"] == saving
