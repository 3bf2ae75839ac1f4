"""What karpweb relies on, checked alike on the simulation, the stand-in and Karpenter itself."""

from contextlib import suppress

import pytest
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterConflict
from karpweb.core.model.gateway import ClaimRequest, EvictionResult
from karpweb.core.model.objects import Requirement, Taint
from tests.contract.worlds import ServedWorld, SimulatedWorld

HOLD = {keys.DO_NOT_DISRUPT: "true", keys.HELD: "true"}
OUR_TAINT = Taint(keys.CONSOLIDATING_TAINT, "NoSchedule", "7")


@pytest.fixture(
    params=[
        "simulated",
        pytest.param("stand-in", marks=pytest.mark.live),
        pytest.param("real", marks=pytest.mark.karpenter),
    ]
)
def world(request, tmp_path):
    if request.param == "simulated":
        return SimulatedWorld(tmp_path)
    return ServedWorld(
        request.getfixturevalue("kube" if request.param == "stand-in" else "real_kube")
    )


def create(world, name="ours", *, types=("m5.large",), capacity_type="on-demand", annotations=None):
    pool = world.gateway.snapshot().nodepools["default"]
    request = ClaimRequest(
        name=name,
        pool=replace(pool, expire_after="Never"),
        labels={keys.NODEPOOL: pool.name, "team": "shop"},
        annotations=pool.annotations | (annotations or {}),
        requirements=(
            Requirement(keys.INSTANCE_TYPE, "In", types),
            Requirement(keys.ZONE, "In", ("us-east-1b",)),
            Requirement(keys.CAPACITY_TYPE, "In", (capacity_type,)),
        ),
        requests={"cpu": 1500, "memory": 2**30, "pods": 3},
    )
    world.gateway.create_claim(request)


def claim_named(world, name="ours"):
    return world.gateway.get_claim(name)


def has_condition(world, condition, name="ours"):
    claim = claim_named(world, name)
    return claim is not None and condition in claim.conditions


def launch(world, name="ours", **options):
    create(world, name, **options)
    world.wait_until(lambda: has_condition(world, "Initialized", name))
    return world.gateway.get_node(claim_named(world, name).node_name)


def persist(world, write):
    """Other controllers write to these objects too."""

    def attempt():
        with suppress(ClusterConflict):
            return write()
        return None

    return world.wait_until(attempt)


def update(world, name, *, add_taints=(), annotations=None):
    def write():
        node = world.gateway.get_node(name)
        taints = [*node.taints, *add_taints]
        return world.gateway.update_node(node, annotations=annotations, taints=taints)

    return persist(world, write)


def is_staying(world, name):
    node = world.gateway.get_node(name)
    return node is not None and not (node.deleted_at or node.has_taint(keys.DISRUPTED_TAINT))


def ready_pods(world, **where):
    return [pod for pod in world.gateway.list_pods(**where) if pod.ready and pod.needs_moving]


def test_a_claim_launches_its_cheapest_type_and_hands_its_marks_to_the_node(world):
    world.begin()

    node = launch(world, types=("m5.xlarge", "m5.large"), annotations={keys.RUN: "7"})
    create(world, types=("m5.4xlarge",))

    claim = claim_named(world)
    assert (claim.instance_type, claim.zone) == ("m5.large", "us-east-1b")
    assert (node.instance_type, node.capacity_type) == ("m5.large", "on-demand")
    assert (node.labels["team"], node.annotations[keys.RUN]) == ("shop", "7")
    assert node.ready and node.is_initialized and node.taints == ()
    assert node.provider_id == claim.provider_id and node.allocatable["cpu"] == 1900
    assert world.gateway.list_claims("default") == [claim_named(world)]


def test_annotations_pass_from_claim_to_node_only_at_registration(world):
    world.begin()
    name = launch(world, annotations=HOLD).name

    update(world, name, annotations=dict.fromkeys(HOLD))
    persist(world, lambda: world.gateway.annotate_claim(claim_named(world), {keys.KEEP: "true"}))

    marks = {*HOLD, keys.KEEP}
    world.stays_true(lambda: not marks & world.gateway.get_node(name).annotations.keys())
    assert not has_condition(world, "Drifted")


def test_a_launch_ignores_the_limits_of_the_pool(world):
    world.begin(nodes=1, cpu_limit=1)

    assert launch(world).is_initialized


