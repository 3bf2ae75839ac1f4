import pytest

from karpweb.core.model import keys
from karpweb.core.model.objects import Requirement, Taint
from karpweb.core.model.plan import Launch, Option
from karpweb.core.scheduling.claims import claim_request, exceeded_limit
from karpweb.kube.encode import claim_json
from tests import builders as build


def launch_of(*instance_types, **fields):
    place = {"zone": build.ZONES[0], "capacity_type": keys.ON_DEMAND, "usd_per_hour": 0.1}
    options = tuple(Option(instance_type=each, **place) for each in instance_types)
    first = {"name": "new-1", "nodepool": "default", "instance_type": instance_types[0]}
    return Launch(**first, **place, options=options, **fields)


def test_a_claim_carries_all_of_its_pools_template_and_is_held():
    hashes = {keys.NODEPOOL_HASH: "123", keys.NODEPOOL_HASH_VERSION: "v3"}
    pool = build.nodepool(
        annotations=hashes,
        template_labels={"team": "shop"},
        template_annotations={"note": "x"},
        taints=(Taint("dedicated", "NoSchedule"),),
        expire_after="48h",
    )
    claim = claim_request(pool, launch_of("m5.large"), "name", "run-1")
    assert claim.labels == {
        "team": "shop",
        keys.NODEPOOL: "default",
        "karpenter.k8s.aws/ec2nodeclass": "default",
    }
    ours = {keys.RUN: "run-1", keys.DO_NOT_DISRUPT: "true", keys.HELD: "true"}
    assert claim.annotations == {"note": "x"} | hashes | ours
    spec = claim_json(claim)["spec"]
    assert spec["taints"] == [{"key": "dedicated", "effect": "NoSchedule"}]
    assert spec["expireAfter"] == "48h"


def test_the_options_take_the_place_of_the_pools_wider_requirements():
    types = Requirement(keys.INSTANCE_TYPE, "In", ("m5.large", "c5.large", "r5.large"), 2)
    generation = Requirement("karpenter.k8s.aws/instance-generation", "Gt", ("4",))
    pool = build.nodepool(requirements=(types, generation))
    claim = claim_request(pool, launch_of("c5.large", "m5.large"), "name", "run")
    by_key = {each.key: each for each in claim.requirements}
    assert len(by_key) == len(claim.requirements) and by_key[generation.key] == generation
    assert by_key[types.key] == Requirement(types.key, "In", ("c5.large", "m5.large"), 2)
    assert keys.INSTANCE_TYPE not in claim.labels


@pytest.mark.parametrize(
    ("rule", "wanted", "value"),
    [
        (("In", ("b", "a")), (), "a"),
        (("In", ("b", "a")), (Requirement("tier", "In", ("b",)),), "b"),
        (("Exists",), (), "0"),
        (("Gt", ("7",)), (), "8"),
        (("NotIn", ("a",)), (), None),
        (("DoesNotExist",), (), None),
    ],
)
def test_a_custom_requirement_gets_a_label_so_that_the_claim_is_not_drifted(rule, wanted, value):
    pool = build.nodepool(requirements=(Requirement("tier", *rule),))
    claim = claim_request(pool, launch_of("m5.large", requirements=wanted), "name", "run")
    assert claim.labels.get("tier") == value


@pytest.mark.parametrize(
    ("limits", "exceeded"),
    [({"cpu": 12_000}, None), ({"cpu": 11_000}, "cpu"), ({"nodes": 1}, "nodes")],
)
def test_limits_count_running_nodes_and_the_largest_option(limits, exceeded):
    running = build.claim_for(build.node("a"))
    deleting = build.claim_for(build.node("b"), deleted_at=build.NOW)
    launches = [launch_of("m5.large", "m5.2xlarge")]
    pool = build.nodepool(limits=limits)
    assert exceeded_limit(pool, [running, deleting], launches, build.CATALOG) == exceeded
