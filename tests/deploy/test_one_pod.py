"""The chart's default, one pod on a volume, by the install guide's own commands."""

import argparse
import re
import subprocess

import pytest

from tests.deploy.containers import NAMESPACE, run_jobs, start_web_pod
from tests.deploy.guide import Guide, commands_under
from tests.harness.chart import CHART
from tests.harness.fields import labels_of, name_of
from tests.harness.karpenter_service import karpenter_service
from tests.harness.manifests import manifest
from tests.harness.waiting import wait_until
from tests.offline.test_live_plan import metrics

pytestmark = pytest.mark.timeout(900)

EMBEDDED = "existingSecret="
POLICY = "{apiVersion: karpweb.io/v2, kind: ConsolidationPolicy, metadata: {name: default}, spec: "


def add_storage_class(kube, name, provisioner="kubernetes.io/aws-ebs", *, is_default=False):
    annotations = {"storageclass.kubernetes.io/is-default-class": str(is_default).lower()}
    fields = {"metadata": {"annotations": annotations}, "provisioner": provisioner}
    kube.api.create(manifest("storage.k8s.io/v1", "StorageClass", name, **fields))


class Installation:
    def __init__(self, kube, shell, helm):
        self.kube, self.shell, self.helm = kube, shell, helm
        self.web = self.site = self.forwarded = None

    def restart(self):
        if self.site:
            self.site.process.stop()
        self.web, self.site = start_web_pod(self.kube, self.shell)

    def kubelet(self, words, stdin):
        parser = argparse.ArgumentParser(exit_on_error=False)
        parser.add_argument("-n", choices=[NAMESPACE])
        parser.add_argument("-i", action="store_true")
        own = words[: words.index("--")] if "--" in words else words
        verb, target, *ports = parser.parse_known_args(own)[1]
        if not self.site:
            self.restart()
        if verb == "exec":
            assert target == "deploy/karpweb-web"
            return self.web.run(*words[len(own) + 1 :], stdin=stdin)
        service = self.kube.api.get("services", target.removeprefix("service/"), NAMESPACE)["spec"]
        (pod,) = self.kube.pods(namespace=NAMESPACE, ready=True)
        assert service["selector"].items() <= labels_of(pod).items()
        assert ports == [f"8000:{service['ports'][0]['port']}"]
        self.forwarded = self.site
        return subprocess.CompletedProcess(words, 0, "", "")

    def follow(self, guide, heading, **env):
        process = guide.start(heading, **env)
        run_jobs(self.kube, self.shell, process)
        output, errors = process.communicate()
        assert process.returncode == 0, output + errors
        return output

    def upgrade(self, *options):
        """Returns Helm's exit code, and what its Jobs did."""
        process = self.helm.start("upgrade", "karpweb", CHART, "--reuse-values", *options)
        jobs = run_jobs(self.kube, self.shell, process)
        process.communicate()
        return process.returncode, jobs


@pytest.fixture
def installation(kube, shell, helm):
    """A cluster with storage as a new EKS one has it: one class, which is not the default."""
    helm.env["KUBECONFIG"] = str(kube.kubeconfig_of("admin"))
    kube.add_namespace(NAMESPACE, labels={"pod-security.kubernetes.io/enforce": "restricted"})
    kube.add_pool()
    kube.add_nodes(2, "m5.xlarge")
    add_storage_class(kube, "gp2")
    disk = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"]}
    disk |= {"storageClassName": "gp2", "hostPath": {"path": "/unused"}}
    kube.api.create(manifest("v1", "PersistentVolume", "disk", spec=disk))
    yield Installation(kube, shell, helm)
    shell.close()
    helm.run("uninstall", "--ignore-not-found", "--no-hooks", "karpweb")
    kube.api.delete("secrets", "karpweb", NAMESPACE)


@pytest.fixture
def guide(installation, helm, program, tmp_path):
    with Guide(tmp_path, helm.env, program("kubectl"), installation.kubelet) as guide:
        yield guide


