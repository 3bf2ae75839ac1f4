"""The chart on a real API server, and karpweb's processes under the accounts that it makes.

No container runs here. The tests start the same commands as processes, and stand in for Jobs.
"""

import base64
import json
import random
import subprocess

import pytest
import urllib3

from karpweb.core.model import keys
from tests.deploy.containers import containers_of
from tests.harness.api import ApiError
from tests.harness.chart import CHART
from tests.harness.fields import name_of
from tests.harness.manifests import manifest
from tests.harness.mirror import tolerating_faults
from tests.harness.processes import HOST, free_port, is_listening
from tests.harness.tools import REPOSITORY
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


def test_an_unreachable_webhook_is_tried_only_for_pods_that_ask_for_a_share(helm, kube):
    def is_tried(**metadata):
        spec = {"containers": [{"name": "main", "image": "example.invalid/app"}]}
        pod = manifest("v1", "Pod", "probe", "default", metadata=metadata, spec=spec)
        try:
            kube.api.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod)
        except ApiError as error:
            if "failed calling webhook" not in str(error):
                raise
            return True
        return False

    kind = "MutatingWebhookConfiguration"
    (hooks,) = (each for each in helm.render("webhook.enabled=true") if each["kind"] == kind)
    # With Fail, a refusal shows that the API server tried.
    nobody = {"url": f"https://{HOST}:{free_port()}/mutate"}
    hooks["webhooks"][0] |= {"clientConfig": nobody, "failurePolicy": "Fail"}
    kube.api.create(hooks)
    wait_until(lambda: is_tried(annotations={keys.SPOT_PERCENTAGE: "50"}))
    for key in (keys.SPOT_PERCENTAGE, keys.ON_DEMAND_BASE):
        assert is_tried(labels={key: "1"}) and is_tried(annotations={key: "1"}, labels={"a": "b"})
    assert not is_tried() and not is_tried(labels={"a": "b"}, annotations={"c": "d"})


def test_a_whole_regions_catalog_reaches_the_pod_unchanged(install, helm, kube, shell, tmp_path):
    prices = random.Random(1)
    rows = (
        f't{number}.large,2,8192,us-east-1{zone},{kind},{prices.random():.6f},"é {"x" * 30}"\n'
        for number in range(1400)
        for zone in "abcdef"
        for kind in ("spot", "on-demand")
    )
    text = "instance_type,vcpu,memory_mib,zone,capacity_type,usd_per_hour,note\n" + "".join(rows)
    assert len(text) > 2**20
    (path := tmp_path / "region.csv").write_text(text)
    helm.run("install", "karpweb", CHART, f"--set-file=catalog={path}", values=["existingSecret="])

    for each in kube.api.list("configmaps", "karpweb"):
        assert len(json.dumps(each)) < 256 * 2**10, "`kubectl apply` could not record it"
    setup, web = containers_of(kube, shell, kube.api.get("deployments", "karpweb-web", "karpweb"))
    assert (done := setup.run()).returncode == 0, done.stderr
    assert web.run("cat", "/tmp/catalog.csv").stdout == text


def test_a_remote_cluster_gets_no_pod_and_gives_the_rights_to_a_group(install, helm, kube):
    def may(verb, resource):
        spec = {"groups": ["fleet"], "resourceAttributes": {"verb": verb, "resource": resource}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return kube.api.request("POST", path, {"spec": spec})["status"]["allowed"]

    helm.run("install", "karpweb", CHART, "--set=remoteGroup=fleet")
    wait_until(lambda: may("watch", "pods"))
    assert not may("patch", "nodes")
    assert "kind: ServiceAccount" not in helm.run("get", "manifest", "karpweb")
    assert kube.api.list("deployments", "karpweb") == []
    helm.run("upgrade", "karpweb", CHART, values=["existingSecret=,remoteGroup=fleet", HOLDS])
    wait_until(lambda: may("patch", "nodes"))


@pytest.mark.long
def test_an_upgrade_from_the_first_release_reuses_its_values(install, helm, kube, tmp_path):
    archive = ["git", "archive", f"--output={tmp_path}/first.tar", "9cd64ec:deploy/helm"]
    if subprocess.run(archive, cwd=REPOSITORY, capture_output=True).returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "-xf", "first.tar"], cwd=tmp_path, check=True)

    def layout():
        deployments = kube.api.list("deployments", "karpweb")
        return {each["metadata"]["uid"]: each["spec"]["replicas"] for each in deployments}

    values = (HOLDS, DRIVE, "webhook.enabled=true")
    helm.run("install", "--no-hooks", "karpweb", tmp_path / "karpweb", values=values)
    before = layout()
    helm.run("upgrade", "--no-hooks", "--reuse-values", "karpweb", CHART)
    assert layout() == before and sum(before.values()) == 12
    assert kube.api.list("persistentvolumeclaims") == []
