"""The `karpweb` command as a user runs it: its own process, folder and environment."""

import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest
import requests

from tests.harness.processes import Process
from tests.harness.tools import REPOSITORY


class Shell:
    def __init__(self, folder):
        self.folder, self.data_dir, self.started = folder, folder / "karpweb data", []
        self.program = [sys.executable, "-m", "karpweb"]
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("KARPWEB_")} | {
            "AWS_EC2_METADATA_DISABLED": "true",
            "KARPWEB_DATA_DIR": str(self.data_dir),
            "KUBECONFIG": str(folder / "no-kubeconfig"),
            "NO_PROXY": "127.0.0.1",
            "PYTHONPATH": str(REPOSITORY),
        }

    def run(self, *arguments, expect=0, **env):
        done = subprocess.run(
            [*self.program, *map(str, arguments)],
            env=self.env | env,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def start(self, *arguments, **env):
        log = self.folder / f"{len(self.started)}-{arguments[0]}.log"
        process = Process([*self.program, *arguments], log, cwd=self.folder, env=self.env | env)
        self.started.append(process.start())
        return process

    def serve(self, *arguments, **env):
        """Starts a command that prints its address, and returns once it is ready."""
        return Site(self, self.start(*arguments, "--port=0", **env))

    def close(self):
        for process in self.started:
            process.stop()


class Site:
    def __init__(self, shell, process, until="/readyz"):
        self.shell, self.process = shell, process
        process.wait_for(lambda: self.printed(r"karpweb is at (\S+)"))
        self.url = self.printed(r"karpweb is at (\S+)")
        self.session = requests.Session()
        self.session.trust_env = False
        process.wait_for(lambda: self.is_ready(until))

    def printed(self, pattern):
        match = re.search(pattern, self.process.log(10**7))
        return match and match[1]

    def is_ready(self, path="/readyz"):
        with suppress(requests.RequestException):
            return self.get(path).ok
        return False

    def get(self, path):
        return self.session.get(self.url + path, timeout=90)

    def post(self, path, **options):
        return self.session.post(self.url + path, timeout=90, **options)

    def log_in(self, username=None, password=None):
        self.get("/accounts/login/")
        form = {
            "login": username or self.printed(r"Username: (\S+)"),
            "password": password or self.printed(r"Password: (\S+)"),
            "csrfmiddlewaretoken": self.session.cookies["csrftoken"],
        }
        return self.post("/accounts/login/", data=form)

    def use_token(self, role="admin"):
        token = self.shell.run("token", "create", "tests", "--role", role).stdout.strip()
        self.session.headers["Authorization"] = f"Bearer {token}"


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.close()
