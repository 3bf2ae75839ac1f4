import json
from io import StringIO

import pytest
import yaml
from django.core.management import CommandError, call_command

from karpweb.core.policy.documents import parse_document

TAG = "k8s.io/cluster-autoscaler/node-template/"
ATTRIBUTES = {
    "VCpuCount": {"Min": 4, "Max": 16},
    "MemoryMiB": {"Min": 8192},
    "CpuManufacturers": ["amd", "amazon-web-services"],
    "ExcludedInstanceTypes": ["m4.*", "c5.large"],
    "NetworkBandwidthGbps": {"Min": 10},
}


def group(name="Web_Fleet", overrides=({"InstanceType": "m5.large"},), split=None, **fields):
    mixed = {"LaunchTemplate": {"Overrides": overrides}, "InstancesDistribution": split or {}}
    return {"AutoScalingGroupName": name, "MixedInstancesPolicy": mixed, "MaxSize": 20} | fields


FULL = group(
    overrides=[{"InstanceType": "m6g.large"}, {"InstanceType": "c5.large"}],
    split={
        "OnDemandBaseCapacity": 2,
        "OnDemandPercentageAboveBaseCapacity": 25,
        "SpotAllocationStrategy": "capacity-optimized-prioritized",
        "SpotMaxPrice": "0.1",
    },
    AvailabilityZones=["us-east-1b", "us-east-1a"],
    MaxInstanceLifetime=86400,
    CapacityRebalance=True,
    Tags=[
        {"Key": TAG + "label/team", "Value": "007"},
        {"Key": TAG + "label/kubernetes.io/hostname", "Value": "x"},
        {"Key": TAG + "taint/dedicated", "Value": "web:NoSchedule"},
    ],
)
BY_ATTRIBUTES = group(overrides=[{"InstanceRequirements": ATTRIBUTES}], DesiredCapacityType="vcpu")


@pytest.fixture
def convert(tmp_path):
    def convert(groups, *options):
        (path := tmp_path / "asg.json").write_text(json.dumps({"AutoScalingGroups": groups}))
        call_command("import_asg", path, *options, stdout=(out := StringIO()), stderr=StringIO())
        return out.getvalue()

    return convert


def requirements_of(nodepool):
    stated = nodepool["spec"]["template"]["spec"]["requirements"]
    return {(each["key"].rpartition("/")[2], each["operator"]): each["values"] for each in stated}


def test_a_group_becomes_a_nodepool_a_policy_and_annotations(convert):
    text = convert([FULL])
    nodepool, policy = yaml.safe_load_all(text)
    assert requirements_of(nodepool) == {
        ("capacity-type", "In"): ["spot", "on-demand"],
        ("instance-type", "In"): ["m6g.large", "c5.large"],
        ("arch", "In"): ["amd64", "arm64"],
        ("zone", "In"): ["us-east-1a", "us-east-1b"],
    }
    template = nodepool["spec"]["template"]
    assert template["metadata"]["labels"] == {"team": "007"}
    assert template["spec"]["taints"] == [
        {"key": "dedicated", "effect": "NoSchedule", "value": "web"}
    ]
    assert (template["spec"]["expireAfter"], nodepool["spec"]["limits"]) == (
        "86400s",
        {"nodes": 20},
    )
    document = parse_document(policy)
    assert (document.nodepool, document.policy.mode) == ("web-fleet", "observe")
    assert document.policy.spot_priorities == ("m6g.large", "c5.large")
    assert all(gap in text for gap in ("SpotMaxPrice", "CapacityRebalance", "hostname"))
    patch = yaml.safe_load(convert([FULL], "--only", "annotations"))
    assert patch["spec"]["template"]["metadata"]["annotations"] == {
        "karpweb.io/spot-percentage": "75",
        "karpweb.io/on-demand-base": "2",
    }


def test_the_defaults_are_those_of_auto_scaling_and_names_stay_apart(convert):
    plain = {"AutoScalingGroupName": "plain"}
    result = json.loads(convert([group(), group("web.fleet"), plain], "-o", "json"))
    first, second = result["groups"]
    assert first["annotations"] == {"karpweb.io/spot-percentage": "0"}
    assert first["policy"]["spec"] == {"spotStrategy": "lowest-price"}
    assert (second["nodepool"]["metadata"]["name"], result["skipped"]) == ("web-fleet-2", ["plain"])


