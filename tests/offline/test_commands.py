import io
import json
import os
import subprocess
import sys

import pytest
from django.core.management import CommandError, call_command

from apps.clusters.services import register_cluster, store_catalog, store_snapshot
from benchmarks.planning.checker import check
from benchmarks.planning.dumps import dump
from benchmarks.planning.growth import fragmented
from benchmarks.planning.offers import read_offers, write_small_catalog
from karpweb.files.dumps import read_dump
from tests.builders import CATALOG
from tests.decode.manifests import as_list, small_cluster

NOW = "2026-12-01T00:00:00Z"
POLICY = "apiVersion: karpweb.io/v1\nkind: ConsolidationPolicy\nmetadata: {name: %s}\nspec: {%s}\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dump(small_cluster())
    write("prices.csv", "instance_type,vcpu,memory_mib,usd_per_hour\nm5.xlarge,4,16384,0.192\n")


def write(name, text):
    with open(name, "w") as file:
        file.write(text)
    return name


def write_dump(items):
    write("dump.json", json.dumps(as_list(items)))


def run(*arguments):
    out = io.StringIO()
    call_command(*arguments, stdout=out, stderr=out)
    return out.getvalue()


def plan(*arguments, now=NOW):
    return json.loads(run("plan", "dump.json", "-o", "json", "--now", now, *arguments))


def removed(result):
    return [name for step in result["steps"] for name in step["remove"]]


def karpweb(*arguments, stdin=b""):
    environment = os.environ | {
        "KARPWEB_DATA_DIR": "state",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", "karpweb", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, env=environment, timeout=250)


def test_a_plan_saves_and_explains_what_stays():
    result = plan("--catalog", "prices.csv")
    assert len(removed(result)) == result["evictions"] == 2
    assert result["cost_per_hour"]["before"] == pytest.approx(0.576)
    assert result["cost_per_hour"]["after"] == pytest.approx(0.192)
    assert [bool(node["blockers"]) for node in result["nodes"]] == [True]
    assert any("count as met" in note for note in result["notes"])


def test_advice_is_in_the_table_and_the_json_unless_it_is_skipped():
    write("policy.yaml", POLICY % ("default", "utilizationThreshold: 1"))
    options = ("--catalog", "prices.csv", "--policy", "policy.yaml")
    (advice,) = plan(*options)["advice"]
    assert (advice["set"], advice["savings_per_hour"]) == ({"utilizationThreshold": None}, 0.384)
    table = " ".join(run("plan", "dump.json", "--now", NOW, *options).split())
    assert "default utilizationThreshold: null +0.384 +2" in table
    assert "utilization 3 0.576 0.384" in table
    assert plan(*options, "--no-advice")["advice"] is None


def test_without_prices_it_still_deletes_and_the_cost_is_unknown():
    result = plan()
    assert len(removed(result)) == 2
    assert result["cost_per_hour"]["before"] is result["savings_per_hour"] is None
    assert "unknown" in run("plan", "dump.json", "--now", NOW)


def test_the_table():
    text = run("plan", "dump.json", "--now", NOW, "--catalog", "prices.csv")
    assert "Removes 2 nodes, launches 0 and moves 2 pods" in text
    assert "Saves $0.384 an hour (66.7%), or $276.48 in 30 days." in text
    assert "1 node stays" in text


def test_a_name_cannot_steer_the_terminal():
    write_dump(small_cluster(["a\x1b[2J", "b\x1b[2J"]))
    assert "\x1b" not in run("plan", "dump.json", "--now", NOW)


@pytest.mark.parametrize(
    "now", ["2026-11-28T00:01:00Z", "2026-11-28 01:01+01:00", "2026-11-28T00:01", "1795824060"]
)
def test_ages_use_now(now):
    result = plan(now=now)
    assert (result["planned_at"], result["steps"]) == ("2026-11-28T00:01:00Z", [])


@pytest.mark.parametrize(
    ("kind", "code"), [("Pod", "incomplete-dump"), ("NodePool", "nodepool-missing")]
)
def test_a_partial_dump_keeps_every_node_and_says_why(kind, code):
    write_dump([item for item in small_cluster() if item["kind"] != kind])
    result = plan("--catalog", "prices.csv")
    assert result["steps"] == []
    assert [node["blockers"][0]["code"] for node in result["nodes"]] == [code] * 3
    assert "lacks" in result["notes"][0]


def test_a_policy_for_no_pool_in_the_dump_gets_a_note():
    result = plan("--policy", write("policy.yaml", POLICY % ("defualt", "")))
    assert any("defualt matches no NodePool" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.json"], "absent.json: cannot be read"),
        (["prices.csv"], "prices.csv: is not a Kubernetes object"),
        (["dump.json", "--now", "tuesday"], "--now: 'tuesday' is not a time"),
        (["dump.json", "--policy", "typo.yaml"], "typo.yaml.*emptyAftr"),
        (["-", "--policy", "-"], "standard input"),
    ],
)
def test_bad_input_exits_2(arguments, cause):
    write("typo.yaml", POLICY % ("default", "emptyAftr: 5m"))
    with pytest.raises(CommandError, match=cause) as raised:
        run("plan", *arguments)
    assert raised.value.returncode == 2


