import msgspec
import pytest

from apps.clusters.summary import ListedPod, Summarizer
from karpweb.core.model import keys
from karpweb.core.model.objects import Owner, Workload
from karpweb.core.model.snapshot import Change
from karpweb.core.policy import budgets
from karpweb.core.pricing import reservations
from karpweb.core.pricing.catalog import PRICE_LABEL, Catalog
from tests import builders as make


def listed(summarizer, snapshot, node):
    return msgspec.msgpack.decode(summarizer.summarize(snapshot)[1][node], type=list[ListedPod])


@pytest.mark.parametrize(
    "edit",
    [{"node_name": "b"}, {"phase": "Succeeded"}, {"ready": False}, {"spec": make.spec(cpu=900)}],
)
def test_a_summary_follows_each_change_of_a_pod(edit):
    pod = make.pod("web", "a")
    before = make.cluster([make.node("a"), make.node("b")], pod)
    after = before.changed([Change(pod, make.replace(pod, **edit))])
    summarizer = Summarizer()
    first = summarizer.summarize(before)
    assert summarizer.summarize(after) == Summarizer().summarize(after) != first


def test_a_pod_joins_its_workload_when_its_owner_is_seen_later():
    pod = make.pod("web", "a", owner=Owner("ReplicaSet", "web-x"))
    before, summarizer = make.cluster(make.node("a"), pod), Summarizer()
    assert listed(summarizer, before, "a")[0].workload == "shop/ReplicaSet/web-x"
    owner = Workload(kind="ReplicaSet", name="web-x", namespace="shop", owner=Owner("Rollout", "w"))
    after = before.changed([Change(None, owner)])
    assert listed(summarizer, after, "a")[0].workload == "shop/Rollout/w"


@pytest.mark.parametrize(
    "labels",
    [
        {},
        {keys.CAPACITY_TYPE: keys.SPOT, PRICE_LABEL: "0.5"},
        {keys.CAPACITY_TYPE: "", "eks.amazonaws.com/capacityType": "ON_DEMAND"},
        {keys.CAPACITY_TYPE: keys.RESERVED, keys.RESERVATION_ID: "cr-1"},
    ],
)
def test_bare_machines_have_the_prices_slots_and_budgets_of_whole_ones(labels):
    slots = {"capacity_type": keys.RESERVED, "zone": make.ZONES[0], "available": 1}
    reserved = [make.offering(reservation_id=f"cr-{n}", usd_per_hour=n, **slots) for n in (1, 2)]
    catalog = Catalog(offerings=(*make.CATALOG.offerings, *reserved))

    def read(snapshot):
        price, pool = catalog.price_of(snapshot.nodes["a"]), snapshot.nodepools["default"]
        assert price is not None
        used = reservations.slots_in_use(catalog, snapshot)
        return price, used, budgets.allowed_disruptions(pool, snapshot, make.NOW)

    whole = make.cluster(make.node("a", labels=labels))
    assert read(Summarizer().summarize(whole)[0].machines) == read(whole)
