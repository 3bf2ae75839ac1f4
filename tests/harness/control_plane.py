"""A real etcd, API server, controller manager and scheduler on loopback, with RBAC on."""

import json
import os
import secrets
import time
from datetime import datetime
from typing import NamedTuple

from tests.harness.api import TRANSPORT_ERRORS, Api, ApiError, path_of
from tests.harness.certificates import write_certificate, write_key
from tests.harness.chart import Helm, access_manifests
from tests.harness.crds import karpenter_definitions
from tests.harness.manifests import manifest
from tests.harness.processes import HOST, Process, free_port
from tests.harness.tools import locate

COMPONENTS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
# The tests and the stand-ins may do anything. They have their own names for the audit log.
ADMINS = ("admin", "karpenter", "kubelet", "controllers")
# Not `karpweb`, where the tests of the chart install and uninstall it.
ACCOUNTS_NAMESPACE = "platform"
WRITE_VERBS = ["create", "update", "patch", "delete", "deletecollection"]
CONTROLLERS = """cronjob daemonset deployment disruption garbagecollector job namespace
    nodelifecycle podgc replicaset resourcequota serviceaccount statefulset
    taint-eviction-controller persistentvolume-binder pvc-protection pv-protection"""
PODS = {"group": "", "resources": ["pods"]}
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [
        {"level": "Metadata", "users": ["controllers"], "verbs": ["delete"], "resources": [PODS]},
        {"level": "None", "users": ["kubelet", "controllers", "system:apiserver"]},
        {"level": "Request", "verbs": WRITE_VERBS},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
    ],
}
PACKING_SCHEDULER = "most-allocated"
PACKING = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
SCHEDULING = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "leaderElection": {"leaderElect": False},
    "profiles": [
        {"schedulerName": "default-scheduler"},
        {"schedulerName": PACKING_SCHEDULER, "pluginConfig": [PACKING]},
    ],
}


class Request(NamedTuple):
    """One request in the audit log. `resource` is such as "nodes" or "pods/eviction"."""

    at: float
    user: str
    verb: str
    resource: str
    namespace: str
    name: str
    status: int
    body: object
    #: RBAC refused it. An admission plugin may answer 403 too.
    forbidden: bool

    def is_by(self, user):
        """Only karpweb acts under ServiceAccounts, so "karpweb" stands for all of them."""
        if user == "karpweb":
            return self.user.startswith("system:serviceaccount:")
        return user in (None, self.user)