@pytest.mark.parametrize(
    "mistake",
    [{"capacity_type": "spot"}, {"annotations": {keys.NODEPOOL_HASH: "stale"}}],
    ids=["outside-the-requirements", "stale-hash"],
)
def test_a_claim_that_does_not_match_its_pool_launches_and_drifts(world, mistake):
    world.begin()

    create(world, **mistake | {"annotations": HOLD | mistake.get("annotations", {})})

    world.wait_until(lambda: has_condition(world, "Drifted"))
    assert has_condition(world, "Launched")


def test_a_claim_for_which_there_is_no_capacity_disappears(world):
    world.begin()
    world.run_out_of_capacity()

    create(world)

    world.wait_until(lambda: claim_named(world) is None)
    assert world.gateway.list_nodes() == []
    world.wait_until(lambda: world.gateway.claim_warnings("ours"))
    assert world.gateway.claim_warnings("ours")[-1].startswith("insufficient capacity")
    assert world.gateway.claim_warnings("another") == []


def test_a_claim_that_does_not_launch_stalls_provisioning_until_it_is_deleted(world):
    (name,) = world.begin(nodes=1, web_on=[0])
    create(world, **world.unlaunchable())
    world.stays_true(lambda: not claim_named(world).provider_id)
    update(world, name, add_taints=[OUR_TAINT])
    world.gateway.evict(ready_pods(world)[0])

    world.stays_true(lambda: len(world.gateway.list_claims()) == 2)
    world.gateway.delete_claim(claim_named(world))
    world.allow_launches()

    world.wait_until(lambda: ready_pods(world) and claim_named(world) is None)
    assert ready_pods(world)[0].node_name != name


def test_an_empty_node_is_taken_unless_it_is_held(world):
    world.begin(consolidate_after="0s")
    name = launch(world, annotations=HOLD).name
    world.stays_true(lambda: is_staying(world, name))

    update(world, name, annotations=dict.fromkeys(HOLD))

    world.wait_until(lambda: world.gateway.list_nodes() == world.gateway.list_claims() == [])


def test_only_the_exact_word_true_holds_a_node(world):
    world.begin(consolidate_after="0s")

    name = launch(world, annotations={keys.DO_NOT_DISRUPT: "24h"}).name

    world.wait_until(lambda: not is_staying(world, name))


def test_our_taint_stays_but_one_in_karpenters_name_is_stripped(world):
    (name,) = world.begin(nodes=1)

    update(world, name, add_taints=[OUR_TAINT, Taint(keys.DISRUPTED_TAINT, "NoSchedule")])

    world.wait_until(lambda: world.gateway.get_node(name).taints == (OUR_TAINT,))


def test_a_write_to_an_older_version_is_refused(world):
    (name,) = world.begin(nodes=1)
    older = world.gateway.get_node(name)
    update(world, name, annotations=HOLD)

    with pytest.raises(ClusterConflict):
        world.gateway.update_node(older, taints=[OUR_TAINT])


def test_a_pdb_blocks_the_next_eviction_and_the_successor_avoids_our_taint(world):
    source, other = world.begin(nodes=2, web_on=[0, 0, 1], pdb=True)
    update(world, source, add_taints=[OUR_TAINT])
    world.keep_new_pods_unready()
    first, second = ready_pods(world, node_name=source)

    assert world.gateway.evict(first) is EvictionResult.EVICTED
    assert world.gateway.evict(second) is EvictionResult.BLOCKED

    world.wait_until(lambda: len(world.gateway.list_pods(node_name=other)) == 2)
    world.wait_until(lambda: len(world.gateway.list_pods(node_name=source)) == 1)
    assert world.gateway.evict(first) is EvictionResult.GONE


def test_deleting_a_claim_drains_and_removes_its_node_even_if_held(world):
    source, other = world.begin(nodes=2, web_on=[0, 0], pdb=True)
    update(world, source, annotations=HOLD)
    claim = next(each for each in world.gateway.list_claims() if each.node_name == source)
    world.gateway.delete_claim(replace(claim, uid="another"))
    assert claim_named(world, claim.name).deleted_at is None

    world.gateway.delete_claim(claim)

    world.wait_until(lambda: claim_named(world, claim.name) is None)
    world.wait_until(lambda: len(ready_pods(world, node_name=other)) == 2)
    assert world.gateway.get_node(source) is None
    world.gateway.delete_claim(claim)