def test_attributes_become_requirements(convert):
    [result] = json.loads(convert([BY_ATTRIBUTES], "-o", "json"))["groups"]
    found = requirements_of(result["nodepool"])
    assert (found["instance-cpu", "Gt"], found["instance-cpu", "Lt"]) == (["3"], ["17"])
    assert found["instance-cpu-manufacturer", "In"] == ["amd", "aws"]
    assert (found["instance-family", "NotIn"], found["instance-category", "NotIn"]) == (
        ["m4"],
        ["t"],
    )
    assert result["nodepool"]["spec"]["limits"] == {"cpu": 20}
    gaps = [gap["field"] for gap in result["no_equivalent"]]
    assert "InstanceRequirements.NetworkBandwidthGbps" in gaps


def test_weights_set_no_node_limit_and_a_name_cannot_leave_its_comment(convert):
    weighted = group("a\nkind: Secret", [{"InstanceType": "m5.large", "WeightedCapacity": "2"}])
    text = convert([weighted], "--only", "nodepool")
    assert "WeightedCapacity" in text and "\nkind: Secret" not in text
    assert "limits" not in yaml.safe_load(text)["spec"]


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ([], "no group here"),
        ("all", "is not the output of"),
        ([group(split={"OnDemandPercentageAboveBaseCapacity": 120})], "OnDemandPercentage"),
        ([group(split={"SpotAllocationStrategy": "luck"})], "SpotAllocationStrategy"),
    ],
)
def test_a_wrong_file_exits_2_with_the_cause(convert, groups, cause):
    with pytest.raises(CommandError, match=rf"asg\.json: .*{cause}") as caught:
        convert(groups)
    assert caught.value.returncode == 2


def test_saved_replies(shared):
    path = shared / "data/manifests/aws/describe-auto-scaling-groups.docs-refresh.json"
    call_command("import_asg", path, "-o", "json", stdout=(out := StringIO()))
    annotations = json.loads(out.getvalue())["groups"][0]["annotations"]
    assert annotations == {"karpweb.io/spot-percentage": "50", "karpweb.io/on-demand-base": "1"}


@pytest.mark.live
def test_the_api_server_accepts_the_nodepools(convert, control_plane):
    nodepool = yaml.safe_load(convert([FULL], "--only", "nodepool"))
    path = "/apis/karpenter.sh/v1/nodepools?dryRun=All&fieldValidation=Strict"
    assert control_plane.api.request("POST", path, nodepool)["spec"]["limits"] == {"nodes": 20}


def test_null_and_empty_fields_read_as_absent(convert):
    as_go_writes_it = group(
        overrides=[{"InstanceType": "m5.large", "InstanceRequirements": None}],
        split={"OnDemandBaseCapacity": None, "SpotAllocationStrategy": ""},
        Tags=None,
        AvailabilityZones=None,
        DesiredCapacityType=None,
        MinSize="0",
    )
    assert convert([as_go_writes_it]) == convert([group()])


def test_a_key_may_be_repeated_only_with_the_same_value(tmp_path):
    def with_second_max_size(size):
        (path := tmp_path / "a.json").write_text(f'{json.dumps(group())[:-1]}, "MaxSize": {size}}}')
        call_command("import_asg", path, stdout=(out := StringIO()), stderr=StringIO())
        return next(yaml.safe_load_all(out.getvalue()))

    assert with_second_max_size(20)["spec"]["limits"] == {"nodes": 20}
    with pytest.raises(CommandError, match="'MaxSize' appears twice, with different values"):
        with_second_max_size(21)


@pytest.mark.parametrize(("flags", "version"), [((), "v1"), (("--api-version", "v2"), "v2")])
def test_the_policy_is_v1_unless_asked(convert, flags, version):
    printed = yaml.safe_load(convert([group()], "--only", "policy", *flags))
    assert printed["apiVersion"] == f"karpweb.io/{version}"


@pytest.mark.parametrize(
    ("targets", "capacity_types", "advice"),
    [
        (["on-demand-capacity-reservation", "on-demand"], ["reserved", "on-demand"], "select"),
        (["capacity-block", "interruptible-capacity-reservation"], ["reserved"], "select"),
        (["lunar", "on-demand"], ["on-demand"], "no capacity type for lunar"),
    ],
)
def test_distribution_segments_become_capacity_types(convert, targets, capacity_types, advice):
    split = {"DistributionSegments": [{"TargetCapacityTypes": targets}], "NextYears": 1}
    [result] = json.loads(convert([group(split=split)], "-o", "json"))["groups"]
    gaps = {each["field"]: each["advice"] for each in result["no_equivalent"]}
    assert requirements_of(result["nodepool"])["capacity-type", "In"] == capacity_types
    assert advice in gaps["DistributionSegments"] and "does not know" in gaps["NextYears"]
