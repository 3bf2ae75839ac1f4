"""Two real control planes under one installation."""

import base64
import json
import re

import pytest
import requests

from tests.dashboard.scenes import words
from tests.harness.cluster import Kube
from tests.harness.control_plane import ControlPlane
from tests.harness.waiting import stays_true, wait_until

_LOG_IN = """
import django
django.setup()
from django.test import Client
from apps.accounts.models import User
client = Client()
client.force_login(User.objects.create(username="ada", grants=[{"role": "admin"}]))
(cookie,) = client.cookies.values()
print(cookie.key, cookie.value)
"""


@pytest.fixture
def second(control_plane, tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("second-control-plane"))
    try:
        with Kube(plane.start()) as cluster:
            yield cluster
    finally:
        plane.stop()


class Browser(requests.Session):
    def __init__(self, stack):
        super().__init__()
        self.trust_env, self.url = False, stack.url
        self.cookies.set(*stack.python("-c", _LOG_IN).stdout.split())

    def read(self, path):
        return words(self.get(self.url + path, timeout=60))

    def submit(self, path, **fields):
        form = self.get(self.url + path, timeout=60).text
        fields["csrfmiddlewaretoken"] = re.search(r'csrfmiddlewaretoken" value="(\w+)', form)[1]
        return words(self.post(self.url + path, fields, timeout=60))


def with_its_certificate(kube):
    config = json.loads(kube.kubeconfig.read_text())
    pem = base64.b64encode(kube.control_plane.certificate.read_bytes()).decode()
    server = {"server": kube.control_plane.server, "certificate-authority-data": pem}
    config["clusters"][0]["cluster"] = server
    return json.dumps(config)


def test_each_has_its_own_row_doctor_and_pauses(kube, second, stack):
    # The same names in both, so that a write to the wrong cluster would find its object.
    for cluster, nodes in ((kube, ["a", "b"]), (second, ["a", "b", "c"])):
        cluster.add_pool("default", consolidate_after="1h")
        cluster.add_nodes(nodes, "m5.xlarge")
    second.add_pool("batch")
    second.add_deployment("descheduler", on=["a"])
    stack.start(roles=("web", "observer"))
    browser = Browser(stack)

    def add(name, cluster):
        return browser.submit("/clusters/add/", name=name, kubeconfig=with_its_certificate(cluster))

    assert "already registered as default" in add("again", kube)
    assert "Added second" in add("second", second)
    wait_until(lambda: "second 3 nodes" in browser.read("/clusters/"), interval=0.5)
    page = browser.read("/clusters/")
    assert "default 2 nodes" in page and "no price for 3 nodes" in page
    assert f"Cost now over ${kube.cost_per_hour():.3f}/h" in page

    check_doctor(browser)

    stack.command("pause", "--cluster", "second")
    assert set(second.held_nodes()) == {"a", "b", "c"}
    stays_true(lambda: not kube.held_nodes(), 2)
    # The doctor asks for its rights with a POST, which stores nothing.
    assert {each.resource for each in kube.writes()} == {"selfsubjectaccessreviews"}
    assert kube.leftovers() == []
    statuses = stack.get("cluster-statuses/")["results"]
    states = {each["name"]: [pause["state"] for pause in each["pauses"]] for each in statuses}
    assert states == {"default": [], "second": ["holding"]}
    assert "still holds" in browser.submit("/clusters/second/remove/", name="second")

    assert len(stack.command("pause", "--every-cluster").stdout.split()) == 2
    assert set(kube.held_nodes()) == {"a", "b"}
    stack.command("resume", "--cluster", "default,second")
    wait_until(lambda: not kube.held_nodes() and not second.held_nodes())
    assert "Removed second" in browser.submit("/clusters/second/remove/", name="second")


def check_doctor(browser):
    first, second = browser.read("/doctor/"), browser.read("/doctor/?cluster=second")
    for only_there in ("batch: Nothing consolidates", "descheduler evicts pods", "No prices are"):
        assert only_there in second and only_there not in first
    assert "Every node has a price" in first
    # These come from the API server itself, by way of the kubeconfig that the page stored.
    assert "serves karpenter.sh/v1" in second and "may read, hold and drive" in second
    assert "All is well" in first and "2 warnings." in second, (first, second)
