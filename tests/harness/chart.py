"""The Helm chart, from which karpweb gets its rights in every live test."""

import subprocess

import yaml

from tests.harness.tools import REPOSITORY

CHART = REPOSITORY / "deploy/helm/karpweb"
REQUIRED = ("image.repository=registry.example.com/karpweb", "existingSecret=karpweb")
EVERY_RIGHT = (
    "holds.enabled=true",
    "drive.enabled=true",
    "drive.surge=true",
    "steering.enabled=true",
    "policyStatus.enabled=true",
    "teamEvents.enabled=true",
    "webhook.enabled=true",
)
ACCESS_KINDS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")


class Helm:
    """The chart as the release `karpweb` in a namespace."""

    def __init__(self, program, home, namespace="karpweb"):
        self.program, self.namespace = program, namespace
        self.env = {"HOME": str(home), "KUBECONFIG": str(home / "no-kubeconfig")}

    def start(self, *arguments, values=None):
        settings = [] if values is None else [f"--set={each}" for each in (*REQUIRED, *values)]
        command = [self.program, *map(str, arguments), f"--namespace={self.namespace}", *settings]
        return subprocess.Popen(
            command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    def run(self, *arguments, values=None):
        process = self.start(*arguments, values=values)
        output, errors = process.communicate(timeout=240)
        if process.returncode:
            raise ValueError(output + errors)
        return output

    def render(self, *values, chart=CHART):
        text = self.run("template", "karpweb", chart, values=values)
        return [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]


def access_manifests(helm):
    """The chart's ServiceAccounts, roles and bindings, those of its hooks included."""
    return [each for each in helm.render(*EVERY_RIGHT) if each["kind"] in ACCESS_KINDS]


def rules_of(role):
    """The rules of one of the chart's ClusterRoles, such as "read"."""
    return yaml.safe_load((CHART / f"files/rbac/{role}.yaml").read_text())
