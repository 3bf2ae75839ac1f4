"""karpweb's real processes, on PostgreSQL and Redis, against a test cluster."""

import os
import secrets
import subprocess
import sys
from contextlib import suppress

import requests
import yaml

from tests.harness.processes import HOST, Process, free_port
from tests.harness.tools import REPOSITORY
from tests.harness.waiting import wait_until

ROLES = ("web", "worker", "beat", "observer")
ENDED = ("succeeded", "skipped", "cancelled", "failed")
#: A policy under which nothing waits, for nodes and pods that are seconds old.
IMPATIENT = {
    "emptyAfter": "0s",
    "underutilizedAfter": "0s",
    "minNodeAge": "0s",
    "minPodAge": "0s",
    "delayAfterAdd": "0s",
    "delayAfterPodChange": "0s",
    "delayAfterDelete": "0s",
    "spareCapacityHalfLife": "0s",
}
_REGISTER = """
import sys
from pathlib import Path
import django
django.setup()
from apps.capacity.prices import load_catalog_file
from apps.clusters.services import register_cluster
cluster = register_cluster("default", connection="kubeconfig", kubeconfig=sys.argv[1])
load_catalog_file(cluster, Path(sys.argv[2]))
"""


class Installation:
    """The `karpweb` command with one database, broker and data folder."""

    def __init__(self, folder, database_url, redis_url, secret_key):
        self.folder = folder
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("KARPWEB_")}
        self.env = inherited | {
            "AWS_EC2_METADATA_DISABLED": "true",
            "DJANGO_SETTINGS_MODULE": "karpweb.settings",
            "KARPWEB_DATA_DIR": str(folder / "data"),
            "KARPWEB_DATABASE_URL": database_url,
            "KARPWEB_REDIS_URL": redis_url,
            "KARPWEB_SECRET_KEY": secret_key,
            "KUBECONFIG": os.devnull,
            "NO_PROXY": HOST,
            "PYTHONPATH": str(REPOSITORY),
            "PYTHONUNBUFFERED": "1",
        }

    def python(self, *arguments, check=True):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, env=self.env, cwd=self.folder, capture_output=True, text=True, timeout=240
        )
        assert not check or done.returncode == 0, f"{arguments}:\n{done.stdout}{done.stderr}"
        return done

    def command(self, *arguments, check=True):
        return self.python("-m", "karpweb", *arguments, check=check)


class Template:
    """A migrated database with an admin's token, made once and copied for each stack."""

    def __init__(self, folder, postgres, redis):
        self.postgres, self.redis = postgres, redis
        self.database, self.secret_key = postgres.create_database(), secrets.token_hex(32)
        karpweb = Installation(folder, postgres.url(self.database), redis.url, self.secret_key)
        karpweb.command("migrate")
        self.token = karpweb.command("token", "create", "tests", "--role", "admin").stdout.strip()


class Stack(Installation):
    """Set the scene first and then call `start`. Change `env` before that if need be."""

    def __init__(self, folder, template, kube):
        self.postgres, self.redis, self.kube = template.postgres, template.redis, kube
        self.postgres.start()
        self.redis.start().flush()
        self.database_url = self.postgres.url(self.postgres.create_database(template.database))
        super().__init__(folder, self.database_url, self.redis.url, template.secret_key)
        self.port, self.token = free_port(), template.token
        self.url = f"http://{HOST}:{self.port}"
        self.env |= {"KARPWEB_URL": self.url, "KARPWEB_TOKEN": self.token}
        self.processes = {}

    def __getitem__(self, name):
        """A `Process`: `stack["worker"].kill()`, `.start()`, `.freeze()`, `.thaw()`, `.log()`."""
        return self.processes[name]

    def start(self, roles=ROLES, *, kubeconfig=None):
        """Registers the cluster "default" with its prices, and returns once it has been read."""
        self.python("-c", _REGISTER, kubeconfig or self.kube.kubeconfig, self.kube.catalog_path)
        for role in roles:
            self.spawn(role, role, *(["--port", self.port] if role == "web" else []))
        if "web" in roles:
            self["web"].wait_for(self._is_serving)
            if "observer" in roles:
                self["observer"].wait_for(self._has_observed)
        return self

    def spawn(self, name, *arguments):
        """One more process, as in `spawn("worker-2", "worker")`."""
        command, log = [sys.executable, "-m", "karpweb", *arguments], self.folder / f"{name}.log"
        self.processes[name] = Process(command, log, cwd=self.folder, env=self.env).start()
        return self[name]

    def stop(self):
        for process in self.processes.values():
            process.kill()

    def logs(self, last_characters=3000):
        return "\n".join(f"--- {n}\n{p.log(last_characters)}" for n, p in self.processes.items())

    def _is_serving(self):
        with suppress(requests.RequestException):
            return self.request("GET", "/healthz").ok
        return False

    def _has_observed(self):
        return any(cluster["observed_at"] for cluster in self.get("clusters/")["results"])

    def request(self, method, path, body=None):
        """A path without a leading slash is under /api/v1/."""
        url = self.url + (path if path.startswith("/") else f"/api/v1/{path}")
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": f"Bearer {self.token}"}
            return session.request(method, url, json=body, headers=headers, timeout=90)

    def _expect(self, method, path, body=None):
        response = self.request(method, path, body)
        assert response.ok, f"{method} {path}: {response.status_code} {response.text[:2000]}"
        return response.json() if response.content else None

    def get(self, path):
        return self._expect("GET", path)

    def post(self, path, body=None):
        return self._expect("POST", path, body or {})

    def delete(self, path):
        return self._expect("DELETE", path)

    def apply_policy(self, nodepool="default", *, base=IMPATIENT, version="v1", **spec):
        """Fields are spelt as in a policy file. `base={}` starts from the product's defaults."""
        document = {"apiVersion": f"karpweb.io/{version}", "kind": "ConsolidationPolicy"}
        document |= {"metadata": {"name": nodepool}, "spec": base | spec}
        path = self.folder / "policy.yaml"
        path.write_text(yaml.safe_dump(document))
        self.command("apply", "-f", path)

    def trigger(self, nodepool="default", **fields):
        """Returns the run's id."""
        return self.post("runs/", {"nodepool": nodepool, **fields})["id"]

    def wait_for_run(self, run_id, statuses=ENDED, timeout=240):
        """Returns the run once it has one of `statuses`. Outlasts an outage of the web process."""

        def arrived():
            with suppress(requests.RequestException):
                response = self.request("GET", f"runs/{run_id}/")
                return response.ok and response.json()["status"] in statuses and response.json()
            return None

        def what():
            return f"run {run_id} to be one of {statuses}\n{self.logs()}"

        return wait_until(arrived, timeout, what=what, interval=0.5)

    def pause(self, duration="30m", **fields):
        """Returns the pause once it is holding."""
        pause_id = self.post("pauses/", {"duration": duration, "reason": "a test", **fields})["id"]

        def holding():
            pause = self.get(f"pauses/{pause_id}/")
            return pause["state"] == "holding" and pause

        return wait_until(holding, what=lambda: f"the pause to hold\n{self.logs()}", interval=0.5)
