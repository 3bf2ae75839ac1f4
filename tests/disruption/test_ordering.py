from msgspec.structs import replace

from karpweb.core.disruption import taints
from karpweb.core.disruption.ordering import EvictionOrder
from karpweb.core.model.objects import Owner, Taint, Toleration
from karpweb.core.scheduling import ClusterFit
from tests import builders as build

SOURCE = build.node("source", "m5.4xlarge", taints=(taints.no_schedule("run"),))


def sized(name, cpu, node="source", **fields):
    return build.pod(name, node, app=name, spec=build.spec(cpu, **fields))


def ordering_of(*pods):
    """The scheduler prefers `roomy`, which is also the only node for a pod of 3 CPUs."""
    nodes = [SOURCE, build.node("roomy"), build.node("tight"), sized("resident", 2000, "tight")]
    snapshot = build.cluster(nodes, list(pods))
    return EvictionOrder(snapshot, ["source"], ClusterFit(snapshot))


def test_a_pod_that_would_be_stranded_is_moved_to_the_front():
    small, large = sized("small", 1500), sized("large", 3000)
    ordering = ordering_of(small, large)
    assert ordering.first_unschedulable([small, large]) is large
    assert ordering.find_order([small, large], ["source"]) == ([large, small], None)


def test_no_order_helps_when_there_is_no_room():
    pods = [sized("one", 3000), sized("two", 3000)]
    assert ordering_of(*pods).find_order(pods, ["source"]).unschedulable in pods


def test_a_small_pod_overtakes_a_waiting_one_only_if_it_leaves_it_room():
    large, harmful, harmless = sized("large", 3000), sized("harmful", 1500), sized("harmless", 200)
    ordering = ordering_of(large, harmful, harmless)
    assert ordering.next_batch([large, harmful], {harmful.key}) == []
    assert ordering.next_batch([large, harmless], {harmless.key}) == [harmless]


def test_no_pod_goes_beside_a_stateful_sets_whose_room_it_would_take():
    late = replace(sized("late", 3000), owner=Owner("StatefulSet", "db"))
    harmful, harmless = sized("harmful", 1500), sized("harmless", 200)
    ordering, keys = ordering_of(late, harmful, harmless), {late.key, harmful.key, harmless.key}
    assert ordering.next_batch([late, harmful], keys) == [late]
    assert ordering.next_batch([late, harmless], keys) == [late, harmless]


def test_a_stateful_sets_pod_goes_first_and_alone_if_one_other_choice_would_strand_it():
    """The scheduler would probably put `other` on `empty`, but `roomy` scores nearly as well."""
    late = replace(
        sized("late", 3000, node_selector=(("disk", "1"),)), owner=Owner("StatefulSet", "db")
    )
    other, resident = sized("other", 1500), sized("resident", 100, "roomy")
    nodes = [SOURCE, build.node("roomy", labels={"disk": "1"}), build.node("empty")]
    snapshot = build.cluster(nodes, [late, other, resident])
    ordering = EvictionOrder(snapshot, ["source"], ClusterFit(snapshot))
    assert ordering.first_unschedulable([other, late]) is None
    for order in ([late, other], [other, late]):
        assert ordering.next_batch(order, {late.key, other.key}) == [late]


def test_a_stateful_sets_pod_with_more_nodes_than_the_others_could_spoil_goes_with_them():
    late = replace(sized("late", 1000), owner=Owner("StatefulSet", "db"))
    other = sized("other", 3500)
    assert ordering_of(other, late).next_batch([other, late], {late.key, other.key}) == [
        other,
        late,
    ]


def test_a_pod_that_would_return_to_its_tainted_node_is_stranded():
    pod = sized("tolerant", 1000, tolerations=(Toleration(operator="Exists"),))
    assert ordering_of(pod).first_unschedulable([pod]) is pod


def test_pods_that_wait_for_the_scheduler_get_their_room_first():
    ours = sized("ours", 3000)
    assert ordering_of(ours, sized("pending", 3000, "")).first_unschedulable([ours]) is ours


def test_at_most_ten_later_nodes_are_tainted_and_only_for_a_time():
    later = [f"later-{number}" for number in range(15)]
    wanted = taints.wanted_taints("run", ["now"], ["now", *later], {"later-0": 0, "now": 0}, 3600)
    hard = [name for name, taint in wanted.items() if taint.effect == "NoSchedule"]
    assert set(hard) == {"now", *later[1:11]} and set(wanted) == {"now", *later}


def test_the_taints_of_others_are_kept_as_they_are():
    theirs = Taint("dedicated", "NoExecute", "gpu", "2026-01-01T00:00:00Z")
    node = build.node("a", taints=(theirs, taints.prefer_no_schedule("run")))
    assert taints.taints_with(node, taints.no_schedule("run")) == (
        theirs,
        taints.no_schedule("run"),
    )
    assert taints.taints_with(node, None) == (theirs,)
