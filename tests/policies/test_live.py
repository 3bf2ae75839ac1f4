"""The commands of a pipeline, against karpweb's real processes and a real API server."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.eligibility.reference import DOCS
from tests.harness.chart import rules_of

pytestmark = pytest.mark.live

# Outlasts the pause's duration, and fails unless the same pause still holds.
DEPLOY = """
import os, sys, time, requests
time.sleep(16)
headers = {"Authorization": "Bearer " + os.environ["KARPWEB_TOKEN"]}
url = os.environ["KARPWEB_URL"] + "/api/v1/pauses/"
[pause] = requests.get(url, headers=headers, timeout=60).json()["results"]
sys.exit(7 if pause["state"] == "holding" else 1)
"""


def test_a_pipeline_pauses_resumes_and_triggers(kube, stack, wait_until):
    kube.add_pool("default")
    kube.add_nodes(["a", "b"], "m5.xlarge")
    stack.start(roles=("web", "observer"))

    wrapped = stack.command(
        "pause", "--for", "15s", "--", sys.executable, "-c", DEPLOY, check=False
    )
    assert wrapped.returncode == 7, wrapped.stderr
    wait_until(lambda: not kube.held_nodes())

    pause_id = stack.command("pause", "--nodepool", "default").stdout.strip()
    assert set(kube.held_nodes()) == {"a", "b"}
    refused = stack.command("trigger", "default", check=False)
    assert refused.returncode == 1 and "paused" in refused.stderr.lower()
    assert f"Ended pause {pause_id}" in stack.command("resume").stdout
    run_id = stack.command("trigger", "default", "--dry-run").stdout.strip()
    assert stack.get(f"runs/{run_id}/")["dry_run"]

    started = stack.folder / "started"
    cancelled = stack.spawn(
        "job", "pause", "--", "sh", "-c", f"echo $PPID > {started}; exec sleep 200"
    )
    os.kill(int(wait_until(lambda: started.exists() and started.read_text())), signal.SIGTERM)
    wait_until(lambda: "ended pause" in cancelled.log())
    assert stack.get("pauses/")["count"] == 0


def test_a_read_only_install_fails_the_pause_and_runs_nothing(kube, stack):
    kube.add_pool("default")
    kube.add_nodes(1, "m5.xlarge")
    stack.start(roles=("web", "observer"), kubeconfig=kube.kubeconfig_with(rules_of("read")))

    failed = stack.command("pause", "--", "echo", "deployed", check=False)

    assert (failed.returncode, failed.stdout) == (1, "") and "read-only" in failed.stderr
    assert stack.get("pauses/")["count"] == 0


def test_the_documented_curl_script_deploys_under_a_pause(kube, stack, program):
    script = re.search(r"(#!/bin/sh\n.*?)```", (DOCS / "pausing.md").read_text(), re.S)[1]
    assert program("curl") and program("jq")
    kube.add_pool("default")
    kube.add_nodes(1, "m5.xlarge")
    stack.start(roles=("web", "observer"))
    (stack.folder / "deploy.sh").write_text("#!/bin/sh\necho deployed\n")
    (stack.folder / "deploy.sh").chmod(0o700)

    done = subprocess.run(
        ["sh", "-c", script], env=stack.env, cwd=stack.folder, capture_output=True, timeout=120
    )

    assert (done.returncode, done.stdout) == (0, b"deployed\n"), done.stderr
    assert [each["state"] for each in stack.get("pauses/?past=true")["results"]] == ["ended"]
