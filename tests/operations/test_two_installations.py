"""Two installations, each with its own database, on one real API server."""

import shutil

import pytest

from tests.harness.waiting import stays_true, wait_until
from tests.operations.fixtures import Shell


@pytest.fixture
def second(tmp_path):
    (tmp_path / "second").mkdir()
    shell = Shell(tmp_path / "second")
    yield shell
    shell.close()


def holder_of(kube):
    lease = kube.api.get("leases", "karpweb", "kube-system")
    return lease and lease["spec"]["holderIdentity"]


def test_the_second_says_so_and_takes_over_when_the_first_dies(kube, shell, second):
    kube.add_pool(consolidate_after="1h")
    kube.add_nodes(["a"])
    policy = shell.folder / "policy.yaml"
    kind = "apiVersion: karpweb.io/v1\nkind: ConsolidationPolicy\n"
    policy.write_text(kind + "metadata: {name: default}\nspec: {mode: drive}\n")
    shell.run("setup", "--kubeconfig", kube.kubeconfig, "--policy", policy)
    backup = shutil.copytree(shell.data_dir, shell.folder / "backup")
    first = shell.start("observer", KARPWEB_PUBLIC_URL="https://first.example.com")
    first.wait_for(lambda: holder_of(kube) and kube.held_nodes())

    second.run("setup", "--kubeconfig", kube.kubeconfig)
    observer, site = second.start("observer"), second.serve("web")
    site.use_token()

    def notice():
        return site.get("/api/v1/clusters/default/").json()["other_installation"]

    assert "first.example.com" in wait_until(notice)
    assert "first.example.com" in second.run("doctor", expect=1).stdout
    token = site.session.headers["Authorization"].split()[1]
    arguments = ("pause", "--timeout", "1m")
    refusal = second.run(*arguments, expect=1, KARPWEB_URL=site.url, KARPWEB_TOKEN=token).stderr
    assert "unenforced" in refusal and "first.example.com" in refusal

    # A backup from before the Lease was taken is still the first installation.
    installation = holder_of(kube).partition("/")[0]
    first.kill()
    restored = shell.start("observer", KARPWEB_DATA_DIR=str(backup))
    restored.wait_for(lambda: "first.example.com" not in holder_of(kube))
    stays_true(lambda: holder_of(kube).startswith(installation), 3)

    restored.kill()
    wait_until(lambda: not notice(), 60)
    wait_until(lambda: not holder_of(kube).startswith(installation))
    observer.stop()
    assert holder_of(kube) is None