def test_plan_reads_standard_input_and_needs_no_database():
    dump = json.dumps(as_list(small_cluster())).encode("utf-16")
    result = karpweb("plan", "-", "--now", NOW, "-o", "json", stdin=dump)
    assert (result.returncode, result.stderr) == (0, b"")
    assert len(removed(json.loads(result.stdout))) == 2
    assert not os.path.exists("state")


@pytest.mark.django_db
def test_a_stored_cluster_is_saved_and_planned_at_its_own_time():
    cluster = register_cluster("default", connection="in-cluster")
    with pytest.raises(CommandError, match="has not been read yet"):
        run("snapshot")
    snapshot = read_dump(["dump.json"]).snapshot.changed([], taken_at=1_796_083_200)
    store_snapshot(cluster, snapshot)
    store_catalog(cluster, CATALOG)
    assert "Saved 3 nodes, 3 pods and 4 prices" in run("snapshot", "saved.json.gz")
    result = json.loads(run("plan", "saved.json.gz", "-o", "json"))
    assert result["planned_at"] == NOW
    assert result["cost_per_hour"]["after"] < result["cost_per_hour"]["before"]
    printed = run("snapshot", "--cluster", "default")
    assert "web-a" in printed and "hunter2" not in printed
    with pytest.raises(CommandError, match="cannot be written"):
        run("snapshot", "no/such/folder.json")


@pytest.mark.live
def test_a_snapshot_of_a_real_cluster_equals_kubectls_dump(kube, program):
    kube.add_pool("default")
    kube.add_nodes(["a", "b", "c"], "m5.xlarge")
    kube.add_deployment("web", on=["a", "b", "c"], pdb={"maxUnavailable": 1})
    kinds = "nodes,pods,nodepools,nodeclaims,pdb,deploy,rs,sts,ds,hpa,pvc,pv,csinodes,ns"
    saved = karpweb(
        "snapshot", "saved.json", "--kubeconfig", kube.kubeconfig, "--catalog", kube.catalog_path
    )
    assert saved.returncode == 0, saved.stderr
    assert not os.path.exists("state")
    saved = read_dump(["saved.json"])
    ours, catalog = saved.snapshot, saved.catalog
    assert catalog.price_of(ours.nodes["a"]) and len(ours.pods) == 3
    for form in ("json", "yaml"):
        command = [
            program("kubectl"),
            "--kubeconfig",
            kube.kubeconfig_of("admin"),
            "--cache-dir",
            "cache",
        ]
        text = subprocess.check_output([*command, "get", "-A", "-o", form, kinds], text=True)
        dumped = read_dump([write("kubectl.out", text)]).snapshot
        assert {key: pod.spec for key, pod in dumped.pods.items()} == {
            key: pod.spec for key, pod in ours.pods.items()
        }
        assert dumped.nodepools == ours.nodepools and not dumped.unreadable


def test_a_real_dump_without_karpenter_is_explained(shared):
    result = json.loads(run("plan", shared / "data/manifests/clusters/kurl-2022", "-o", "json"))
    assert [node["blockers"][0]["code"] for node in result["nodes"]] == ["unmanaged"] * 3


def test_a_plan_for_100_nodes_saves_and_passes_an_independent_check(tmp_path):
    catalog = write_small_catalog(tmp_path / "catalog.csv")
    offers = read_offers(catalog)
    items = dump(fragmented(100, 1, offers))["items"]
    write_dump(items)

    costs = check(items, plan("--catalog", catalog), offers)

    assert costs["after"] < 0.8 * costs["before"]
