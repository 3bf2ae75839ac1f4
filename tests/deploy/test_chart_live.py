"""The chart on a real API server, and karpweb's processes under the accounts that it makes.

No container runs here. The tests start the same commands as processes, and stand in for Jobs.
"""

import base64

import pytest
import urllib3

from tests.harness.chart import CHART
from tests.harness.fields import name_of
from tests.harness.mirror import tolerating_faults
from tests.harness.processes import HOST, free_port, is_listening
from tests.harness.waiting import stays_true, wait_until

pytestmark = pytest.mark.timeout(900)

HOLDS, DRIVE = "holds.enabled=true", "drive.enabled=true"
# So that the only run is the one that a test triggers.
CLOSED = [{"action": "deny", "from": "2020-01-01T00:00:00Z", "until": "2100-01-01T00:00:00Z"}]
NO_PODS = ",".join(
    f"processes.{name}.replicas=0" for name in ("web", "worker", "worker-heavy", "observer", "beat")
)


@pytest.fixture
def install(helm, kube):
    helm.env["KUBECONFIG"] = str(kube.kubeconfig_of("admin"))
    # Pods that break the strictest Pod Security Standard are refused here.
    kube.add_namespace("karpweb", labels={"pod-security.kubernetes.io/enforce": "restricted"})

    def install(*values):
        helm.run("upgrade", "--install", "--no-hooks", "karpweb", CHART, values=values)
        return kube.kubeconfig_of_account("karpweb", "karpweb")

    yield install
    helm.run("uninstall", "--ignore-not-found", "--no-hooks", "karpweb")


def thin_pool(kube, count=3):
    kube.add_pool()
    kube.add_nodes(count, "m5.xlarge")
    kube.add_deployment("web", on=list(kube.nodes()), cpu="200m", pdb={"maxUnavailable": 1})


def cluster_roles(kube):
    return {name_of(role) for role in kube.api.list("clusterroles")}


def run_hook(helm, kube, shell, *arguments, values=None):
    """Runs a Helm command, and does the work of each Job that it starts."""
    process, done = helm.start(*arguments, values=values), {}

    def finish_jobs():
        for job in kube.api.list("jobs", "karpweb"):
            if job["metadata"]["uid"] not in done:
                done[job["metadata"]["uid"]] = name_of(job)
                if name_of(job) == "karpweb-release":
                    kubeconfig = kube.kubeconfig_of_account("karpweb-release", "karpweb")
                    shell.run("release", "--kubeconfig", kubeconfig)
        for pod in kube.api.list("pods", "karpweb", labelSelector="job-name"):
            if pod["metadata"]["labels"]["job-name"] in done.values():
                status = {"status": {"phase": "Succeeded"}}
                with tolerating_faults():
                    kube.api.patch("pods", name_of(pod), status, "karpweb", subresource="status")
        return process.poll() is not None

    wait_until(finish_jobs, 240, interval=0.3)
    assert process.returncode == 0, process.communicate()
    return list(done.values())


def test_the_default_install_observes_without_one_write_and_says_that_a_pause_cannot_hold(
    install, kube, stack
):
    thin_pool(kube)
    stack.start(kubeconfig=install(NO_PODS))
    stack.apply_policy(mode="observe")
    run = stack.wait_for_run(stack.trigger(dry_run=True))
    assert run["plan"]["steps"], "there should have been something to do"
    stack.request("POST", "runs/", {"nodepool": "default"})
    kube.scale("web", 2)
    stays_true(lambda: not kube.writes(), 5)
    assert not kube.forbidden()

    kube.expects_forbidden = True
    pause = stack.post("pauses/", {"duration": "5m", "reason": "deploy"})["id"]
    wait_until(lambda: stack.get(f"pauses/{pause}/")["state"] == "unenforced")
    assert {write.status for write in kube.writes()} == {403}


