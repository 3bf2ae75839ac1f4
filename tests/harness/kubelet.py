"""Stands in for every node's kubelet. It runs nothing and admits every pod."""

import time

from karpweb.simulation.cluster.pods import RUNS_FOR
from tests.harness.fields import (
    annotations_of,
    condition_of,
    has_condition,
    is_deleting,
    name_of,
    node_of,
    timestamp,
)
from tests.harness.mirror import Controller, tolerating_faults


class Kubelet(Controller):
    def __init__(self, api, mirror):
        super().__init__(api, mirror)
        self.start_seconds = 0.0
        self.stop_seconds = 0.0
        #: A pod for which this is true runs, but is not Ready until it is false.
        self.keeps_unready = lambda pod: False
        #: Names of the nodes that report NotReady.
        self.broken_nodes = set()
        self._first_seen = {}
        self._written_versions = {}

    def reconcile(self):
        for node in self.mirror.all("nodes"):
            with tolerating_faults():
                self._report_node(node)
        for pod in filter(node_of, self.mirror.all("pods")):
            with tolerating_faults():
                self._tend(pod)

    def _report_node(self, node):
        status = str(name_of(node) not in self.broken_nodes)
        if condition_of(node, "Ready").get("status") != status:
            ready = {"type": "Ready", "status": status, "reason": "Kubelet", "message": ""}
            ready |= {"lastHeartbeatTime": timestamp(), "lastTransitionTime": timestamp()}
            self._set_status("nodes", node, {"conditions": [ready]})

    def _tend(self, pod):
        metadata, phase = pod["metadata"], pod["status"]["phase"]
        if is_deleting(pod):
            grace = metadata["deletionGracePeriodSeconds"]
            # An API server that dies in mid-deletion leaves the pod behind with a grace of 0.
            is_left_to_us = grace or not metadata.get("finalizers")
            if is_left_to_us and self._has_waited(pod, "stop", min(grace, self.stop_seconds)):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                self.api.delete("pods", metadata["name"], metadata["namespace"], **options)
        elif phase == "Running" and self._has_run_its_time(pod):
            self._set_status("pods", pod, _running_status(pod, False) | {"phase": "Succeeded"})
        elif phase == "Running" or (
            phase == "Pending" and self._has_waited(pod, "start", self.start_seconds)
        ):
            ready = not self.keeps_unready(pod)
            if phase == "Pending" or ready != has_condition(pod, "Ready"):
                self._set_status("pods", pod, _running_status(pod, ready))

    def _has_run_its_time(self, pod):
        seconds = annotations_of(pod).get(RUNS_FOR)
        return seconds is not None and self._has_waited(pod, "run", float(seconds))

    def _has_waited(self, pod, action, seconds):
        since = self._first_seen.setdefault((pod["metadata"]["uid"], action), time.monotonic())
        return time.monotonic() - since >= seconds

    def _set_status(self, plural, item, status):
        uid, version = item["metadata"]["uid"], item["metadata"]["resourceVersion"]
        if self._written_versions.get(uid) != version:
            body = {"metadata": {"resourceVersion": version}, "status": status}
            namespace = item["metadata"].get("namespace")
            options = {"subresource": "status", "style": "strategic-merge"}
            self.api.patch(plural, name_of(item), body, namespace, **options)
            self._written_versions[uid] = version


def _running_status(pod, ready):
    now = timestamp()
    states = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
    running = {"ready": ready, "started": True, "state": {"running": {"startedAt": now}}}
    return {
        "phase": "Running",
        "startTime": pod["status"].get("startTime", now),
        "conditions": [
            {"type": kind, "status": str(state), "lastTransitionTime": now}
            for kind, state in states.items()
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], **running}
            for each in pod["spec"]["containers"]
        ],
    }
