import subprocess

import pytest
import yaml

from tests.harness.tools import REPOSITORY

CHART = REPOSITORY / "deploy/helm/karpweb"
REQUIRED = ("image.repository=registry.example.com/karpweb", "existingSecret=karpweb")


class Helm:
    """The chart as the release `karpweb` in the namespace `karpweb`."""

    def __init__(self, program, home):
        self.program = program
        self.env = {"HOME": str(home), "KUBECONFIG": str(home / "no-kubeconfig")}

    def start(self, *arguments, values=None):
        settings = [] if values is None else [f"--set={each}" for each in (*REQUIRED, *values)]
        command = [self.program, *map(str, arguments), "--namespace=karpweb", *settings]
        return subprocess.Popen(
            command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    def run(self, *arguments, values=None):
        process = self.start(*arguments, values=values)
        output, errors = process.communicate(timeout=240)
        if process.returncode:
            raise ValueError(output + errors)
        return output

    def render(self, *values):
        text = self.run("template", "karpweb", CHART, values=values)
        return [document for document in yaml.safe_load_all(text) if document]


@pytest.fixture
def helm(program, tmp_path):
    return Helm(program("helm"), tmp_path)
