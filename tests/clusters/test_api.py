import json

import pytest
from django.utils import timezone

from apps.clusters import services
from apps.clusters.models import Cluster
from apps.clusters.uploads import kubeconfig_file
from apps.policies.models import WaitingPolicy
from karpweb.core.model import keys
from tests import builders as build

CLUSTERS = "/api/v1/clusters/"
SECRET = "not-a-real-token"


def kubeconfig(user=None, cluster=None):
    return json.dumps(
        {
            "current-context": "it",
            "clusters": [
                {"name": "it", "cluster": {"server": "https://127.0.0.1:1"} | (cluster or {})}
            ],
            "users": [{"name": "it", "user": {"token": SECRET} | (user or {})}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
    )


def test_an_uploaded_kubeconfig_is_stored_encrypted_and_never_shown(api_as):
    admin = api_as("admin")
    reply = admin.post(CLUSTERS, {"name": "prod", "kubeconfig": kubeconfig()})
    assert (reply.status_code, reply.json()["name"], reply.json()["stale"]) == (201, "prod", True)
    sealed = Cluster.objects.get().kubeconfig
    for text in (sealed, reply.text, admin.get(CLUSTERS).text, admin.get("/api/v1/audit/").text):
        assert SECRET not in text
    path = kubeconfig_file(sealed)
    assert SECRET in path.read_text() and path.stat().st_mode & 0o077 == 0
    assert admin.post(CLUSTERS, {"name": "prod", "kubeconfig": kubeconfig()}).status_code == 409


def test_a_new_default_cluster_gets_the_policies_that_waited_for_it(api_as):
    WaitingPolicy.objects.create(nodepool="web", spec={"mode": "gate"}, author="test")
    admin = api_as("admin")
    admin.post(CLUSTERS, {"name": "default", "kubeconfig": kubeconfig()})
    assert admin.get("/api/v1/policies/web/").json()["spec"]["mode"] == "gate"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (kubeconfig(user={"exec": {"command": "aws"}}), "`exec`"),
        (kubeconfig(user={"auth-provider": {"name": "oidc"}}), "`auth-provider`"),
        (kubeconfig(user={"tokenFile": "token"}), "`tokenFile`"),
        (kubeconfig(cluster={"certificate-authority": "ca.crt"}), "`certificate-authority`"),
        (kubeconfig().replace('"cluster": "it"', '"cluster": "gone"'), "names a cluster"),
        (kubeconfig().replace('"user": "it"', '"user": "gone"'), "names a user"),
        (kubeconfig(cluster={"certificate-authority-data": "DATA+OMITTED"}), "not PEM"),
        (kubeconfig(user={"client-key-data": "é"}), "not PEM"),
        (kubeconfig(cluster={"proxy-url": "http://127.0.0.1:1"}), "`proxy-url`"),
        (kubeconfig(cluster={"server": "https://127.0.0.1:1/any/page?"}), "`server`"),
        (kubeconfig(cluster={"server": "https://127.0.0.1:1/any/page#"}), "`server`"),
        (kubeconfig(cluster={"server": "127.0.0.1:1"}), "`server`"),
        (kubeconfig()[:-30], "not valid"),
        ("- a list", "mapping"),
        ("clusters: []", "has no clusters"),
    ],
)
def test_a_kubeconfig_that_would_act_on_our_host_or_is_broken_is_refused(api_as, text, cause):
    reply = api_as("admin").post(CLUSTERS, {"name": "prod", "kubeconfig": text})
    assert reply.status_code == 400 and cause in reply.json()["kubeconfig"][0]
    assert SECRET not in reply.text and not Cluster.objects.exists()


def test_a_limited_token_sees_only_its_clusters(api_as):
    for name in ("default", "prod"):
        services.register_cluster(name, connection="simulated")
    viewer = api_as("viewer", clusters=["prod"])
    assert [each["name"] for each in viewer.get(CLUSTERS).json()["results"]] == ["prod"]
    assert viewer.get("/api/v1/nodes/").status_code == 403
    assert viewer.get("/api/v1/nodes/?cluster=prod").status_code == 200


def test_a_cluster_is_not_forgotten_while_we_hold_its_nodes(api_as):
    admin, now = api_as("admin"), timezone.now().timestamp()
    cluster = services.register_cluster("prod", connection="simulated")
    held = build.node("a", annotations={keys.HELD: "true"})
    services.store_snapshot(cluster, build.cluster(held, taken_at=now))
    assert admin.delete(f"{CLUSTERS}prod/").json()["code"] == "still-held"
    services.store_snapshot(cluster, build.cluster(build.node("a"), taken_at=now))
    assert admin.delete(f"{CLUSTERS}prod/").status_code == 204


def test_the_api_and_the_pages_name_another_installation_as_text(api_as, browser_as):
    services.register_cluster("default", connection="in-cluster")
    notice = "Another installation, at <b>laptop</b>, manages this cluster."
    Cluster.objects.update(other_installation=notice)
    assert api_as("viewer").get(f"{CLUSTERS}default/").json()["other_installation"] == notice
    assert "at &lt;b&gt;laptop" in browser_as("viewer").get("/").text
