"""The rendered chart, without a cluster."""

import gzip
import json
import shutil
import tomllib
from pathlib import Path

import pytest
import yaml
from django.core.management import get_commands, load_command_class

from karpweb.core.doctor.facts import Ability
from karpweb.kube.inspection import RIGHTS
from karpweb.kube.resources import RESOURCES
from tests.harness.chart import CHART
from tests.harness.tools import REPOSITORY

EVERYTHING = (
    "holds.enabled=true,drive.enabled=true,drive.surge=true,webhook.enabled=true",
    "steering.enabled=true",
    "monitoring.enabled=true,ingress.enabled=true,publicUrl=https://karpweb.example.com",
    "policies=x,catalog=y,grafana.enabled=true",
)
EMBEDDED = "existingSecret="


def rights_in(rules):
    return {
        (verb, group, resource)
        for rule in rules
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def all_rights(objects):
    return rights_in(
        rule for each in objects if "Role" in each["kind"] for rule in each.get("rules", ())
    )


def pod_specs(objects):
    return [
        each["spec"]["template"]["spec"]
        for each in objects
        if each["kind"] in ("Deployment", "Job")
    ]


@pytest.mark.parametrize(
    "values", [(), (*EVERYTHING, EMBEDDED), (*EVERYTHING, "webhook.certManager=true")]
)
def test_the_chart_passes_lint(helm, values):
    assert "0 chart(s) failed" in helm.run("lint", "--strict", CHART, values=values)


@pytest.mark.parametrize("values", [(), (EMBEDDED,)])
def test_by_default_nothing_may_write_not_even_a_hook(helm, values):
    assert {verb for verb, _, _ in all_rights(helm.render(*values))} == {"get", "list", "watch"}


def test_no_option_reaches_secrets_or_writes_a_nodepool_or_deletes_a_pod(helm):
    for verb, group, resource in all_rights(helm.render(*EVERYTHING)):
        assert "*" not in (verb, group, resource)
        assert resource not in ("secrets", "configmaps")
        assert resource != "nodepools" or verb in ("list", "watch")
        assert verb != "delete" or resource in ("nodeclaims", "leases")


def test_only_our_own_lease_may_be_written_and_only_in_kube_system(helm):
    granted = {
        (role["kind"], role["metadata"].get("namespace"), *rule["resourceNames"])
        for role in helm.render(*EVERYTHING)
        for rule in role.get("rules", ())
        if "leases" in rule["resources"] and rule["verbs"] != ["get"]
    }
    assert granted == {("Role", "kube-system", "karpweb")}


@pytest.mark.parametrize(
    ("role", "ability"),
    [
        ("holds", Ability.HOLD),
        ("drive", Ability.DRIVE),
        ("surge", Ability.SURGE),
        ("steering", Ability.STEER),
        ("lease", Ability.LEASE),
    ],
)
def test_each_opt_in_grants_exactly_what_the_doctor_asks_for(role, ability):
    def granted(name):
        return rights_in(yaml.safe_load((CHART / f"files/rbac/{name}.yaml").read_text()))

    needed = {
        (right.verb, RESOURCES[right.kind].group, str(right).split()[1])
        for right in RIGHTS
        if right.ability in (ability, Ability.READ)
    }
    assert needed - granted("read") == granted(role)


@pytest.mark.parametrize(("values", "count"), [(EVERYTHING, 8), ((*EVERYTHING, EMBEDDED), 5)])
def test_every_container_is_unprivileged_and_runs_a_command_that_exists(helm, values, count):
    specs = pod_specs(helm.render(*values))
    containers = [
        c for spec in specs for c in (*spec.get("initContainers", ()), *spec["containers"])
    ]
    assert len(containers) == count
    assert all(spec["securityContext"]["runAsNonRoot"] for spec in specs)
    for container in containers:
        assert container["securityContext"]["readOnlyRootFilesystem"]
        name, *arguments = container["args"]
        command = load_command_class(get_commands()[name], name)
        options = command.create_parser("karpweb", name).parse_args(arguments)
        assert getattr(options, "host", "") == "", "a server must listen in both IP families"


def test_the_first_releases_values_alone_still_give_ten_pods_and_no_volume(helm, tmp_path):
    """Under --reuse-values, Helm puts the old chart's values in place of the new chart's."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(Path(__file__).with_name("values-0.1.0.yaml"), chart / "values.yaml")
    old_opt_ins = EVERYTHING[0], EVERYTHING[2], "policies=x,catalog=y"
    for values, pods in (((), 10), (old_opt_ins, 12)):
        objects = helm.render(*values, chart=chart)
        assert (
            sum(each["spec"]["replicas"] for each in objects if each["kind"] == "Deployment")
            == pods
        )
        assert "PersistentVolumeClaim" not in {each["kind"] for each in objects}
        assert pod_specs(objects) == pod_specs(helm.render(*values))


def test_a_claim_of_your_own_replaces_the_charts_and_a_secret_adds_settings(helm):
    objects = helm.render(EMBEDDED, "embedded.existingClaim=mine,extraSecret=slack")
    assert "PersistentVolumeClaim" not in {each["kind"] for each in objects}
    pod, _check = pod_specs(objects)
    assert pod["volumes"][1]["persistentVolumeClaim"] == {"claimName": "mine"}
    assert pod["containers"][0]["envFrom"] == [{"secretRef": {"name": "slack"}}]


def test_a_catalog_can_be_the_list_prices_and_cannot_be_gzipped(helm, tmp_path):
    job = pod_specs(helm.render("catalog=aws-list:eu-west-1"))[-1]
    assert job["containers"][0]["args"][-1] == "--catalog=aws-list:eu-west-1"
    (path := tmp_path / "prices.csv.gz").write_bytes(gzip.compress(b"instance_type"))
    with pytest.raises(ValueError, match="catalog is gzipped"):
        helm.run("template", CHART, f"--set-file=catalog={path}", values=())


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("image.repository=", "image.repository is required"),
        ("remoteGroup=karpweb", "takes no existingSecret"),
        ("existingSecret=,embedded.size=big", "size"),
        ("drive.enabled=true", "needs holds.enabled"),
        ("hold.enabled=true", "hold"),
        ("ingress.enabled=true", "needs publicUrl"),
    ],
)
def test_values_that_cannot_work_are_refused(helm, values, cause):
    with pytest.raises(ValueError, match=cause):
        helm.render(values)


def test_a_map_in_env_becomes_json(helm):
    spec, *_ = pod_specs(helm.render("env.KARPWEB_OIDC_GROUP_ROLES.sre=admin"))
    env = {each["name"]: each.get("value") for each in spec["containers"][0]["env"]}
    assert json.loads(env["KARPWEB_OIDC_GROUP_ROLES"]) == {"sre": "admin"}


def test_the_chart_installs_this_version():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]
