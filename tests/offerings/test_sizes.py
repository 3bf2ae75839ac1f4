"""The size and labels of a type that has never run, against figures that are not karpweb's."""

import csv
import gzip
import json
import math
import os
import random
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from karpweb.core.model.objects import CsiNode
from karpweb.core.pricing.catalog import Catalog, Offering
from karpweb.core.pricing.ec2 import read_reply
from karpweb.core.pricing.facts import arch_of, known
from karpweb.core.scheduling.offerings.facts import facts_of
from karpweb.core.scheduling.offerings.templates import template_for
from karpweb.kube.decode import decode_object
from karpweb.kube.decode.values import parse_resources
from tests.builders import MIB, claim_for, cluster, node, nodepool
from tests.offerings.dumps import node_class

LABEL, DISK, GIB = "karpenter.k8s.aws/instance-", "ephemeral-storage", 2**30
# vCPUs, MiB, ENIs, addresses of each, and GB of local disk, from AWS's documentation.
TYPES = {
    "t3.medium": (2, 4096, 3, 6, 0),
    "c6a.large": (2, 4096, 3, 10, 0),
    "c5d.large": (2, 4096, 3, 10, 50),
    "m5.xlarge": (4, 16384, 4, 15, 0),
    "m5d.2xlarge": (8, 32768, 4, 15, 300),
    "m5.4xlarge": (16, 65536, 8, 30, 0),
    "r5d.4xlarge": (16, 131072, 8, 30, 600),
    "m5.16xlarge": (64, 262144, 15, 50, 0),
}


def bare(name, vcpu, memory_mib):
    """As Karpenter's metrics give it."""
    size = {"vcpu": vcpu, "memory_mib": memory_mib, "arch": arch_of(name)}
    return Offering(instance_type=name, usd_per_hour=1, **size)


CATALOG = Catalog(offerings=tuple(bare(name, *size[:2]) for name, size in TYPES.items()))


def predicted(offerings, *objects, spec=None):
    """Each offering's new node. `spec` is the EC2NodeClass's, or None to have none."""
    classes = [] if spec is None else [decode_object("EC2NodeClass", node_class(**spec))]
    snapshot = cluster(nodepool(), *objects, classes, has_class=False)
    pool, seen = facts_of(snapshot.nodepools["default"], snapshot, CATALOG)
    return {
        it.instance_type: template_for(pool, it, pool.zones[0], (), seen.get(it.instance_type))
        for it in offerings
    }


@pytest.mark.parametrize(
    ("size", "room", "labels"),
    [
        (("c8g.xlarge", 4, 8192), {"memory": 6525 * MIB, "cpu": 3920}, {"cpu-manufacturer": "aws"}),
        (("m8g.4xlarge", 16, 65536), {"pods": 234, DISK: 17 * GIB}, {"local-nvme": None}),
        (("m5.large", 2, 8192), {"vpc.amazonaws.com/pod-eni": 9}, {"network-bandwidth": "750"}),
        (("g5.48xlarge", 192, 786432), {"nvidia.com/gpu": 8, "pods": 345}, {"gpu-name": "a10g"}),
        (("g4ad.xlarge", 4, 16384), {"amd.com/gpu": 1, "pods": 8}, {"gpu-manufacturer": "amd"}),
        (("inf2.xlarge", 4, 16384), {"aws.amazon.com/neuron": 1}, {"gpu-count": None}),
        (("m7i-flex.large", 2, 8192), {"pods": 29}, {"capability-flex": "true"}),
        (("m5d.metal", 96, 393216), {"pods": 737}, {"hypervisor": "", "local-nvme": "3600"}),
    ],
)
def test_a_sample_of_types_is_as_aws_documents_it(size, room, labels):
    (template,) = predicted([bare(*size)], spec={}).values()
    assert template.allocatable.items() >= room.items()
    assert {key: template.labels.get(LABEL + key) for key in labels} == labels
    assert all(template.knows(LABEL + key) for key in labels)


