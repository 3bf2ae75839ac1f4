"""The `aws` command signs karpweb in to EKS with a pod's IAM role. STS is a stand-in."""

import base64
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from karpweb.kube.credentials import load_credentials
from tests.harness.processes import HOST

pytestmark = pytest.mark.long

ROLE = "arn:aws:iam::111122223333:role/"
REPLY = """<{Action}Response><{Action}Result><Credentials><AccessKeyId>{key}</AccessKeyId>
<SecretAccessKey>dummy</SecretAccessKey><SessionToken>dummy</SessionToken>
<Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></{Action}Result></{Action}Response>"""


class Sts(BaseHTTPRequestHandler):
    """Gives each role an access key of its own name."""

    def do_POST(self):
        call = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(REPLY.format(key=call["RoleArn"].removeprefix(ROLE), **call).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def pod_environment(monkeypatch, tmp_path):
    """What EKS gives a pod whose service account names a role."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    (token := tmp_path / "token").write_text("service-account-token")
    with HTTPServer((HOST, 0), Sts) as sts:
        threading.Thread(target=sts.serve_forever, args=(0.05,), daemon=True).start()
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://{HOST}:{sts.server_port}",
            "AWS_ROLE_ARN": f"{ROLE}karpweb",
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(token),
            "HOME": str(tmp_path),
            "NO_PROXY": HOST,
        }.items():
            monkeypatch.setenv(name, value)
        yield
        sts.shutdown()


@pytest.mark.parametrize(
    ("options", "role"), [([], "karpweb"), (["--role", f"{ROLE}other-account"], "other-account")]
)
def test_the_token_is_signed_by_the_role(program, pod_environment, tmp_path, options, role):
    # As `aws eks update-kubeconfig` writes it.
    arguments = "--region eu-west-1 eks get-token --cluster-name staging --output json"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": program("aws")}
    config = {
        "clusters": [{"name": "eks", "cluster": {"server": f"https://{HOST}:1"}}],
        "users": [
            {"name": "eks", "user": {"exec": plugin | {"args": arguments.split() + options}}}
        ],
        "contexts": [{"name": "eks", "context": {"cluster": "eks", "user": "eks"}}],
    }
    (path := tmp_path / "staging").write_text(json.dumps(config))

    token = load_credentials(str(path), "eks").authorization.removeprefix("Bearer k8s-aws-v1.")
    signed = dict(parse_qsl(urlsplit(base64.urlsafe_b64decode(token + "==").decode()).query))
    assert signed["Action"] == "GetCallerIdentity"
    assert signed["X-Amz-Credential"].startswith(f"{role}/")
    assert "x-k8s-aws-id" in signed["X-Amz-SignedHeaders"]
