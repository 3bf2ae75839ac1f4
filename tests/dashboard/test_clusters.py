"""The page of all clusters, and adding and removing one there."""

from datetime import timedelta

import pytest
from django.utils import timezone

from apps.accounts.models import AuditEntry
from apps.clusters.models import Cluster
from apps.policies.models import Pause
from apps.policies.pauses import create_pause
from apps.runs.models import PoolState
from karpweb.core.model import keys
from tests import builders as make
from tests.clusters.test_api import SECRET, kubeconfig
from tests.dashboard.scenes import XLARGE, shop, staged, words
from tests.insights.script import prices
from tests.rotation.scenes import MANAGED, drifted

pytestmark = pytest.mark.django_db


def statuses(client):
    return {
        each["name"]: each for each in client.get("/api/v1/cluster-statuses/").json()["results"]
    }


def problems(status):
    return " ".join(f"{each['severity']}: {each['message']}" for each in status["problems"])


def test_the_worst_come_first_and_no_unknown_figure_is_added_up(api_as, browser_as):
    staged(make.node("a"), make.deployment("big", "a", pod_spec=make.spec(3900)), name="a-full")
    staged(name="b-thin")
    unpriced = make.node("x", "m5.2xlarge", pool="other")
    staged(*shop(), unpriced, name="c-unpriced", catalog=prices())
    stale = staged(name="d-stale")
    Cluster.objects.filter(pk=stale.pk).update(
        observed_at=timezone.now() - timedelta(hours=1), error="Cannot reach <it>."
    )
    viewer = api_as("viewer")
    found = statuses(viewer)

    assert list(found) == ["d-stale", "c-unpriced", "b-thin", "a-full"]
    unknown = {"usd_per_hour": None, "known_usd_per_hour": 0}
    assert found["d-stale"]["cost"] == found["d-stale"]["possible_saving"] == unknown
    assert found["c-unpriced"]["cost"] == unknown | {
        "known_usd_per_hour": pytest.approx(6 * XLARGE)
    }
    assert found["b-thin"]["problems"] == [] and found["b-thin"]["evictions_last_day"] is None
    (pool,) = viewer.get("/api/v1/nodepools/?cluster=b-thin").json()["results"]
    saving = found["b-thin"]["possible_saving"]["usd_per_hour"]
    assert saving > 0 and saving == pytest.approx(pool["potential_savings_per_hour"])
    page = words(browser_as("viewer").get("/clusters/"))
    assert "Need attention 2 of 4" in page and "Cost now over $2.50/h" in page
    assert "The data is stale. Cannot reach <it>." in page and "no price for 1 node" in page


def test_pauses_breakers_and_rotations_show_on_their_own_cluster(api_as, browser_as):
    staged(name="calm")
    nodes = [drifted(make.node(name)) for name in "ab"]
    blocking = make.deployment("db", "a"), make.pdb("db", allowed=0)
    cluster = staged(*nodes, *blocking, name="prod", policy=make.policy(**MANAGED))
    create_pause(cluster, None, duration_seconds=3600, reason="deploy", owner="sam")
    Pause.objects.update(created_at=timezone.now() - timedelta(minutes=10))
    until = timezone.now() + timedelta(hours=1)
    PoolState.objects.create(cluster=cluster, nodepool="default", breaker_until=until)

    prod, calm = statuses(api_as("viewer")).values()
    assert prod["rotations"] == [{"nodepool": "default", "nodes_left": 2, "nodes_blocked": 1}]
    assert [each["state"] for each in prod["pauses"]] == ["unenforced"]
    assert prod["nodepools_by_mode"] == {"drive": 1}
    for text in ("error: A pause is not enforced", "error: default: ", "blocked on 1 node"):
        assert text in problems(prod)
    assert calm["pauses"] == calm["rotations"] == calm["problems"] == []
    assert "default: 2 left, 1 blocked" in words(browser_as("viewer").get("/clusters/"))


def test_a_limited_role_sees_and_sums_only_its_clusters(api_as, browser_as):
    staged(name="secret")
    staged(name="mine")
    assert list(statuses(api_as("viewer", clusters=["mine"]))) == ["mine"]
    page = browser_as("admin", clusters=["mine"]).get("/clusters/")
    assert "secret" not in page.text and "Cost now $1.15/h" in words(page)
    assert "Remove" in words(page) and "Add a cluster" not in words(page)
    # There is no cluster named `default` for the sidebar to lead to.
    assert 'href="/cost/?cluster=mine"' in page.text
    assert "Remove" not in words(browser_as("operator").get("/clusters/"))


def test_an_admin_adds_a_cluster_whose_credentials_are_then_never_shown(browser_as):
    admin = browser_as("admin")
    page = admin.post("/clusters/add/", {"name": "prod", "kubeconfig": kubeconfig()}, follow=True)
    assert "Added prod" in words(page) and "It has not been read yet" in words(page)
    assert SECRET not in page.text + Cluster.objects.get().kubeconfig
    entry = AuditEntry.objects.get(action="cluster.create")
    assert (entry.actor, entry.cluster) == (admin.actor, "prod")


@pytest.mark.parametrize(
    ("given", "field", "cause"),
    [
        ({"name": "Prod EU"}, "name", "lower-case"),
        ({"name": "taken"}, "name", "already"),
        ({"kubeconfig": kubeconfig(user={"exec": {"command": "aws"}})}, "kubeconfig", "`exec`"),
        ({"kubeconfig": kubeconfig(user={"tokenFile": "token"})}, "kubeconfig", "`tokenFile`"),
        ({"kubeconfig": "kubeconfig.yaml"}, "kubeconfig", "mapping"),
        ({"context": "other"}, "kubeconfig", "no context of that name"),
    ],
)
def test_a_refused_cluster_keeps_the_input_with_the_error_beside_its_field(
    browser_as, given, field, cause
):
    staged(name="taken", assessed=False)
    sent = {"name": "prod", "kubeconfig": kubeconfig(), "context": "it"} | given
    reply = browser_as("admin").post("/clusters/add/", sent)
    form = reply.context["form"]
    assert reply.status_code == 400 and "no-store" in reply["Cache-Control"]
    assert list(form.errors) == [field] and cause in form.errors[field][0]
    assert not form.errors[field][0].endswith("..")
    assert {name: form[name].value() for name in sent} == sent
    assert Cluster.objects.count() == 1


def test_removal_needs_the_name_and_is_refused_while_nodes_are_held(browser_as):
    staged(make.node("a", annotations={keys.HELD: "true"}), name="prod", assessed=False)
    admin = browser_as("admin")

    def remove(**fields):
        return words(admin.post("/clusters/prod/remove/", fields, follow=True))

    assert "Must be prod." in remove(name="other", force="on")
    assert "still holds Node a" in remove(name="prod") and Cluster.objects.exists()
    assert "Removed prod" in remove(name="prod", force="on") and not Cluster.objects.exists()
    assert AuditEntry.objects.get(action="cluster.delete").details == {"force": True}