class ControlPlane:
    def __init__(self, folder, definitions=None):
        self._programs = {name: locate(name) for name in COMPONENTS}
        self._helm = Helm(locate("helm"), folder, ACCOUNTS_NAMESPACE)
        self._definitions = karpenter_definitions() if definitions is None else definitions
        self._tokens = {user: secrets.token_hex(24) for user in ADMINS}
        self.folder, self.port, self.processes = folder, free_port(), {}
        self.server = f"https://{HOST}:{self.port}"
        # The API server sends what it proxies to a Service to this port, and never to a pod's IP.
        self.pod_network_port = free_port()
        # A webhook on loopback can serve this certificate too, and give it as its caBundle.
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"
        write_certificate(self.certificate, self.key)
        write_key(folder / "accounts.key")
        rows = [f"{token},{user},{user},system:masters\n" for user, token in self._tokens.items()]
        (folder / "tokens.csv").write_text("".join(rows))
        (folder / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
        self.api = self.api_as("admin")
        self._restarts = []

    def api_as(self, user):
        return Api(self.port, self.certificate, self.token_of(user))

    def token_of(self, user):
        """Of an admin, or of the chart's `karpweb`, `karpweb-release` or `karpweb-webhook`."""
        return self._tokens.get(user) or self.token_of_account(user, ACCOUNTS_NAMESPACE)

    def token_of_account(self, name, namespace):
        path = path_of("serviceaccounts", name, namespace) + "/token"
        body = {"spec": {"expirationSeconds": 86400}}
        return self.api.request("POST", path, body)["status"]["token"]

    def kubeconfig_of(self, user):
        return self.write_kubeconfig(user, {"token": self.token_of(user)})

    def write_kubeconfig(self, name, credentials, server=None):
        cluster = {"server": server or self.server, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": credentials}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config, indent=2))
        return path

    def start(self):
        client, peer = (f"http://{HOST}:{free_port()}" for _ in range(2))
        # Before 3.4.31, etcd cannot report a watch's progress on request, so it must do so unasked.
        self._spawn(
            "etcd",
            f"""--name=default --data-dir=etcd
            --experimental-watch-progress-notify-interval=1s
            --listen-client-urls={client} --advertise-client-urls={client} --listen-peer-urls={peer}
            --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}""",
        )
        # The Service range is loopback, so a webhook given by Service is never dialled elsewhere.
        self._spawn(
            "kube-apiserver",
            f"""--etcd-servers={client} --secure-port={self.port} --bind-address={HOST}
            --advertise-address={HOST} --endpoint-reconciler-type=none
            --service-cluster-ip-range=127.96.0.0/16 --kubelet-preferred-address-types=InternalIP
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv
            --authorization-mode=RBAC --anonymous-auth=false --profiling=false
            --service-account-issuer={self.server} --service-account-key-file=accounts.key
            --service-account-signing-key-file=accounts.key
            --audit-policy-file=audit-policy.json --audit-log-path=audit.log
            --audit-log-maxsize=10000""",
        )
        self._wait_for("/readyz")
        for definition in self._definitions:
            self.api.create(definition)
        self.api.create(manifest("v1", "Namespace", ACCOUNTS_NAMESPACE))
        for each in access_manifests(self._helm):
            self.api.create(each)
        self._start_controllers()
        for definition in self._definitions:
            self._wait_for(path_of_definition(definition))
        return self

    def _start_controllers(self):
        client = f"""--kubeconfig={self.kubeconfig_of("controllers").name} --secure-port=0
            --leader-elect=false --kube-api-qps=300 --kube-api-burst=600"""
        # The long grace period spares the kubelet's stand-in from sending heartbeats.
        self._spawn(
            "kube-controller-manager",
            f"""{client} --controllers={",".join(CONTROLLERS.split())}
            --node-monitor-grace-period=48h --node-startup-grace-period=48h
            --pvclaimbinder-sync-period=1s --flex-volume-plugin-dir=flexvolume""",
        )
        connection = {"kubeconfig": "controllers.kubeconfig", "qps": 300, "burst": 600}
        scheduling = SCHEDULING | {"clientConnection": connection}
        (self.folder / "scheduler.json").write_text(json.dumps(scheduling))
        self._spawn("kube-scheduler", "--config=scheduler.json --secure-port=0")
        self._wait_for(path_of("serviceaccounts", "default", "default"))

    def _spawn(self, name, flags):
        # Proxy and ETCD_* variables would redirect the components, so they get next to nothing.
        environment = {"PATH": os.defpath, "HOME": str(self.folder), "GOGC": "200"}
        environment["HTTP_PROXY"] = f"http://{HOST}:{self.pod_network_port}"
        command, log = [self._programs[name], *flags.split()], self.folder / f"{name}.log"
        self.processes[name] = Process(command, log, cwd=self.folder, env=environment).start()

    def _wait_for(self, path):
        def answers():
            for name, process in self.processes.items():
                assert process.is_running, f"{name} ended:\n{process.log(3000)}"
            try:
                return self.api.request("GET", path)
            except (ApiError, *TRANSPORT_ERRORS):
                return None

        self.processes["kube-apiserver"].wait_for(answers)

    def stop_api_server(self):
        self.processes["kube-apiserver"].kill()

    def start_api_server(self):
        """Also restarts the controllers, which would otherwise back off for up to a minute."""
        if not self.processes["kube-apiserver"].is_running:
            started_at = time.time()
            self.processes["kube-apiserver"].start()
            self._wait_for("/readyz")
            self._restarts.append((started_at, time.time()))
            for name in ("kube-controller-manager", "kube-scheduler"):
                self.processes[name].restart()

    def was_starting_at(self, moment):
        """Until it is ready the API server knows no roles, and refuses all but admins."""
        return any(start <= moment <= ready for start, ready in self._restarts)

    def restart_api_server(self):
        self.stop_api_server()
        self.start_api_server()

    def stop(self):
        for process in reversed(self.processes.values()):
            process.kill()

    def audit_position(self):
        return (self.folder / "audit.log").stat().st_size

    def requests_since(self, position):
        with (self.folder / "audit.log").open("rb") as log:
            log.seek(position)
            lines = [line for line in log if line.startswith(b'{"kind"') and line.endswith(b"}\n")]
        return [_as_request(json.loads(line)) for line in lines]


def path_of_definition(definition):
    spec = definition["spec"]
    return f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"


def _as_request(entry):
    target = entry.get("objectRef", {})
    return Request(
        at=datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp(),
        user=entry["user"].get("username", ""),
        verb=entry["verb"],
        resource="/".join(filter(None, (target.get("resource"), target.get("subresource")))),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        status=entry.get("responseStatus", {}).get("code", 0),
        body=entry.get("requestObject"),
        forbidden=entry.get("annotations", {}).get("authorization.k8s.io/decision") == "forbid",
    )
