"""Plans from dumps, for pools whose launches depend on what an instance type is."""

import json

import msgspec
import pytest

from karpweb.core import doctor
from karpweb.core.model.plan import Launch
from karpweb.core.pricing.catalog import Catalog, Offering
from karpweb.core.scheduling.claims import claim_request, exceeded_limit
from karpweb.files.dumps import read_dump
from karpweb.files.snapshots import encode_snapshot
from tests.decode.manifests import condition
from tests.offerings.dumps import (
    AUTO,
    AWS,
    PRICES,
    TYPE,
    ZONE,
    blocker,
    launches,
    need,
    node_class,
    offered,
    planned,
    pool,
    running,
)

AZURE = "karpenter.azure.com"
AZURE_PRICES = """instance_type,vcpu,memory_mib,usd_per_hour
Standard_B2s,2,4096,0.0416
Standard_D2s_v5,2,8192,0.096
Standard_D16s_v5,16,65536,0.768
"""
ANY_ARCH = need("kubernetes.io/arch", "In", "amd64", "arm64")
NEWER = "instance_type,vcpu,memory_mib,usd_per_hour\nm99i.large,2,8192,0.1\nm5.4xlarge,16,65536,1\n"


@pytest.fixture
def plan(tmp_path):
    return lambda *arguments: planned(tmp_path, *arguments)


@pytest.fixture
def snapshot(tmp_path):
    """That of the last plan."""
    return lambda: read_dump([tmp_path / "dump.json"]).snapshot


def first(plan):
    (launch,) = launches(plan)
    return launch["instance_type"]


def claim_for(plan, snapshot):
    launch = msgspec.convert(launches(plan)[0], Launch)
    return claim_request(snapshot.nodepools["default"], launch, "new", "run")


def test_auto_modes_labels_filter_types_and_are_left_to_the_provider(plan, snapshot):
    category = need(f"{AUTO}/instance-category", "In", "c", "m", "r")
    generation = need(f"{AUTO}/instance-generation", "Gt", "4")
    result = plan([pool(category, generation, group=AUTO), *running()])
    assert first(result) == "c6a.large"
    assert offered(result).isdisjoint({"t3a.micro", "c4.large", "g4dn.xlarge"})
    labels = claim_for(result, snapshot()).labels
    assert labels == {"karpenter.sh/nodepool": "default", f"{AUTO}/nodeclass": "default"}


def test_auto_mode_launches_only_its_own_families_and_sizes(plan):
    picky = {"nodeSelector": {f"{AUTO}/compute-type": "auto"}}
    result = plan([pool(ANY_ARCH, group=AUTO), node_class(AUTO), *running(spec=picky)])
    assert first(result) == "c6g.large"


def test_auto_modes_min_values_are_counted(plan):
    families = need(f"{AUTO}/instance-family", "Exists") | {"minValues": 12}
    assert blocker(plan([pool(families, group=AUTO), *running()]))["code"] == "min-values"


@pytest.mark.parametrize(("size", "expected"), [("80Gi", "r5d.2xlarge"), ("300Gi", "c6a.large")])
def test_auto_mode_has_the_larger_of_its_volume_and_the_local_disks(plan, size, expected):
    category = need(f"{AUTO}/instance-category", "In", "c", "r")
    disks = {"room": {"ephemeral-storage": "502Gi"}, "asks": {"ephemeral-storage": "100Gi"}}
    settings = node_class(AUTO, ephemeralStorage={"size": size})
    result = plan([pool(category, group=AUTO), settings, *running("r5d.4xlarge", **disks)])
    assert first(result) == expected


@pytest.mark.parametrize(
    ("group", "idle_nodes", "is_whole"), [(AUTO, 0, True), (AUTO, 1, False), (AWS, 0, False)]
)
def test_only_auto_mode_needs_no_pod_in_kube_system(plan, group, idle_nodes, is_whole):
    items = [pool(group=group), *running(), *running(name="idle", pods=0) * idle_nodes]
    items[1]["status"] = items[1]["status"] | {"images": [{"names": ["app"]}]}
    result = plan(items)
    assert bool(result["steps"]) == is_whole
    assert is_whole or blocker(result)["code"] == "incomplete-dump"
    assert any("-A" in note for note in result["notes"])


