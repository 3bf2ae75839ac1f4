import io
import json
import shlex
import subprocess

import pytest
from django.core.management import CommandError, call_command

from apps.clusters.services import register_cluster, store_catalog, store_snapshot
from apps.policies.services import save_policy
from karpweb.files.catalogs import read_catalog
from karpweb.kube.gateway import connect
from tests.harness import manifests
from tests.harness.chart import rules_of
from tests.harness.processes import free_port


def doctor(*arguments):
    """The findings by code, and the exit code."""
    output, exit_code = io.StringIO(), 0
    try:
        call_command("doctor", "-o", "json", *map(str, arguments), stdout=output)
    except CommandError as error:
        exit_code = error.returncode
    return {each["code"]: each for each in json.loads(output.getvalue())["findings"]}, exit_code


@pytest.fixture
def drive_policy(tmp_path):
    path = tmp_path / "policy.yaml"
    kind = "apiVersion: karpweb.io/v1\nkind: ConsolidationPolicy\n"
    path.write_text(kind + "metadata: {name: default}\nspec: {mode: drive}\n")
    return path


def test_its_one_line_change_ends_the_contest_over_a_pool(kube, drive_policy, program):
    kube.add_pool(consolidate_after="1h")
    kube.add_nodes(["a"])
    image = {"name": "controller", "image": "example.invalid/karpenter/controller:1.14.1"}
    template = manifests.pod_template("karpenter", spec={"containers": [image]})
    kube.api.create(manifests.workload("Deployment", "karpenter", "default", template, replicas=1))
    kube.wait_for_rollout("karpenter")
    arguments = ["--kubeconfig", kube.kubeconfig, "--policy", drive_policy]
    arguments += ["--catalog", kube.catalog_path]

    found, exit_code = doctor(*arguments)
    assert exit_code == 0 and "Karpenter 1.14.1" in found["karpenter-version"]["message"]
    assert {write.resource for write in kube.writes()} == {"selfsubjectaccessreviews"}
    _, *change = shlex.split(found["both-consolidate"]["command"])
    options = ["--kubeconfig", kube.kubeconfig_of("admin"), "--cache-dir", drive_policy.parent]
    subprocess.run([program("kubectl"), *options, *change], check=True, timeout=60)

    assert {each["severity"] for each in doctor(*arguments)[0].values()} == {"ok"}


def test_it_names_the_rights_that_are_missing(kube, drive_policy):
    kube.add_pool()
    read_only = kube.kubeconfig_with(rules_of("read"))

    found, exit_code = doctor("--kubeconfig", kube.kubeconfig_with([]))
    assert exit_code == 1 and "list nodes, watch nodes" in found["rights-read"]["message"]
    assert doctor("--kubeconfig", read_only)[1] == 0
    found, exit_code = doctor("--kubeconfig", read_only, "--policy", drive_policy)
    assert exit_code == 1 and "create pods/eviction" in found["rights-drive"]["message"]
    assert found["rights-events"]["severity"] == "note"


def test_a_cluster_that_does_not_answer_is_a_finding(control_plane):
    server = f"https://127.0.0.1:{free_port()}"

    found, exit_code = doctor("--kubeconfig", control_plane.write_kubeconfig("gone", {}, server))

    assert exit_code == 1 and "Connection refused" in found["unreachable"]["message"]


def test_the_page_and_the_endpoint_use_the_stored_policy_and_prices(kube, api_as, browser_as):
    kube.add_pool(consolidate_after="1h")
    kube.add_nodes(["a"])
    cluster = register_cluster("default", connection="kubeconfig", kubeconfig=str(kube.kubeconfig))
    store_catalog(cluster, read_catalog(kube.catalog_path))
    save_policy(cluster, "default", {"mode": "drive"}, actor="test")
    assert api_as("viewer").get("/api/v1/doctor/").json()["findings"][0]["code"] == "not-observed"
    store_snapshot(cluster, connect(str(kube.kubeconfig)).snapshot())

    report = api_as("viewer").get("/api/v1/doctor/").json()

    assert report["healthy"] and report["findings"][0]["code"] == "both-consolidate"
    assert "kubectl patch nodepool default" in browser_as("viewer").get("/doctor/").text
    assert api_as("viewer", clusters=["other"]).get("/api/v1/doctor/").status_code == 403


def test_the_endpoint_does_not_tell_where_credentials_are_kept(api_as):
    register_cluster("default", connection="kubeconfig", kubeconfig="/nonexistent/prod.yaml")

    response = api_as("viewer").get("/api/v1/doctor/")

    assert not response.json()["healthy"] and "prod.yaml" not in response.text
