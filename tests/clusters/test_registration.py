"""One cluster has one name, and is not forgotten while it carries our marks."""

import base64
import json
import shutil
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from apps.clusters import services
from apps.clusters.identity import refuse_duplicate
from apps.clusters.models import Cluster
from apps.doctor.examination import examine_cluster
from apps.operations.ownership import OwnershipController
from apps.policies.models import HoldRecord
from apps.policies.services import save_policy
from karpweb.core.model import keys
from karpweb.core.model.gateway import Observation
from karpweb.kube.gateway import connect
from tests.harness.processes import free_port

pytestmark = pytest.mark.django_db


def register(name, kubeconfig):
    return services.register_cluster(name, connection="kubeconfig", kubeconfig=str(kubeconfig))


def observe(*clusters):
    """One pass of the observer over each, which returns why it must not act."""
    for cluster in clusters:
        cluster.refresh_from_db()
        snapshot = services.gateway_for(cluster).snapshot()
        services.check_identity(cluster, snapshot)
        services.store_snapshot(cluster, snapshot)
        OwnershipController(cluster).reconcile(Observation(snapshot, (), gap=False))
    return [Cluster.objects.get(pk=cluster.pk).other_installation for cluster in clusters]


@pytest.fixture
def copied(kube, tmp_path):
    return shutil.copy(kube.kubeconfig, tmp_path / "copy")


@pytest.fixture
def silent(control_plane):
    return control_plane.write_kubeconfig("gone", {}, f"https://127.0.0.1:{free_port()}")


def test_setup_refuses_a_second_name_even_before_any_observer_ran(kube, copied, shell):
    shell.run("setup", "--kubeconfig", kube.kubeconfig)
    refusal = shell.run("setup", "--cluster", "staging", "--kubeconfig", copied, expect=1)
    assert "already registered as default" in refusal.stderr
    assert "staging" not in shell.run("cluster", "list").stdout
    shell.run("setup", "--kubeconfig", copied)


def test_an_upload_is_refused_as_a_new_cluster_and_as_new_credentials(kube, silent, api_as):
    plane = kube.control_plane
    authority = base64.b64encode(plane.certificate.read_bytes()).decode()
    server = {"server": plane.server, "certificate-authority-data": authority}
    config = {
        "current-context": "it",
        "clusters": [{"name": "it", "cluster": server}],
        "users": [{"name": "it", "user": {"token": plane.token_of("karpweb")}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    observe(register("default", kube.kubeconfig))
    register("other", silent)
    admin, body = api_as("admin"), {"name": "staging", "kubeconfig": json.dumps(config)}
    for reply in admin.post("/api/v1/clusters/", body), admin.put("/api/v1/clusters/other/", body):
        assert (reply.status_code, reply.json()["code"]) == (409, "already-registered")
    assert admin.put("/api/v1/clusters/default/", body).status_code == 200


def test_trust_refuses_a_cluster_that_has_another_name(kube, copied):
    observe(register("default", kube.kubeconfig))
    register("staging", copied)
    Cluster.objects.filter(name="staging").update(identity="the-real-staging")
    with pytest.raises(CommandError, match="already registered as default"):
        call_command("cluster", "trust", "staging")
    assert Cluster.objects.get(name="staging").identity == "the-real-staging"


def test_a_duplicate_that_could_not_be_reached_at_first_gives_way_though_it_is_older(kube, silent):
    refuse_duplicate("early", connection="kubeconfig", kubeconfig=str(silent), context="")
    early, default = register("early", silent), register("default", kube.kubeconfig)
    HoldRecord.objects.create(cluster=early)
    observe(default)
    Cluster.objects.filter(name="early").update(kubeconfig=str(kube.kubeconfig))
    for _ in range(2):
        theirs, ours = observe(early, default)
        assert "same cluster as default" in theirs and not ours
    assert kube.writes(resource="leases") == []


def test_of_a_stored_pair_the_one_that_holds_goes_on_and_the_other_can_be_removed(kube, copied):
    kube.add_pool()
    kube.annotate("nodes", kube.add_node("a"), {keys.HELD: "true"})
    default, staging = register("default", kube.kubeconfig), register("staging", copied)
    Cluster.objects.update(identity=connect(str(copied)).identity())
    HoldRecord.objects.create(cluster=staging)
    save_policy(default, "default", {"mode": "gate"}, actor="test")
    for _ in range(2):
        theirs, ours = observe(default, staging)
        assert "same cluster as staging" in theirs and not ours
    for cluster in Cluster.objects.all():
        found = {finding.code: finding for finding in examine_cluster(cluster).findings}
        assert found["duplicate-cluster"].command == "karpweb cluster remove default"
        assert "other-installation" not in found
    call_command("cluster", "remove", "default")
    assert observe(staging) == [""]


def test_remove_looks_at_the_cluster_itself_when_karpweb_has_stopped(kube):
    kube.add_pool()
    kube.add_node("a")
    observe(register("default", kube.kubeconfig))
    Cluster.objects.update(observed_at=timezone.now() - timedelta(minutes=1))
    kube.annotate("nodes", "a", {keys.HELD: "true", keys.DO_NOT_DISRUPT: "true"})
    with pytest.raises(CommandError, match=r"holds Node a.*`karpweb release --cluster default`"):
        call_command("cluster", "remove", "default")
    call_command("release", "--cluster", "default")
    call_command("cluster", "remove", "default")
    assert not Cluster.objects.exists()


def test_remove_refuses_while_a_deployment_is_surged(kube):
    kube.add_deployment("web", replicas=2, wait=False)
    kube.api.patch("deployments", "web", {"metadata": {"labels": {keys.SURGED: "run"}}}, "default")
    register("default", kube.kubeconfig)
    with pytest.raises(CommandError, match="default/Deployment/web"):
        call_command("cluster", "remove", "default")


def test_a_cluster_that_is_gone_needs_force_unless_it_was_never_read(kube, silent, api_as):
    for name in ("default", "second", "misspelt"):
        register(name, silent)
    Cluster.objects.filter(name="default").update(identity="one")
    Cluster.objects.filter(name="second").update(identity="two", kubeconfig=str(kube.kubeconfig))
    with pytest.raises(CommandError, match=r"Connection refused.*--force"):
        call_command("cluster", "remove", "default")
    call_command("cluster", "remove", "default", "--force")
    call_command("cluster", "remove", "misspelt")

    # Its kubeconfig now leads to another cluster, whose lack of holds proves nothing.
    admin, path = api_as("admin"), "/api/v1/clusters/second/"
    assert admin.delete(path).json()["code"] == "holds-unknown"
    assert admin.delete(f"{path}?force=perhaps").status_code == 400
    assert admin.delete(f"{path}?force=true").status_code == 204
    assert not Cluster.objects.exists()