def azure(*more):
    family = need(f"{AZURE}/sku-family", "In", "D")
    big = running("Standard_D16s_v5", labels={f"{AZURE}/sku-family": "D"})
    return [pool(family, group=AZURE), *big, *more]


def test_an_unknown_provider_gets_no_unseen_type_and_the_plan_and_doctor_say_so(plan, snapshot):
    result = plan(azure(), AZURE_PRICES)
    assert result["steps"] == []
    assert "For 2 cheaper types, from Standard_B2s" in blocker(result)["message"]
    assert "Widen" not in blocker(result)["remedy"]
    (note,) = (note for note in result["notes"] if AZURE in note)
    findings = doctor.diagnose(snapshot(), Catalog(), {}, None)
    assert [it.message for it in findings if it.code == "launches-limited"] == [note]


@pytest.mark.parametrize(("kind", "family"), [("Standard_D2s_v5", "D"), ("Standard_B2s", "B")])
def test_an_unknown_provider_launches_a_running_type_that_is_allowed(plan, snapshot, kind, family):
    labels = {f"{AZURE}/sku-family": family, "karpenter.sh/nodepool": "other"}
    room = {"cpu": "1900m", "memory": "3Gi", "pods": "30"}
    full = running(kind, name="small", labels=labels, room=room, pods=1, asks={"cpu": "1900m"})
    other = pool(group=AZURE) | {"metadata": {"name": "other"}}
    full[2]["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    result = plan(azure(other, *full), AZURE_PRICES)
    assert offered(result) == ({kind} if family == "D" else set())
    if family == "D":
        assert f"{AZURE}/sku-family" not in claim_for(result, snapshot()).labels


def test_a_gpus_name_and_count_are_known_for_a_type_that_never_ran(plan):
    gpu = {"nvidia.com/gpu": "1"}
    a10g = need(f"{AWS}/instance-gpu-name", "In", "a10g")
    result = plan([pool(a10g), *running("g5.8xlarge", pods=1, room=gpu, asks=gpu)])
    assert offered(result) == {"g5.xlarge"}


@pytest.mark.parametrize(("pods", "expected"), [(2, "m5.large"), (10, "m5.xlarge")])
def test_branch_enis_are_known_for_a_type_that_never_ran(plan, pods, expected):
    eni = "vpc.amazonaws.com/pod-eni"
    node = running(pods=pods, room={eni: "54"}, asks={eni: "1"})
    assert first(plan([pool(need(f"{AWS}/instance-family", "In", "m5")), *node])) == expected


@pytest.mark.parametrize("classes", [[node_class(instanceStorePolicy="RAID0")], []])
@pytest.mark.parametrize(("each", "expected"), [("150Gi", set()), ("100Gi", {"r5d.2xlarge"})])
def test_instance_store_is_as_large_as_each_types_own_disks(plan, classes, each, expected):
    disks = {"room": {"ephemeral-storage": "500Gi"}, "asks": {"ephemeral-storage": each}}
    r5d = pool(need(f"{AWS}/instance-family", "In", "r5d"))
    assert offered(plan([r5d, *classes, *running("r5d.4xlarge", **disks)])) == expected


ZONAL = "instance_type,vcpu,memory_mib,usd_per_hour,zone\n" + "".join(
    f"m5.large,2,8192,{usd},us-east-1{zone}\nm5.4xlarge,16,65536,0.768,us-east-1{zone}\n"
    for zone, usd in (("a", 0.09), ("b", 0.08), ("f", 0.01))
)
SUBNETS = [{"zone": f"us-east-1{zone}", "zoneID": f"use1-az{zone}"} for zone in "ab"]


@pytest.mark.parametrize(
    ("subnets", "rules", "expected"),
    [
        (SUBNETS, [], "ab"),
        (SUBNETS, [need(ZONE, "In", "us-east-1b", "us-east-1f")], "b"),
        (SUBNETS, [need("topology.k8s.aws/zone-id", "In", "use1-azb")], "b"),
        ([], [], "a"),
        ([], [need(ZONE, "In", "us-east-1a", "us-east-1f")], "a"),
    ],
)
def test_launches_stay_in_zones_with_a_subnet(plan, subnets, rules, expected):
    result = plan([pool(*rules), node_class(status={"subnets": subnets}), *running()], ZONAL)
    assert offered(result, "zone") == {f"us-east-1{zone}" for zone in expected}


def test_a_pool_with_no_usable_zone_says_so(plan):
    items = [pool(need(ZONE, "In", "us-east-1f")), node_class(status={"subnets": SUBNETS})]
    assert "no zone that is known to have a subnet" in blocker(plan(items + running()))["message"]


def test_a_dump_without_its_node_class_says_what_to_add(plan):
    def notes(*classes):
        return " ".join(plan([pool(), *classes, *running()])["notes"])

    assert "Add ec2nodeclasses.karpenter.k8s.aws to the dump" in notes()
    assert "NodeClass" not in notes(node_class())


def test_a_snapshot_keeps_the_node_class_but_not_its_user_data(plan, snapshot, tmp_path):
    plan([pool(), node_class(userData="hunter2", kubelet={"maxPods": 12}), *running()])
    (saved := tmp_path / "saved.json").write_bytes(encode_snapshot(snapshot(), None))
    assert read_dump([saved]).snapshot.node_classes == snapshot().node_classes != {}
    assert "hunter2" not in saved.read_text()


X86_ONLY = {"amis": [{"requirements": [need("kubernetes.io/arch", "In", "amd64")]}]}


@pytest.mark.parametrize(
    ("settings", "excluded"),
    [
        (node_class(amiFamily="AL2"), set()),
        (node_class(amiSelectorTerms=[{"alias": "al2023@latest"}]), {"a1.large"}),
        (node_class(amiFamily="AL2", status=X86_ONLY), {"a1.large", "c6g.large"}),
        (node_class(amiFamily="AL2", connectionTracking={"udpTimeout": 30}), {"c4.large"}),
    ],
)
def test_a_node_class_rules_out_types_that_it_cannot_run(plan, settings, excluded):
    types = {"a1.large", "c4.large", "c6a.large", "c6g.large"}
    result = plan([pool(ANY_ARCH, need(TYPE, "In", *types)), settings, *running()])
    assert offered(result) == types - excluded


@pytest.mark.parametrize(
    "spec",
    [
        {"cpuOptions": {"nestedVirtualization": "enabled"}},
        {"networkInterfaces": [{"networkCardIndex": 1}]},
        {"kubelet": {"maxPods": "vcpus * 8"}},
        {"kubelet": {"kubeReserved": {"memory": "pods * 11"}}},
    ],
)
def test_a_setting_that_is_not_modelled_allows_only_types_that_run(plan, spec):
    result = plan([pool(), node_class(**spec), *running()])
    assert result["steps"] == [] and "it is unknown whether" in blocker(result)["message"]
    assert any(f"the {next(iter(spec))} of EC2NodeClass/default" in it for it in result["notes"])


@pytest.mark.parametrize(("selected", "is_used"), [("cr-1", True), ("cr-2", False)])
def test_a_dumps_node_class_must_select_the_reservation(plan, selected, is_used):
    status = {"conditions": [condition("Ready")], "capacityReservations": [{"id": selected}]}
    reserved = (
        "instance_type,vcpu,memory_mib,usd_per_hour,zone,capacity_type,reservation_id,available\n"
        "m5.large,2,8192,0.096,us-east-1a,reserved,cr-1,1\n"
    )
    result = plan([pool(), node_class(status=status), *running()], PRICES, reserved)
    assert offered(result, "capacity_type") == {"reserved" if is_used else "on-demand"}


def test_an_unknown_label_is_not_called_ruled_out_and_its_remedy_works(plan):
    items = [pool(need(f"{AWS}/instance-hypervisor", "In", "nitro")), *running()]
    kept = blocker(plan(items, NEWER))
    assert f"unknown what a node's label {AWS}/instance-hypervisor would be" in kept["message"]
    assert "describe-instance-types" in kept["remedy"] and "Widen" not in kept["remedy"]
    described = {
        "InstanceType": "m99i.large",
        "Hypervisor": "nitro",
        "ProcessorInfo": {"SupportedArchitectures": ["x86_64"]},
        "VCpuInfo": {"DefaultVCpus": 2},
        "MemoryInfo": {"SizeInMiB": 8192},
        "NetworkInfo": {"MaximumNetworkInterfaces": 3, "Ipv4AddressesPerInterface": 20},
    }
    assert first(plan(items, NEWER, json.dumps({"InstanceTypes": [described]}))) == "m99i.large"


def test_a_label_put_on_by_hand_is_unknown_and_its_remedy_works(plan):
    node = running(labels={"team": "red"}, spec={"nodeSelector": {"team": "red"}})
    kept = blocker(plan([pool(), *node]))
    assert "label team would be" in kept["message"] and "NodePool's template" in kept["remedy"]
    labelled = pool()
    labelled["spec"]["template"]["metadata"] = {"labels": {"team": "red"}}
    assert launches(plan([labelled, *node]))


def test_a_resource_that_no_source_describes_is_unknown(plan):
    fuse = {"example.com/fuse": "1"}
    kept = blocker(plan([pool(), *running(pods=1, room=fuse, asks=fuse)]))
    assert "unknown how much example.com/fuse a node has" in kept["message"]


def test_a_requirement_is_blamed_only_if_widening_it_gives_a_plan(plan):
    size, big = need(f"{AWS}/instance-size", "In", "4xlarge"), {"cpu": "3900m"}
    family = need(f"{AWS}/instance-family", "In", "m5")
    kept = blocker(plan([pool(size, family), *running()]))
    assert "unknown" not in kept["message"] and "instance-size" in kept["remedy"]
    assert launches(plan([pool(family), *running()]))
    # An m5.xlarge has these CPUs, but not with the policy's headroom.
    assert blocker(plan([pool(size, family), *running(pods=1, asks=big)]))["remedy"] == ""
    assert not launches(plan([pool(family), *running(pods=1, asks=big)]))


def test_an_unreadable_node_class_keeps_no_node_and_is_reported(plan, snapshot):
    plan([pool(), *running()])
    closed = msgspec.structs.replace(snapshot(), unreadable=frozenset({"EC2NodeClass"}))
    result = plan([json.loads(encode_snapshot(closed, None))])
    assert launches(result)
    assert any("may not read EC2NodeClass" in note for note in result["notes"])


def test_a_claim_has_no_requirement_that_early_karpenter_rejects(plan, snapshot):
    claim = claim_for(plan([pool(), *running()]), snapshot())
    assert claim.labels[f"{AWS}/ec2nodeclass"] == "default"
    assert not any(each.key.startswith(AWS) for each in claim.requirements)


def test_a_pools_limit_on_gpus_counts_those_of_a_launch(plan, snapshot):
    gpu = {"nvidia.com/gpu": "1"}
    result = plan([pool(), *running("g5.8xlarge", pods=1, room=gpu, asks=gpu)])
    launch = msgspec.convert(launches(result)[0], Launch)
    size = {"vcpu": 4, "memory_mib": 16384, "usd_per_hour": 1}
    catalog = Catalog(offerings=(Offering(instance_type=launch.instance_type, **size),))
    limited = msgspec.structs.replace(snapshot().nodepools["default"], limits={"nvidia.com/gpu": 1})
    assert exceeded_limit(limited, [], [launch], catalog) is None
    assert exceeded_limit(limited, [], [launch] * 2, catalog) == "nvidia.com/gpu"
