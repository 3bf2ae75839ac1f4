"""What a newcomer does with the demo, however it was installed."""

import re

from tests.harness.stack import ENDED

STEADY_LOAD = """
from apps.clusters.models import Cluster
from apps.clusters.simulated import SimulatedGateway, store_simulation
cluster = Cluster.objects.get()
store_simulation(cluster, SimulatedGateway(cluster).snapshot())
"""


def visit_the_pages(site):
    overview = site.log_in()
    assert overview.url == f"{site.url}/" and "simulated" in overview.text.lower()
    pages, assets = set(re.findall(r'<a [^>]*href="(/[a-z/-]*)"', overview.text)), set()
    assert len(pages) > 10
    for page in pages:
        reply = site.get(page)
        assert reply.ok, page
        assets |= set(re.findall(r'"(/static/[^"#]+)', reply.text))
    assert any("plotly" in asset for asset in assets)
    assert [asset for asset in assets if not site.get(asset).ok] == []


def hold_the_load_steady(site):
    """The demo's load follows the clock, and a new pod that takes a step's room cancels a run."""
    site.shell.run("shell", "-c", STEADY_LOAD)


def complete_a_run(site):
    site.use_token("operator")
    site.process.wait_for(lambda: site.get("/api/v1/nodes/").json().get("count"))
    hold_the_load_steady(site)
    reply = site.post("/api/v1/runs/", json={"nodepool": "default"})
    assert reply.status_code == 202, reply.text

    def ended():
        run = site.get(f"/api/v1/runs/{reply.json()['id']}/").json()
        return run["status"] in ENDED and run

    run = site.process.wait_for(ended)
    assert run["status"] == "succeeded" and run["realised_savings_per_hour"] > 0, run
