"""Faults to throw at a run in progress, and what must be true after any of them."""

import json
import threading
import uuid
from contextlib import suppress

import psycopg
import redis
import requests

from tests.harness.waiting import wait_until

# What the database shows in each state of a run, in the order that a run passes through them.
STATES = {
    "queued": "true",
    "planning": "phase <> 'queued'",
    "launching": "exists (select from nodes where action = 'launch')",
    "launched": "exists (select from nodes where action = 'launch' and state <> 'planned')",
    "ready": "exists (select from steps where status <> 'launching')",
    "tainted": "exists (select from steps where tainted_at is not null)",
    "evicting": "exists (select from evictions)",
    "waiting": "(select count(*) from evictions where state <> 'intended') > 1",
    "deleting": "exists (select from nodes where state in ('condemned', 'deleting', 'deleted'))",
    "cleaning up": "phase = 'cleaning_up'",
}
_REACHED = """
with steps as (select * from runs_step where run_id = %(run)s),
     nodes as (select n.* from runs_stepnode n join steps on n.step_id = steps.id),
     evictions as (select * from runs_eviction where run_id = %(run)s)
select phase = 'ended' or ({}) from runs_run where id = %(run)s
"""


def keep_new_pods_unready(kube):
    """Holds a drain at its first eviction."""
    present = {pod["metadata"]["uid"] for pod in kube.pods()}
    kube.kubelet.keeps_unready = lambda pod: pod["metadata"]["uid"] not in present


class Trial:
    """One run that replaces an oversized node, in a pool and a workload of its own."""

    def __init__(self, kube, stack, name):
        self.kube, self.stack, self.name = kube, stack, name
        kube.add_pool(name, consolidate_after="1h")
        self.node = kube.add_node(f"{name}-big", "m5.4xlarge", pool=name)
        in_pool = {"nodeSelector": {"karpenter.sh/nodepool": name}}
        kube.add_deployment(name, on=[self.node] * 3, spec=in_pool, pdb={"maxUnavailable": 1})
        kube.witness.reset()
        self.run_id = self.pause_id = self.evictions_when_paused = None
        self.lost_replies = False
        wait_until(lambda: self._ask("GET", f"nodes/{self.node}/"), what="the observer")
        self._set_mode("drive")

    def trigger(self):
        reply = wait_until(lambda: self._ask("POST", "runs/", {"nodepool": self.name}))
        self.run_id = reply.json()["id"]

    def reach(self, state):
        query = _REACHED.format(STATES[state])
        with psycopg.connect(self.stack.database_url, autocommit=True) as database:
            wait_until(
                lambda: database.execute(query, {"run": self.run_id}).fetchone()[0],
                timeout=180,
                what=lambda: f"the state {state}\n{self.stack.logs()}",
                interval=0.005,
            )

    def kill_worker(self):
        self.stack["worker"].kill()
        # Saves waiting out the lease; `freeze_worker` lets one run out by itself.
        with psycopg.connect(self.stack.database_url, autocommit=True) as database:
            database.execute("update runs_run set leased_until = null")
        self.stack["worker"].start()

    def freeze_worker(self):
        """Another worker takes over, and then the first carries on as if nothing had happened."""
        self.stack["worker"].freeze()
        relief = self.stack.spawn("relief", "worker")
        self.stack.wait_for_run(self.run_id)
        self.stack["worker"].thaw()
        relief.kill()

    def restart_redis(self):
        self.stack.redis.restart()

    def restart_postgres(self):
        self.stack.postgres.restart()

    def restart_api_server(self):
        self.lost_replies = True
        self.kube.control_plane.restart_api_server()

    def restart_observer(self):
        self.stack["observer"].stop()
        self.stack["observer"].start()

    def pause(self):
        body = {"nodepool": self.name, "duration": "1h", "reason": "a deploy"}
        self.pause_id = wait_until(lambda: self._ask("POST", "pauses/", body)).json()["id"]
        self.evictions_when_paused = len(self.evictions())

    def evictions(self):
        return [each for each in self.kube.evictions() if each.name.startswith(f"{self.name}-")]

    def assert_unharmed(self):
        """Returns the run."""
        kube, run = self.kube, self.stack.wait_for_run(self.run_id)
        if self.pause_id:
            wait_until(lambda: self._pause_state() == "holding", what="the pause to hold")
            assert len(self.evictions()) == self.evictions_when_paused
            wait_until(lambda: self._ask("DELETE", f"pauses/{self.pause_id}/"))
        self._set_mode("observe")
        wait_until(lambda: not kube.leftovers(), what=kube.leftovers)
        wait_until(lambda: len(kube.pods(self.name, ready=True)) == 3, what="all replicas")
        wait_until(lambda: not self._stray_claims(), what=self._stray_claims)
        assert not kube.held_nodes()
        assert not kube.witness.pdb_breaches and not kube.witness.deleted_with_pods
        assert len(kube.witness.claims_created) <= 1
        departures = self._departures()
        assert {each.node for each in departures} <= {self.node}
        recorded = wait_until(lambda: self._ask("GET", f"evictions/?run={self.run_id}")).json()
        assert recorded["count"] == len(departures)
        return run

    def clear(self):
        api = self.kube.api
        api.delete("deployments", self.name, "default")
        api.delete("poddisruptionbudgets", self.name, "default")
        wait_until(lambda: not self.kube.pods(self.name))
        for claim in self.kube.claims():
            api.delete("nodeclaims", claim)
        wait_until(lambda: not self.kube.claims() and not self.kube.nodes())
        api.delete("nodepools", self.name)

    def _departures(self):
        """A ReplicaSet that loses the API server's reply makes a pod twice, and deletes one."""
        deletions = self.kube.writes("controllers", "pods") if self.lost_replies else ()
        surplus = {write.name for write in deletions}
        return [each for each in self.kube.witness.departures if each.pod not in surplus]

    def _stray_claims(self):
        nodes = {n: c.get("status", {}).get("nodeName") for n, c in self.kube.claims().items()}
        return [n for n, node in nodes.items() if node != self.node and not self.kube.pods_on(node)]

    def _pause_state(self):
        reply = self._ask("GET", f"pauses/{self.pause_id}/")
        return reply and reply.json()["state"]

    def _set_mode(self, mode):
        spec = {"mode": mode, "interval": None, "minNodeAge": "0s", "minPodAge": "0s"}
        path = f"policies/{self.name}/"

        def saved():
            return self._ask("PATCH" if self._ask("GET", path) else "PUT", path, {"spec": spec})

        wait_until(saved, what=f"the policy of {self.name}")

    def _ask(self, method, path, body=None):
        """False when it fails, as it may just after a restart."""
        with suppress(requests.RequestException):
            return self.stack.request(method, path, body)
        return False


class Echo(threading.Thread):
    """Puts a copy of every task on its queue, so that each is delivered twice."""

    def __init__(self, redis_url):
        super().__init__(daemon=True)
        self.client, self.copies = redis.Redis.from_url(redis_url), set()

    def run(self):
        with suppress(redis.RedisError, ValueError, OSError), self.client.monitor() as monitor:
            for entry in monitor.listen():
                verb, _, rest = entry["command"].partition(" ")
                if verb == "LPUSH":
                    self._copy(*rest.split(" ", 1))

    def _copy(self, queue, text):
        message = json.loads(text)
        if message["properties"]["delivery_tag"] not in self.copies:
            tag = message["properties"]["delivery_tag"] = str(uuid.uuid4())
            self.copies.add(tag)
            self.client.lpush(queue, json.dumps(message))