def test_every_type_matches_the_providers_reference():
    if not (path := os.environ.get("KARPWEB_TEST_EC2_REFERENCE")):
        pytest.skip("set KARPWEB_TEST_EC2_REFERENCE to the AWS provider's instance-types.md")
    reference = {}
    for line in Path(path).read_text().splitlines():
        if line.startswith("### "):
            facts = reference[line.strip("# `")] = {}
        elif line.startswith(" |") and line[2].islower():
            facts.update([line.split("|")[1:3]])
    sizes = {name: (it[f"{LABEL}cpu"], it[f"{LABEL}memory"]) for name, it in reference.items()}
    templates = predicted([bare(name, *map(int, size)) for name, size in sizes.items()], spec={})
    all_keys = {key for facts in reference.values() for key in facts if re.search("io/|k8s", key)}
    for name, facts in reference.items():
        template = templates[name]
        room = parse_resources({key: facts[key] for key in facts.keys() - all_keys})
        assert template.allocatable == room, name
        for key in all_keys:
            assert template.knows(key) and template.labels.get(key) == facts.get(key), (name, key)
    print(f"{len(reference)} types and {len(all_keys)} labels are exact")
    assert len(reference) > 1000


def test_no_type_is_overestimated_even_if_it_is_newer_than_the_table(shared):
    with (shared / "data/ec2/instance_types.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["max_pods"] and "mac" not in row["name"]]
    assert len(rows) > 1000
    templates = predicted(bare(it["name"], int(it["vcpu"]), int(it["memory_mib"])) for it in rows)
    for row in rows:
        labels, room = templates[row["name"]].labels, templates[row["name"]].allocatable
        for name in ("family", "category", "generation", "size", "cpu_manufacturer", "hypervisor"):
            assert labels.get(LABEL + name.replace("_", "-"), row[name]) == row[name], row["name"]
        assert labels["kubernetes.io/arch"] == row["arch"]
        assert room["cpu"] <= int(row["alloc_cpu_milli"]), row["name"]
        assert room["memory"] <= int(row["alloc_memory_mib"]) * MIB, row["name"]
        assert room["pods"] <= int(row["max_pods"]), row["name"]


def test_awss_reply_says_of_a_new_type_what_the_table_says_of_its_twin(shared):
    path = shared / "data/manifests/aws/describe-instance-types.recorded.json.gz"
    shapes = read_reply(json.loads(gzip.decompress(path.read_bytes()))).shapes
    listed = predicted(bare(name, it.vcpu, it.memory_mib) for name, it in shapes.items())
    twins = [
        Offering(instance_type=f"{n}x", usd_per_hour=1, **known(it)) for n, it in shapes.items()
    ]
    compared = ("hypervisor", "local-nvme", "gpu-name", "gpu-count", "cpu-manufacturer")
    differing = [
        name
        for name, twin in predicted(twins).items()
        if (old := listed[name[:-1]]).spec.hardware
        if any(twin.labels.get(LABEL + key) != old.labels.get(LABEL + key) for key in compared)
        or any(twin.allocatable[key] != old.allocatable[key] for key in ("cpu", "memory", "pods"))
    ]
    assert len(shapes) > 100 and differing == []


def test_awss_reply_overrules_the_table_but_for_the_branch_enis():
    described = {
        "InstanceType": "m5.large",
        "ProcessorInfo": {"SupportedArchitectures": ["x86_64"], "SustainedClockSpeedInGhz": 9.9},
        "VCpuInfo": {"DefaultVCpus": 2},
        "MemoryInfo": {"SizeInMiB": 8192},
        "NetworkInfo": {"MaximumNetworkInterfaces": 2, "Ipv4AddressesPerInterface": 10},
    }
    shape = read_reply({"InstanceTypes": [described]}).shapes["m5.large"]
    (it,) = predicted([Offering(instance_type="m5.large", usd_per_hour=1, **known(shape))]).values()
    assert (it.allocatable["pods"], it.allocatable["vpc.amazonaws.com/pod-eni"]) == (20, 9)
    assert it.labels[f"{LABEL}cpu-sustained-clock-speed-mhz"] == "9900"


def real_size(name, spec, reserved_enis=0, overhead=0.075):
    """Capacity and allocatable by the provider's documented rules, for `random_spec`."""
    vcpu, mib, enis, addresses, disk_gb = TYPES[name]
    kubelet, is_bottlerocket = spec["kubelet"], spec["amiFamily"] == "Bottlerocket"
    pods = kubelet.get("maxPods", (enis - reserved_enis) * (addresses - 1) + 2)
    if not is_bottlerocket:
        pods = min(pods, kubelet.get("podsPerCore", 1000) * vcpu)
    counted = pods if is_bottlerocket else enis * (addresses - 1) + 2
    kube = {"cpu": {2: 70, 4: 80, 8: 90, 16: 110, 64: 230}[vcpu], DISK: GIB}
    kube |= {"memory": (255 + 11 * counted) * MIB} | parse_resources(
        kubelet.get("kubeReserved", {})
    )
    system = parse_resources(kubelet.get("systemReserved", {}))
    disk = disk_gb * 10**9 if disk_gb and "instanceStorePolicy" in spec else 100 * GIB
    whole = {"cpu": vcpu * 1000, "memory": (mib - math.ceil(mib * overhead)) * MIB, DISK: disk}
    evicted = {"memory": 100 * MIB, DISK: disk // 10, "cpu": 0}
    room = {key: n - kube[key] - system.get(key, 0) - evicted[key] for key, n in whole.items()}
    return whole | {"pods": pods}, room | {"pods": pods}


def random_spec(rng):
    choices = [
        [{}, {"maxPods": 110}, {"maxPods": 40}, {"podsPerCore": 4}],
        [
            {},
            {"kubeReserved": {"cpu": "400m", "memory": "1500Mi"}},
            {"systemReserved": {"memory": "300Mi"}},
        ],
    ]
    disk = {"rootVolume": True, "ebs": {"volumeSize": "100Gi"}}
    return rng.choice([{}, {"instanceStorePolicy": "RAID0"}]) | {
        "amiFamily": rng.choice(["AL2023", "Bottlerocket"]),
        "kubelet": rng.choice(choices[0]) | rng.choice(choices[1]),
        "blockDeviceMappings": [disk],
    }


def seen(name, size):
    labels = {"node.kubernetes.io/instance-type": name}
    return node(name, labels=labels, capacity=size[0], allocatable=size[1])


@pytest.mark.parametrize("seed", range(150))
def test_a_node_class_and_one_node_give_the_size_of_every_type(seed):
    rng = random.Random(seed)
    spec, hidden = random_spec(rng), (rng.choice([0, 1]), rng.choice([0.075, 0.1]))
    if "podsPerCore" in spec["kubelet"]:
        hidden = 0, hidden[1]
    name = rng.choice(sorted(TYPES))
    templates = predicted(CATALOG.offerings, seen(name, real_size(name, spec, *hidden)), spec=spec)
    for other, template in templates.items():
        for resource, real in real_size(other, spec, *hidden)[1].items():
            assert 0.99 * real <= template.allocatable[resource] <= real, (other, resource)


@pytest.mark.parametrize("seed", range(150))
def test_without_a_node_class_large_nodes_do_not_inflate_the_smaller_types(seed):
    rng = random.Random(seed)
    spec = random_spec(rng)
    hidden = rng.choice([0, "podsPerCore" not in spec["kubelet"]]), rng.choice([0.075, 0.1])
    names = rng.sample(sorted(TYPES, key=TYPES.get)[3:], rng.choice([1, 2]))
    nodes = [seen(name, real_size(name, spec, *hidden)) for name in names]
    for other, template in predicted(CATALOG.offerings, nodes).items():
        if TYPES[other] < min(map(TYPES.get, names)):
            for resource, real in real_size(other, spec, *hidden)[1].items():
                assert template.allocatable[resource] <= real, (other, resource, names, spec)


@pytest.mark.parametrize(
    ("family", "kubelet", "reserved_enis", "name", "expected"),
    [
        ("AL2023", {}, 0, "m5.4xlarge", (29, 3114)),
        ("AL2023", {}, 1, "m5.4xlarge", (20, 3114)),
        ("AL2023", {"maxPods": 110}, 0, "m5.xlarge", (110, 3114)),
        ("Bottlerocket", {"maxPods": 110}, 0, "m5.4xlarge", (110, 2223)),
    ],
)
def test_common_settings_are_inferred_exactly(family, kubelet, reserved_enis, name, expected):
    size = real_size(name, {"amiFamily": family, "kubelet": kubelet}, reserved_enis)
    room = predicted(CATALOG.offerings, seen(name, size))["c6a.large"].allocatable
    assert (room["pods"], room["memory"] // MIB) == expected


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"kubelet": {"evictionHard": {"memory.available": "500Mi"}}}, {"memory": 2714 * MIB}),
        ({"kubelet": {"evictionHard": {"memory.available": "25%"}}}, {"memory": 2267 * MIB}),
        ({"kubelet": {"evictionHard": {"nodefs.available": "100%"}}}, {DISK: 19 * GIB}),
        ({"amiFamily": "Windows2022"}, {DISK: 44 * GIB}),
        ({"amiFamily": "AL2023"}, {DISK: 8 * GIB}),
        ({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]}, {DISK: 89 * GIB}),
        ({"amiFamily": "Custom"}, {DISK: 26 * GIB}),
    ],
)
def test_thresholds_and_block_devices_follow_the_ami_family(spec, expected):
    disks = {"/dev/xvda": "10Gi", "/dev/xvdb": "100Gi", "/dev/xvdc": "30Gi"}
    mappings = [{"deviceName": name, "ebs": {"volumeSize": size}} for name, size in disks.items()]
    spec = spec if "kubelet" in spec else spec | {"blockDeviceMappings": mappings}
    room = predicted(CATALOG.offerings, spec=spec)["c6a.large"].allocatable
    assert room.items() >= expected.items()