def test_the_drive_account_holds_and_replaces_nodes_and_uninstalling_releases_them(
    install, helm, kube, stack, shell
):
    thin_pool(kube)
    other_roles = cluster_roles(kube)
    stack.start(kubeconfig=install(NO_PODS, HOLDS, DRIVE))
    stack.apply_policy(mode="drive", windows=CLOSED)
    run = stack.wait_for_run(stack.trigger(ignore_windows=True))
    assert run["status"] == "succeeded", run
    assert len(kube.evictions()) == 3 and kube.witness.claims_created
    assert kube.writes(resource="events")
    stack.pause()
    assert kube.held_nodes()
    assert not kube.forbidden()

    # The observer is left running, as a pod that is slow to stop would be.
    kube.expects_forbidden = True
    assert run_hook(helm, kube, shell, "uninstall", "karpweb") == ["karpweb-release"]
    stays_true(lambda: not kube.leftovers() and not kube.held_nodes(), 3)
    assert cluster_roles(kube) == other_roles


@pytest.mark.long
def test_with_every_right_observe_mode_still_writes_nothing(install, kube, stack):
    thin_pool(kube)
    stack.start(kubeconfig=install(NO_PODS, HOLDS, DRIVE))
    stack.apply_policy(mode="observe", interval="1s")
    assert stack.wait_for_run(stack.trigger(dry_run=True))["plan"]["steps"]
    stack.request("POST", "runs/", {"nodepool": "default"})
    kube.add_node("late")
    kube.scale("web", 1)
    stays_true(lambda: not kube.writes(), 70)


@pytest.mark.long
def test_the_upgrade_that_turns_holds_off_lifts_them(install, helm, kube, stack, shell):
    thin_pool(kube)
    stack.start(kubeconfig=install(NO_PODS, HOLDS))
    stack.pause()
    kube.expects_forbidden = True
    jobs = run_hook(helm, kube, shell, "upgrade", "karpweb", CHART, values=[NO_PODS])
    assert jobs == ["karpweb-setup", "karpweb-release"]
    assert not kube.leftovers()
    assert run_hook(helm, kube, shell, "upgrade", "karpweb", CHART, values=[NO_PODS]) == jobs[:1]


@pytest.mark.long
def test_karpweb_drains_the_nodes_that_its_own_pods_are_on(install, kube, stack):
    kube.add_pool()
    kube.add_nodes(3, "m5.2xlarge")
    kubeconfig = install(HOLDS, DRIVE)
    wait_until(lambda: len(kube.pods(namespace="karpweb", ready=True)) == 10)
    stack.start(kubeconfig=kubeconfig)
    stack.apply_policy(mode="drive", windows=CLOSED)
    run_id, seen = stack.trigger(ignore_windows=True), set()

    def restart_what_was_evicted():
        for eviction in kube.evictions():
            role = eviction.name.split("-")[1]
            if eviction.name not in seen and role != "web":
                stack[role].stop()
                stack[role].start()
            seen.add(eviction.name)
        return stack.get(f"runs/{run_id}/")["finished_at"]

    wait_until(restart_what_was_evicted, 280, what=stack.logs, interval=0.5)
    assert stack.get(f"runs/{run_id}/")["status"] == "succeeded"
    assert any("worker" in name for name in seen) and any("observer" in name for name in seen)
    assert not kube.witness.pdb_breaches and not kube.tainted_nodes()


def test_the_api_server_accepts_everything_and_the_webhook_starts_under_its_account(
    install, helm, kube, shell
):
    everything = (HOLDS, DRIVE, "drive.surge=true", "webhook.enabled=true", "ingress.enabled=true")
    values = (*everything, "publicUrl=https://karpweb.example.com")
    install(*values)
    wait_until(lambda: len(kube.pods(namespace="karpweb")) == 12)
    secret = kube.api.get("secrets", "karpweb-webhook", "karpweb")["data"]
    install(*values)
    assert kube.api.get("secrets", "karpweb-webhook", "karpweb")["data"] == secret

    for name, content in secret.items():
        (shell.folder / name).write_bytes(base64.b64decode(content))
    port, kubeconfig = free_port(), kube.kubeconfig_of_account("karpweb-webhook", "karpweb")
    files = ("--cert=tls.crt", "--key=tls.key", f"--kubeconfig={kubeconfig}")
    webhook = shell.start("webhook", *files, f"--port={port}")
    # As the API server would: by the Service's name, trusting only the chart's authority.
    names = dict.fromkeys(("server_hostname", "assert_hostname"), "karpweb-webhook.karpweb.svc")
    pool = urllib3.HTTPSConnectionPool(HOST, port, ca_certs=str(shell.folder / "ca.crt"), **names)
    webhook.wait_for(lambda: is_listening(port) and pool.request("GET", "/readyz").status == 200)
