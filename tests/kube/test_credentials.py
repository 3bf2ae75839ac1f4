import json
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from karpweb.core.model.errors import ClusterForbidden, ClusterUnavailable, InputError
from karpweb.kube import credentials
from karpweb.kube.client import KubeClient
from karpweb.kube.credentials import load_credentials
from tests.harness.certificates import write_certificate
from tests.harness.processes import HOST, free_port
from tests.harness.relay import Relay


def plugin(script):
    command = {"command": sys.executable, "args": ["-c", script]}
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command}}


def whoami(client):
    review = client.json("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


@pytest.fixture
def issue(tmp_path):
    """Sets what the plugin of `plugin_client` prints."""
    return lambda **status: (tmp_path / "issued").write_text(json.dumps({"status": status}))


@pytest.fixture
def plugin_client(control_plane, tmp_path):
    user = plugin(f"print(open({str(tmp_path / 'issued')!r}).read())")
    return KubeClient(str(control_plane.write_kubeconfig("plugin", user)))


def test_a_plugin_runs_again_only_once_its_token_expires(control_plane, issue, plugin_client):
    def until(**delta):
        return (datetime.now(UTC) + timedelta(**delta)).isoformat()

    issue(token=control_plane.token_of("admin"), expirationTimestamp=until(seconds=-1))
    assert whoami(plugin_client) == "admin"
    issue(token=control_plane.token_of("karpweb"), expirationTimestamp=until(hours=1))
    assert whoami(plugin_client) == "karpweb"
    issue(token=control_plane.token_of("admin"))
    assert whoami(plugin_client) == "karpweb"


def test_a_refused_token_is_renewed(control_plane, issue, plugin_client):
    issue(token="revoked-secret")
    with pytest.raises(ClusterForbidden, match="does not accept our credentials"):
        whoami(plugin_client)

    issue(token=control_plane.token_of("karpweb"))

    assert whoami(plugin_client) == "karpweb"


def test_in_a_pod_it_uses_the_service_account(control_plane, tmp_path, monkeypatch):
    from kubernetes.config import incluster_config

    (tmp_path / "token").write_text(control_plane.token_of("karpweb"))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(control_plane.certificate))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(control_plane.port))

    assert whoami(KubeClient(None)) == "karpweb"


def test_a_server_with_another_certificate_is_not_trusted(control_plane, tmp_path):
    write_certificate(tmp_path / "other.crt", tmp_path / "other.key")
    config = control_plane.kubeconfig_of("karpweb").read_text()
    path = tmp_path / "kubeconfig"
    path.write_text(config.replace(str(control_plane.certificate), str(tmp_path / "other.crt")))

    with pytest.raises(ClusterUnavailable, match="certificate verify failed"):
        whoami(KubeClient(str(path)))


def test_it_goes_through_the_proxy_of_the_kubeconfig(control_plane, tmp_path):
    config = json.loads(control_plane.kubeconfig_of("karpweb").read_text())
    with closing(Relay(control_plane.port, as_proxy=True)) as proxy:
        route = {
            "server": f"https://{HOST}:{free_port()}",
            "proxy-url": f"http://{HOST}:{proxy.port}",
        }
        config["clusters"][0]["cluster"] |= route
        (tmp_path / "kubeconfig").write_text(json.dumps(config))

        assert whoami(KubeClient(str(tmp_path / "kubeconfig"))) == "karpweb"


@pytest.mark.parametrize(
    ("host", "expected"),
    [("eks.invalid", "http://127.0.0.1:1"), ("inside.invalid", None), ("127.0.0.1", None)],
)
def test_it_picks_a_proxy_from_the_environment_as_kubectl_does(
    tmp_path, monkeypatch, host, expected
):
    monkeypatch.setenv("https_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "inside.invalid")
    (tmp_path / "kubeconfig").write_text(kubeconfig_text({}, server=f"https://{host}"))

    assert load_credentials(str(tmp_path / "kubeconfig"), None).endpoint.proxy == expected


def kubeconfig_text(user, server="https://127.0.0.1:1"):
    return yaml.safe_dump(
        {
            "current-context": "one",
            "contexts": [{"name": "one", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "users": [{"name": "u", "user": user}],
        }
    )


@pytest.mark.parametrize(
    ("text", "context", "cause"),
    [
        (None, None, "no such kubeconfig"),
        ("", None, "empty"),
        ("users: [token: s3cret", None, "not a valid kubeconfig"),
        ("users:\n\t- token: s3cret", None, "bad YAML on line 2"),
        (
            kubeconfig_text({"client-certificate-data": None, "client-key-data": "s3cret"}),
            None,
            "Expected key client-certificate-data",
        ),
        ("- s3cret", None, "not a valid kubeconfig"),
        (kubeconfig_text({"token": "s3cret"}), "two", "no context 'two'; it has: one"),
        (kubeconfig_text({"token": "s3cret"}, server="nowhere"), None, "https://"),
        (kubeconfig_text({"token": "s3cret\nmore"}), None, "characters"),
        (kubeconfig_text({"token": "s3cret", "as": "reader"}), None, "impersonation"),
    ],
)
def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, text, context, cause):
    path = tmp_path / "kubeconfig"
    if text is not None:
        path.write_text(text)

    with pytest.raises(InputError, match=cause) as caught:
        load_credentials(str(path), context)

    assert str(path) in str(caught.value) and "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("raise SystemExit('s3cret')", "exited with 1"),
        ("print('s3cret')", "gave no credentials"),
        ("import time; time.sleep(60)", "did not finish"),
    ],
)
def test_a_failing_plugin_is_named_and_not_quoted(tmp_path, monkeypatch, script, cause):
    if "sleep" in script:
        monkeypatch.setattr(credentials, "PLUGIN_TIMEOUT_SECONDS", 0.2)
    (tmp_path / "kubeconfig").write_text(kubeconfig_text(plugin(script)))

    with pytest.raises(ClusterUnavailable, match=cause) as caught:
        load_credentials(str(tmp_path / "kubeconfig"), None)

    assert "s3cret" not in str(caught.value)
