"""Runs the containers of the chart's pods as processes, from what the API server holds.

Mounts become folders, the pod's account becomes a kubeconfig, and ports move to loopback.
"""

import base64
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness.fields import name_of
from tests.harness.mirror import tolerating_faults
from tests.harness.processes import HOST, Process
from tests.harness.waiting import wait_until
from tests.operations.fixtures import Site

NAMESPACE = "karpweb"


class Container:
    def __init__(self, kube, shell, pod, spec, scratch):
        self._kube, self._shell, self._spec, self._scratch = kube, shell, spec, scratch
        volumes = {each["name"]: each for each in pod["volumes"]}
        self._mounts = {
            each["mountPath"]: self._folder_of(volumes[each["name"]])
            for each in spec["volumeMounts"]
            if not each["mountPath"].startswith("/var/run/secrets")
        }
        # The image has this folder even where no volume is mounted.
        self._mounts.setdefault("/data", scratch / "data")
        # The database remembers the kubeconfig, so a Job gets the same one as karpweb's pods.
        self._kubeconfig = kube.kubeconfig_of_account("karpweb", NAMESPACE)
        (program := scratch / "karpweb").write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -m karpweb "$@"\n'
        )
        program.chmod(0o755)
        self._env = shell.env | {"PATH": f"{scratch}{os.pathsep}{os.defpath}"}
        self._env |= {each["name"]: self._value_of(each) for each in spec["env"]}

    def _folder_of(self, volume):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder = self._shell.folder / claim if claim else self._scratch / volume["name"]
        folder.mkdir(exist_ok=True)
        for source in volume.get("projected", {}).get("sources", ()):
            files = self._kube.api.get("configmaps", source["configMap"]["name"], NAMESPACE)
            for name, text in files["data"].items():
                (folder / name).write_text(text)
        return folder

    def _value_of(self, variable):
        if key := variable.get("valueFrom", {}).get("secretKeyRef"):
            secret = self._kube.api.get("secrets", key["name"], NAMESPACE)
            return base64.b64decode(secret["data"][key["key"]]).decode()
        return HOST if "valueFrom" in variable else self._here(variable.get("value", ""))

    def _here(self, word):
        replaced = {"--in-cluster": f"--kubeconfig={self._kubeconfig}", "--port=8000": "--port=0"}
        replaced["--host="] = f"--host={HOST}"
        mounts = rf"(?<![\w/])({'|'.join(self._mounts)})\b"
        return replaced.get(word) or re.sub(mounts, lambda at: str(self._mounts[at[0]]), word)

    def _command(self, words=()):
        own = [*self._spec.get("command", ["karpweb"]), *self._spec["args"]]
        return [self._here(word) for word in words or own]

    def run(self, *words, stdin=""):
        """Runs the container to its end, or `words` as `kubectl exec` would."""
        options = {"env": self._env, "cwd": self._scratch, "input": stdin, "timeout": 240}
        return subprocess.run(self._command(words), capture_output=True, text=True, **options)

    def serve(self):
        process = Process(self._command(), self._scratch / "pod.log", env=self._env)
        self._shell.started.append(process.start())
        return Site(self._shell, process)


def containers_of(kube, shell, owner):
    """Those of one new pod of a Deployment or a Job, init containers first."""
    pod, scratch = owner["spec"]["template"]["spec"], Path(tempfile.mkdtemp(dir=shell.folder))
    specs = [*pod.get("initContainers", ()), *pod["containers"]]
    return [Container(kube, shell, pod, spec, scratch) for spec in specs]


def start_web_pod(kube, shell):
    """Returns the container that serves, and its site."""
    *first, web = containers_of(kube, shell, kube.api.get("deployments", "karpweb-web", NAMESPACE))
    for container in first:
        done = container.run()
        assert done.returncode == 0, done.stderr
    return web, web.serve()


def run_jobs(kube, shell, process):
    """Runs each Job's container until Helm's `process` ends. Returns what each one did."""
    done = {}

    def finish_jobs():
        for job in kube.api.list("jobs", NAMESPACE):
            if name_of(job) not in done:
                done[name_of(job)] = containers_of(kube, shell, job)[0].run()
        for pod in kube.api.list("pods", NAMESPACE, labelSelector="job-name"):
            if result := done.get(pod["metadata"]["labels"]["job-name"]):
                status = {"status": {"phase": "Failed" if result.returncode else "Succeeded"}}
                with tolerating_faults():
                    kube.api.patch("pods", name_of(pod), status, NAMESPACE, subresource="status")
        return process.poll() is not None

    wait_until(finish_jobs, 240, interval=0.3)
    return list(done.values())