DEFAULTS = {"amiFamily": "AL2023", "kubelet": {}}


def test_a_drifted_node_does_not_vouch_for_the_size_of_its_successor():
    old = seen("m5.xlarge", real_size("m5.xlarge", DEFAULTS))
    drifted = replace(claim_for(old), conditions=frozenset({"Drifted"}))
    templates = predicted(CATALOG.offerings, old, drifted, spec={"kubelet": {"maxPods": 20}})
    assert templates["m5.xlarge"].allocatable["pods"] == 20


def test_karpenters_own_lower_figure_on_a_claim_counts():
    raised = real_size("m5.xlarge", DEFAULTS | {"kubelet": {"maxPods": 110}})
    whole, room = real_size("m5.xlarge", DEFAULTS, overhead=0.2)
    old = seen("m5.xlarge", raised)
    templates = predicted(CATALOG.offerings, old, claim_for(old, capacity=whole, allocatable=room))
    assert templates["m5.xlarge"].allocatable["pods"] == 58
    assert templates["c6a.large"].allocatable["pods"] == 29
    assert templates["c6a.large"].allocatable["memory"] <= (4096 * 0.8 - 674) * MIB


@pytest.mark.parametrize(("limit", "expected"), [(25, 7), (24, 6), (5, 5)])
def test_a_type_attaches_no_more_volumes_than_its_own_limit(limit, expected):
    driver = "ebs.csi.aws.com"
    objects = (
        seen("m5.xlarge", real_size("m5.xlarge", DEFAULTS)),
        CsiNode(name="m5.xlarge", attach_limits={driver: limit}),
    )
    (template,) = predicted([bare("g5.48xlarge", 192, 786432)], *objects).values()
    assert template.attach_limits == ((driver, expected),)
