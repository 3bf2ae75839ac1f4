"""A reservation is billed, and saves, only until it ends."""

import re
import time
from io import StringIO

import pytest
from django.core.management import call_command

from apps.clusters.services import register_cluster, store_catalog
from karpweb.core.policy import DAY, HOUR
from karpweb.files.snapshots import encode_snapshot
from tests import builders as b
from tests.capacity.scenes import pool, reservation, with_offerings
from tests.dashboard.scenes import staged, words


@pytest.mark.parametrize(
    ("hours", "fields", "usd"),
    [(48, {}, 48), (48, {"capacity_block": True}, 48), (-1, {}, 0), (9000, {}, 720)],
)
def test_idle_slots_cost_only_until_the_end(db, api_as, browser_as, hours, fields, usd):
    slots = reservation(2, usd_per_hour=0.5, ends_at=time.time() + hours * HOUR, **fields)
    store_catalog(
        register_cluster("default", connection="in-cluster"), with_offerings(b.CATALOG, slots)
    )
    shown = re.search(r"Idle slots cost \$([\d.]+)", browser_as("viewer").get("/prices/").text)
    assert float(shown[1]) == pytest.approx(usd, abs=0.1)
    prices = api_as("viewer").get("/api/v1/prices/").json()
    assert prices["reservations"][0]["idle_usd_next_30_days"] == pytest.approx(usd, abs=0.1)


def test_a_move_into_a_reservation_saves_only_until_it_ends(tmp_path):
    nodes = pool("on-demand", "reserved"), b.node("a", "m5.large"), b.deployment("web", ["a", "a"])
    catalog = with_offerings(b.CATALOG, reservation(1, ends_at=b.NOW + 2 * DAY))
    (path := tmp_path / "cluster.json").write_bytes(encode_snapshot(b.cluster(*nodes), catalog))
    call_command("plan", path, stdout=(out := StringIO()))
    assert f"Saves $0.096 an hour (100.0%), or ${0.096 * 48:.2f} in 30 days" in out.getvalue()


def test_the_overview_projects_such_a_saving_only_until_the_end(db, browser_as):
    nodes = pool("on-demand", "reserved"), b.node("a", "m5.large"), b.deployment("web", ["a", "a"])
    slot = reservation(1, ends_at=time.time() + 2 * DAY)
    staged(*nodes, catalog=with_offerings(b.CATALOG, slot))
    assert f"Projected: ${0.096 * 48:.2f} in 30 days" in words(browser_as("viewer").get("/"))


def test_an_ended_reservation_uses_no_commitment(db, api_as):
    catalog = with_offerings(b.CATALOG, reservation(2, ends_at=time.time() - 1))
    store_catalog(register_cluster("default", connection="in-cluster"), catalog)
    discount = api_as("admin").post("/api/v1/discounts/", {"percent": 10}).json()
    assert discount["used_usd_per_hour"] == 0
