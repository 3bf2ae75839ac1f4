"""The rendered chart, without a cluster."""

import json
import tomllib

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
    "policies=x,catalog=y",
)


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


@pytest.mark.parametrize("values", [(), EVERYTHING, (*EVERYTHING, "webhook.certManager=true")])
def test_the_chart_passes_lint(helm, values):
    assert "0 chart(s) failed" in helm.run("lint", "--strict", CHART, values=values)


def test_by_default_nothing_may_write_not_even_a_hook(helm):
    assert {verb for verb, _, _ in all_rights(helm.render())} == {"get", "list", "watch"}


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


def test_every_container_is_unprivileged_and_runs_a_command_that_exists(helm):
    specs = pod_specs(helm.render(*EVERYTHING))
    assert len(specs) == 8
    for spec in specs:
        (container,) = spec["containers"]
        assert spec["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        name, *arguments = container["args"]
        command = load_command_class(get_commands()[name], name)
        command.create_parser("karpweb", name).parse_args(arguments)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("existingSecret=", "existingSecret is required"),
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