def test_three_commands_reach_a_dashboard_with_prices(installation, guide, kube):
    commands = commands_under("One pod").splitlines()
    assert len(commands) == 3
    with karpenter_service(kube, [metrics(usd=0.2)]):
        output = installation.follow(guide, "One pod")
    assert all(command in output for command in commands[1:]), "the chart tells how to log in"

    site = installation.forwarded
    assert site.log_in("admin", output.split()[-1]).url == f"{site.url}/"
    assert 'nodepool="default"} 0.4\n' in site.get("/metrics").text
    assert "Password" not in site.process.log()
    assert kube.writes() == []


def test_the_claim_takes_the_default_class_or_asks_for_one(installation, helm, kube):
    def chosen():
        text = helm.run("install", "karpweb", CHART, "--dry-run=server", values=[EMBEDDED])
        return re.findall(r'storageClassName: "(.*)"', text)

    add_storage_class(kube, "efs", "efs.csi.aws.com")
    assert chosen() == ["gp2"]
    add_storage_class(kube, "gp3", "ebs.csi.aws.com")
    with pytest.raises(ValueError, match=r"embedded\.storageClass is required.*efs, gp2, gp3"):
        chosen()
    add_storage_class(kube, "usual", is_default=True)
    assert chosen() == []


@pytest.mark.long
def test_an_upgrade_keeps_logins_applies_its_files_once_and_refuses_bad_ones(
    installation, guide, kube, tmp_path
):
    def interval():
        return re.search(r"interval: (\S+)", installation.web.run("karpweb", "export").stdout)[1]

    password = installation.follow(guide, "One pod").split()[-1]
    installation.site.log_in("admin", password)
    cookies = installation.site.session.cookies

    (policy := tmp_path / "policy.yaml").write_text(POLICY + "{interval: 7m}}")
    assert installation.upgrade(f"--set-file=policies={policy}")[0] == 0
    installation.restart()
    installation.site.session.cookies = cookies
    assert installation.site.get("/api/v1/nodes/").json()["count"] == 2
    assert interval() == "7m"

    installation.web.run("karpweb", "apply", "-f", "-", stdin=POLICY + "{interval: 9m}}")
    installation.restart()
    assert interval() == "9m"

    before = kube.api.get("deployments", "karpweb-web", NAMESPACE)["spec"]
    policy.write_text(POLICY + "{interval: often}}")
    code, (check,) = installation.upgrade(f"--set-file=policies={policy}")
    assert code and "interval" in check.stderr
    assert kube.api.get("deployments", "karpweb-web", NAMESPACE)["spec"] == before

    # No kubelet ends the pod's process, which would go on asking without its rights.
    installation.site.process.stop()
    installation.helm.run("uninstall", "karpweb")
    claim = kube.api.get("persistentvolumeclaims", "karpweb-data", NAMESPACE)
    assert "deletionTimestamp" not in claim["metadata"]


@pytest.mark.long
def test_the_guide_moves_a_running_installation_to_postgresql(
    installation, guide, helm, kube, postgres_url, redis_url
):
    password = installation.follow(guide, "One pod").split()[-1]
    installation.site.log_in("admin", password)
    cookies = installation.site.session.cookies
    installation.web.run("karpweb", "apply", "-f", "-", stdin=POLICY + "{interval: 9m}}")

    urls = {"DATABASE_URL": postgres_url, "REDIS_URL": redis_url}
    installation.follow(guide, "Moving to PostgreSQL", **urls)
    wait_until(lambda: len(kube.pods(namespace=NAMESPACE, ready=True)) == 10)
    assert [name_of(each) for each in kube.api.list("persistentvolumeclaims")] == ["karpweb-data"]
    web = kube.api.get("deployments", "karpweb-web", NAMESPACE)
    assert web["spec"]["strategy"]["type"] == "RollingUpdate"

    installation.restart()
    installation.site.session.cookies = cookies
    assert installation.site.get("/api/v1/nodes/").json()["count"] == 2
    assert "interval: 9m" in installation.web.run("karpweb", "export").stdout
    with pytest.raises(ValueError, match="this release runs on PostgreSQL"):
        helm.run("upgrade", "karpweb", CHART, values=[EMBEDDED])
    # The guide's stop asks for holds, which the default install has no right to write.
    kube.expects_forbidden = True
    assert kube.forbidden() <= {"patch nodes", "update leases"}
