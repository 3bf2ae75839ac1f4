import gzip
import json

import pytest
import yaml

from karpweb.core.model.errors import InputError
from karpweb.core.model.snapshot import Snapshot
from karpweb.files.dumps import read_dump
from karpweb.files.snapshots import encode_snapshot
from karpweb.kube.decode import decode_object
from tests.builders import CATALOG, cluster, deployment, node, nodepool
from tests.decode.manifests import as_list, manifest, owner, small_cluster

ITEMS = small_cluster()
EXPECTED = Snapshot.of(decode_object(item["kind"], item) for item in ITEMS)


def typed_lists(items):
    for kind in dict.fromkeys(item["kind"] for item in items):
        found = [item for item in items if item["kind"] == kind]
        bare = [
            {k: v for k, v in item.items() if k not in ("kind", "apiVersion")} for item in found
        ]
        yield {"kind": f"{kind}List", "apiVersion": found[0]["apiVersion"], "items": bare}


def read(tmp_path, content):
    (tmp_path / "dump").write_text(content if isinstance(content, str) else json.dumps(content))
    return read_dump([tmp_path / "dump"])


FORMS = {
    "list": json.dumps(as_list(ITEMS)),
    "array": json.dumps(ITEMS),
    "lines": "\n".join(map(json.dumps, ITEMS)),
    "typed lists": "\n".join(json.dumps(each, indent=2) for each in typed_lists(ITEMS)),
    "nested lists": json.dumps(as_list(list(typed_lists(ITEMS)))),
    "twice": json.dumps(as_list(ITEMS * 2)),
    "yaml list": yaml.dump(as_list(ITEMS)),
    "yaml documents": yaml.dump_all(ITEMS),
    "yaml without quotes": yaml.dump(as_list(ITEMS)).replace("'", ""),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cluster(tmp_path, form):
    dump = read(tmp_path, FORMS[form])
    assert (dump.snapshot, dump.notes, dump.missing_pods) == (EXPECTED, [], "")


def test_a_folder_is_read_to_its_depths(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "nodes.YAML").write_text(yaml.dump_all(ITEMS[:4]))
    (tmp_path / "shop/rest.json.gz").write_bytes(gzip.compress(json.dumps(ITEMS[4:]).encode()))
    (tmp_path / "plan.json").write_text('{"steps": []}')
    (tmp_path / "._nodes.yaml").write_bytes(b"\x00\x05\x16\x07")
    (tmp_path / "README.md").write_text("# notes")
    dump = read_dump([tmp_path])
    assert dump.snapshot == EXPECTED
    assert "plan.json" in dump.notes[0]


def test_another_projects_kind_of_the_same_name_is_left_out(tmp_path):
    longhorn = manifest("Node", "a") | {"apiVersion": "longhorn.io/v1beta2"}
    assert read(tmp_path, [*ITEMS, longhorn, manifest("Secret")]).snapshot == EXPECTED


def test_the_later_version_of_an_object_counts_in_any_order(tmp_path):
    new, old = (manifest("Node", "z", resourceVersion=version) for version in ("10", "9"))
    for pair in ([new, old], [old, new]):
        dump = read(tmp_path, ITEMS + pair)
        assert dump.snapshot.nodes["z"].resource_version == "10"
        assert "given twice" in dump.notes[0]


@pytest.mark.parametrize("form", ["list", "yaml list"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_every_encoding_gives_the_same_cluster(tmp_path, form, encoding):
    (tmp_path / "dump").write_text(FORMS[form], encoding=encoding, newline="\r\n")
    assert read_dump([tmp_path / "dump"]).snapshot == EXPECTED


LOGS = "\n==== START logs for container a of pod b/a ====\n==== END logs for container a ====\n"
REFUSED = {
    "cluster-info as json": (FORMS["typed lists"] + LOGS, "cluster-info dump.*kubectl get -A"),
    "cluster-info as yaml": (FORMS["yaml list"] + LOGS, "cluster-info dump.*kubectl get -A"),
    "a warning first": ("Warning: v1 is old\n" + FORMS["typed lists"], "line 1 is a message"),
    "an error last": (FORMS["list"] + "\nError from server (Forbidden): no", "line 2 is a message"),
    "a lone surrogate": ('{"kind": "\\ud800"}', "not a dump"),
    "empty": ("", "is empty"),
    "cut json": (FORMS["list"][:900], "cut short"),
    "cut yaml": ("".join(FORMS["yaml list"].splitlines(keepends=True)[:-9]), "cut short"),
    "a table": ("NAME   STATUS\nnode-a   Ready\n", "not a Kubernetes object"),
    "other json": ('{"steps": []}', "not a Kubernetes object"),
    "no nodes": (json.dumps(manifest("Service")), "holds no Node, only Service"),
    "an error": ('{"kind": "Status", "message": "Unauthorized"}', "Unauthorized"),
    "a bad item": (json.dumps(as_list([*ITEMS, 3])), "an item is not"),
    "a misspelt kind": (json.dumps([*ITEMS, manifest("pod")]), "'pod' should be spelt Pod"),
    "no name": ('{"kind": "Node"}', "metadata.name"),
    "a later format": ('{"kind": "ClusterSnapshot", "apiVersion": "karpweb.io/v2"}', "v2"),
    "a bad snapshot": ('{"kind": "ClusterSnapshot", "apiVersion": "karpweb.io/v1"}', "not a valid"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_cut_or_wrong_file_is_refused(tmp_path, case):
    with pytest.raises(InputError, match=f"^{tmp_path}/dump: .*{REFUSED[case][1]}"):
        read(tmp_path, REFUSED[case][0])


def without(*kinds):
    return [item for item in small_cluster() if item["kind"] not in kinds]


def with_images(items):
    next(i for i in items if i["kind"] == "Node")["status"]["images"] = [{"names": ["pause"]}]
    return items


def first_page():
    lists = list(typed_lists(ITEMS))
    next(each for each in lists if each["kind"] == "PodList")["metadata"] = {"continue": "more"}
    return lists


OTHER_TEAM = manifest("StatefulSet", "db", {}, {"readyReplicas": 2}, namespace="data")
PARTIAL = {
    "no pods, but workloads": (without("Pod"), "none at all"),
    "no pods, but real nodes": (with_images(without("Pod", "ReplicaSet")), "none at all"),
    "one namespace": (with_images(without()), "without -A"),
    "a workload's pods": ([*ITEMS, OTHER_TEAM], "data/StatefulSet/db"),
    "one page": (first_page(), "page break"),
}


@pytest.mark.parametrize("case", PARTIAL)
def test_a_dump_that_visibly_lacks_pods_marks_them_unreadable(tmp_path, case):
    dump = read(tmp_path, PARTIAL[case][0])
    assert PARTIAL[case][1] in dump.missing_pods
    assert dump.snapshot.unreadable == {"Pod"}


def test_nodes_that_may_really_be_empty_get_a_note(tmp_path):
    dump = read(tmp_path, without("Pod", "ReplicaSet"))
    assert not dump.missing_pods and "no pods at all" in dump.notes[0]


def test_a_snapshot_reads_back_with_its_time_and_prices(tmp_path):
    snapshot = cluster(node("a"), deployment("web", ["a", "a"]))
    (tmp_path / "saved").write_bytes(encode_snapshot(snapshot, CATALOG))
    dump = read_dump([tmp_path / "saved"])
    assert (dump.snapshot, dump.catalog) == (snapshot, CATALOG)


def test_a_snapshot_leaves_out_a_pools_foreign_annotations():
    pool = nodepool(template_annotations={"example.com/token": "hunter2"})
    assert b"hunter2" not in encode_snapshot(cluster(pool), None)


@pytest.mark.parametrize("kind", ["PodDisruptionBudget", "DaemonSet", "CSINode"])
def test_any_list_that_stops_at_a_page_break_is_unreadable(tmp_path, kind):
    page = {"kind": f"{kind}List", "metadata": {"continue": "more"}, "items": []}
    assert read(tmp_path, [*ITEMS, page]).snapshot.unreadable == {kind}
    last = page | {"metadata": {}}
    assert not read(tmp_path, [*ITEMS, page, last]).snapshot.unreadable


@pytest.mark.parametrize("kind", ["Rollout", "Deployment"])
def test_the_missing_owner_of_a_replica_set_is_noted(tmp_path, kind):
    items = small_cluster()
    items[-1]["metadata"]["ownerReferences"] = owner(kind, "web")
    (note,) = read(tmp_path, as_list(items)).notes
    assert f"shop/{kind}/web" in note and "not in the dump" in note


def test_the_missing_owner_of_a_pod_is_noted(tmp_path):
    (note,) = read(tmp_path, as_list(ITEMS[:-1])).notes
    assert "shop/ReplicaSet/web" in note
