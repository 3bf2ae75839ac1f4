"""The release workflow: linted, and run as far as it needs no Docker engine or registry."""

import os
import shutil
import subprocess
from importlib.metadata import version

import yaml

from tests.harness.chart import CHART
from tests.harness.tools import REPOSITORY

WORKFLOW = REPOSITORY / ".github/workflows/release.yml"


def run_step(name, folder, **env):
    job = yaml.safe_load(WORKFLOW.read_text())["jobs"]["release"]
    (script,) = (step["run"] for step in job["steps"] if step.get("name") == name)
    env |= job["env"] | {"PATH": os.environ["PATH"], "GITHUB_ENV": str(folder / "env")}
    env |= {"HOME": str(folder), "GITHUB_REPOSITORY": "Example/karpweb"}
    options = {"cwd": folder, "env": env, "timeout": 120}
    return subprocess.run(["bash", "-ec", script], capture_output=True, text=True, **options)


def test_it_passes_actionlint(program):
    done = subprocess.run([program("actionlint"), WORKFLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_only_this_versions_tag_gives_a_chart_and_that_needs_no_values(helm, tmp_path):
    shutil.copytree(CHART, tmp_path / CHART.relative_to(REPOSITORY))
    shutil.copy(REPOSITORY / "pyproject.toml", tmp_path)
    wrong = run_step("Check the version", tmp_path, GITHUB_REF_NAME="v99.0.0")
    assert wrong.returncode and "v99.0.0 is not the version" in wrong.stderr

    ours = version("karpweb")
    run_step("Check the version", tmp_path, GITHUB_REF_NAME=f"v{ours}").check_returncode()
    env = dict(line.split("=") for line in (tmp_path / "env").read_text().split())
    run_step("Package the chart", tmp_path, **env).check_returncode()
    rendered = helm.run("template", tmp_path / f"dist/karpweb-{ours}.tgz")
    assert f'/example/karpweb:{ours}"' in rendered
