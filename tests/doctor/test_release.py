import pytest

from karpweb.core.model import keys
from tests.harness.chart import rules_of
from tests.harness.fields import annotations_of, taints_of
from tests.harness.stack import Installation
from tests.harness.waiting import wait_until

HOLD = {keys.DO_NOT_DISRUPT: "true", keys.HELD: "true"}
LAUNCHED = HOLD | {keys.RUN: "7"}
THEIR_TAINT = {"key": "dedicated", "effect": "PreferNoSchedule"}


@pytest.fixture
def karpweb(tmp_path):
    """With its database and broker down."""
    return Installation(tmp_path, "postgres://x@127.0.0.1:1/x", "redis://127.0.0.1:1", "k" * 64)


def replicas(kube):
    workloads = kube.api.list("deployments") + kube.api.list("replicasets")
    return [each["spec"]["replicas"] for each in workloads]


def test_release_takes_away_all_of_ours_and_nothing_of_theirs(kube, karpweb):
    kube.add_pool()
    kube.add_nodes(["held", "theirs", "kept", "draining"])
    kube.add_nodes(["used", "unused"], annotations=LAUNCHED)
    kube.karpenter.never_launches = True
    kube.add_claim("unlaunched", annotations=LAUNCHED)
    kube.annotate("nodes", "held", HOLD)
    kube.annotate("nodes", "theirs", {keys.DO_NOT_DISRUPT: "true"})
    kube.annotate("nodes", "kept", HOLD | {keys.KEEP: "true"})
    ours = [{"key": key, "value": "7", "effect": "NoSchedule"} for key in keys.OUR_TAINTS]
    kube.api.patch("nodes", "draining", {"spec": {"taints": [THEIR_TAINT, *ours]}})
    kube.add_deployment("surged", on=["used", "used"])
    kube.add_deployment("rescaled", on=["used"] * 3)
    for name in ("surged", "rescaled"):
        kube.api.patch("deployments", name, {"metadata": {"labels": {keys.SURGED: "7"}}}, "default")

    preview = karpweb.command("release", "--kubeconfig", kube.kubeconfig, "--dry-run")
    assert "would release Node held" in preview.stdout and kube.writes() == []
    karpweb.env["KUBECONFIG"] = str(kube.kubeconfig_of("karpweb-release"))
    done = karpweb.command("release")

    assert "Nothing of karpweb's is left on 127.0.0.1" in done.stdout
    assert "warning: NodePool default has consolidateAfter: Never" in done.stdout
    wait_until(lambda: len(kube.claims()) == 5)
    assert set(kube.nodes()) == {"held", "theirs", "kept", "draining", "used"}
    assert kube.leftovers() == [] and keys.KEEP in annotations_of(kube.nodes()["kept"])
    assert kube.held_nodes() == {"theirs", "kept"}
    assert taints_of(kube.nodes()["draining"]) == [THEIR_TAINT]
    wait_until(lambda: replicas(kube) == [3, 1, 3, 1])
    assert not (karpweb.folder / "data").exists()


def test_a_surge_of_the_first_release_is_undone(kube, karpweb):
    """Its annotation is copied to the ReplicaSet, which the chart's roles may not patch."""
    kube.add_pool()
    kube.add_deployment("web", on=kube.add_nodes(1) * 2)
    kube.annotate("deployments", "web", {keys.SURGED: "7"}, "default")
    wait_until(lambda: len(kube.leftovers()) == 2)
    kube.expects_forbidden = True

    karpweb.command("release", "--kubeconfig", kube.kubeconfig_of("karpweb-release"))

    wait_until(lambda: replicas(kube) == [1, 1])
    assert kube.leftovers() == [f"replicasets/web-placed: {keys.SURGED}"]
    assert kube.forbidden() == {"patch replicasets"}

    patch = {"apiGroups": ["apps"], "resources": ["replicasets"], "verbs": ["patch"]}
    karpweb.command("release", "--kubeconfig", kube.kubeconfig_with([*rules_of("read"), patch]))

    assert kube.leftovers() == [] and replicas(kube) == [1, 1]


def test_with_few_rights_it_lifts_what_it_may_and_names_the_rest(kube, karpweb):
    kube.add_pool()
    kube.add_nodes(["a"], annotations=LAUNCHED)
    rules = [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "patch"]},
        {"apiGroups": ["karpenter.sh"], "resources": ["nodeclaims"], "verbs": ["list"]},
    ]

    done = karpweb.command("release", "--kubeconfig", kube.kubeconfig_with(rules), check=False)

    assert done.returncode == 1
    assert "could not unmark NodeClaim a-claim" in done.stderr and "forbidden" in done.stderr
    assert list(kube.nodes()) == ["a"] and kube.held_nodes() == set()


def test_a_missing_kubeconfig_is_bad_input(karpweb):
    done = karpweb.command("release", "--kubeconfig", "nowhere.yaml", check=False)

    assert (done.returncode, done.stderr) == (2, "karpweb: nowhere.yaml: no such kubeconfig\n")
