"""Finds the servers that tests run, or installs them from conda-forge into .tools/.

`python -m tests.harness.tools` installs whatever is missing.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
TOOLS = REPOSITORY / ".tools"
CONDA_CLIENTS = ("micromamba", "mamba", "conda")
PACKAGES = {
    "etcd": "etcd",
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kube-scheduler": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "redis-server": "redis-server",
    "postgres": "postgresql",
    "helm": "kubernetes-helm",
    "docker-compose": "docker-compose",
    "actionlint": "actionlint",
    "prometheus": "prometheus",
}


class MissingTool(Exception):
    """A program is not there. The message says how to get it."""


def find(program):
    # Debian keeps PostgreSQL's server off PATH.
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [os.environ.get("PATH", os.defpath), *debian, TOOLS / "bin"]
    return shutil.which(program, path=os.pathsep.join(map(str, folders)))


def locate(program):
    if found := find(program):
        return found
    package = PACKAGES.get(program)
    conda = f", or put micromamba on PATH and `make tools` installs {package}" if package else ""
    raise MissingTool(f"{program} was not found. Put it on PATH{conda}.")


def install_missing():
    """Returns the programs that are still missing afterwards."""
    client = next(filter(None, map(shutil.which, CONDA_CLIENTS)), None)
    (REPOSITORY / "build").mkdir(exist_ok=True)
    with (REPOSITORY / "build" / "tools.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        packages = sorted({package for name, package in PACKAGES.items() if not find(name)})
        if client and packages:
            verb = "install" if (TOOLS / "conda-meta").is_dir() else "create"
            options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
            subprocess.run([client, verb, *options, "--prefix", TOOLS, *packages], check=False)
    return [program for program in PACKAGES if not find(program)]


if __name__ == "__main__":
    if missing := install_missing():
        print(
            f"Tests that need {', '.join(missing)} will be skipped. Put those on PATH, or install"
            f" one of {', '.join(CONDA_CLIENTS)} and run `make tools`.",
            file=sys.stderr,
        )
