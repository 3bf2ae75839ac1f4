"""Which reservations each EC2NodeClass selects, read under the chart's read role."""

from contextlib import closing

import pytest
import yaml

from apps.capacity import prices, refreshing
from apps.clusters.services import load_catalog, register_cluster
from karpweb.kube.gateway import connect
from karpweb.kube.resources import path_of
from tests.harness.crds import ec2_node_class_definition
from tests.harness.mirror import tolerating_faults
from tests.harness.tools import REPOSITORY
from tests.harness.waiting import wait_until

PATH = path_of("EC2NodeClass")
READ = yaml.safe_load((REPOSITORY / "deploy/helm/karpweb/files/rbac/read.yaml").read_text())
CATALOG = (
    "instance_type,vcpu,memory_mib,zone,capacity_type,usd_per_hour,reservation_id,available\n"
    + "".join(f"m5.large,2,8192,us-east-1a,reserved,0.096,cr-{n},1\n" for n in (1, 2, 3))
)
UNKNOWN = dict.fromkeys(("cr-1", "cr-2", "cr-3"))


@pytest.fixture
def add_class(kube):
    definition = kube.api.create(ec2_node_class_definition())

    def is_served():
        with tolerating_faults():
            return kube.api.request("GET", PATH)

    def add(name, **status):
        kind = {"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass"}
        made = kube.api.request("POST", PATH, kind | {"metadata": {"name": name}})
        kube.api.request("PUT", f"{PATH}/{name}/status", made | {"status": status})

    wait_until(is_served)
    yield add
    kube.api.delete("customresourcedefinitions", definition["metadata"]["name"])
    wait_until(
        lambda: not kube.api.get("customresourcedefinitions", definition["metadata"]["name"])
    )


def test_a_reservation_serves_only_the_classes_that_select_it(db, kube, add_class, tmp_path):
    (path := tmp_path / "prices.csv").write_text(CATALOG)

    def selections(rules):
        kubeconfig = str(kube.kubeconfig_with(rules))
        cluster = register_cluster("default", connection="kubeconfig", kubeconfig=kubeconfig)
        prices.load_catalog_file(cluster, path)
        refreshing.refresh_selections(cluster)
        return {id_: each.node_classes for id_, each in load_catalog(cluster).reservations.items()}

    add_class("unresolved")
    assert selections(READ) == UNKNOWN

    ready = [{"type": "Ready", "status": "True"}]
    add_class("plain", conditions=ready)
    selected = [{"id": "cr-1"}, {"id": "cr-2", "state": "expiring"}]
    add_class("prepaid", conditions=ready, capacityReservations=selected)
    expected = {"cr-1": ("prepaid",), "cr-2": (), "cr-3": ()}
    wait_until(lambda: selections(READ) == expected, what="the selections")
    assert selections([]) == UNKNOWN


def test_snapshots_hold_the_class_and_do_without_it_if_it_is_closed_to_us(kube, add_class):
    add_class("plain", subnets=[{"id": "subnet-1", "zone": "us-east-1b", "zoneID": "use1-az2"}])
    kube.add_pool()

    def observed(rules):
        watch = connect(str(kube.kubeconfig_with(rules))).watch()
        with closing(watch):
            return watch.poll(0).snapshot

    (found,) = observed(READ).node_classes.values()
    assert found.zones == (("us-east-1b", "use1-az2"),)
    older = [rule for rule in READ if "ec2nodeclasses" not in rule["resources"]]
    wait_until(lambda: observed(older).unreadable == {"EC2NodeClass"}, what="the refusal")
    assert observed(older).nodepools
