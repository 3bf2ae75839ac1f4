"""`apply`, `export` and `import-nodepool`."""

from io import StringIO

import pytest
import yaml
from django.core.management import CommandError, call_command

from apps.accounts.models import AuditEntry
from apps.clusters.services import get_cluster
from apps.operations.installation import ClusterSetup, set_up_cluster
from apps.policies.services import policies_of, revision_of, save_policy
from karpweb.core.policy.documents import parse_document


def policy_file(name="default", **spec):
    head = {"apiVersion": "karpweb.io/v1", "kind": "ConsolidationPolicy"}
    return yaml.safe_dump(head | {"metadata": {"name": name}, "spec": spec})


def pool_file(version, spec):
    kind = "Provisioner" if version == "v1alpha5" else "NodePool"
    head = {"apiVersion": f"karpenter.sh/{version}", "kind": kind, "metadata": {"name": "web"}}
    return yaml.safe_dump(head | {"spec": spec})


def test_apply_shows_a_diff_and_makes_a_revision_only_for_a_change(run, cluster):
    run("apply", "-f", text=policy_file(emptyAfter="90s"))
    diff = run("apply", "--dry-run", "-f", text=policy_file(emptyAfter="2d"))
    assert "- emptyAfter: 1m30s\n  + emptyAfter: 2d" in diff
    assert "unchanged" in run("apply", "-f", text=run("export"))
    assert revision_of(cluster, "default").number == 1
    assert AuditEntry.objects.get(action="policy.save").actor.startswith("cli:")


def test_apply_says_that_it_did_not_go_to_the_server(db, tmp_path, monkeypatch):
    monkeypatch.setattr("karpweb.database.prepare_database", lambda: None)
    monkeypatch.setenv("KARPWEB_URL", "http://127.0.0.1:1")
    (path := tmp_path / "policy.yaml").write_text(policy_file(mode="drive"))
    call_command("apply", "-f", str(path), stdout=StringIO(), stderr=(said := StringIO()))
    assert "not sent to KARPWEB_URL" in said.getvalue()


def test_a_conflict_in_one_policy_saves_none(run, cluster):
    run("apply", "-f", text=policy_file("gpu"))
    stale = run("export", "--with-revisions")
    save_policy(cluster, "gpu", {"mode": "gate"}, actor="ada")
    with pytest.raises(CommandError, match="revision 2, saved by ada"):
        run("apply", "-f", text=f"{policy_file('default')}---\n{stale}")
    assert list(policies_of(cluster)) == ["gpu"]


def test_a_policy_applied_before_the_first_start_waits_for_the_cluster(run, db):
    run("apply", "-f", text=policy_file(mode="gate"))
    assert "mode: gate" in run("export")
    address = {"connection": "kubeconfig", "kubeconfig": "kubeconfig", "context": "it"}
    set_up_cluster(ClusterSetup("default", address, True, None, None), print)
    assert policies_of(get_cluster())["default"].mode == "gate"


@pytest.mark.parametrize(
    ("version", "spec", "expected"),
    [
        (
            "v1",
            {"disruption": {"consolidateAfter": "90s", "utilizationThreshold": "65%"}},
            {"emptyAfter": "1m30s", "underutilizedAfter": "1m30s", "utilizationThreshold": 65},
        ),
        ("v1", {"disruption": {"consolidateAfter": "Never"}}, {}),
        (
            "v1beta1",
            {"disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "2h"}},
            {"emptyAfter": "2h", "utilizationThreshold": 0},
        ),
        (
            "v1alpha5",
            {"ttlSecondsAfterEmpty": 30},
            {"emptyAfter": "30s", "utilizationThreshold": 0},
        ),
        (
            "v1alpha5",
            {"consolidation": {"enabled": True}},
            {"emptyAfter": "0s", "underutilizedAfter": "0s"},
        ),
    ],
)
def test_each_version_of_a_pool_is_imported(run, version, spec, expected):
    document = yaml.safe_load(run("import_nodepool", text=pool_file(version, spec)))
    assert document["spec"] == {"mode": "observe", **expected}
    assert parse_document(document).nodepool == "web"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (pool_file("v1", {"disruption": {"consolidateAftr": "5m"}}), "mean consolidateAfter"),
        (pool_file("v1", {"disruption": {"budgets": [{"nodes": "lots"}]}}), r"budgets\[0\]"),
        (pool_file("v1alpha5", {"ttlSecondsAfterEmpty": "1m"}), "whole number of seconds"),
        (pool_file("v2", {"weight": 1}), "apiVersion"),
        (policy_file(), "no NodePool or Provisioner, only ConsolidationPolicy"),
    ],
    ids=range(5),
)
def test_a_pool_that_cannot_be_imported_gets_the_cause(run, text, cause):
    with pytest.raises(CommandError, match=cause) as refusal:
        run("import_nodepool", text=text)
    assert refusal.value.returncode == 2


def test_every_published_example_imports(run, shared):
    paths = sorted((shared / "data/manifests/nodepools").rglob("*.yaml"))
    assert len(paths) > 50
    for path in paths:
        documents = list(yaml.safe_load_all(run("import_nodepool", str(path))))
        assert documents and all(map(parse_document, documents)), path
