import time

import pytest

from apps.capacity import spot
from apps.capacity.tasks import survey_cluster
from apps.clusters.services import store_snapshot
from karpweb.core.model import keys
from tests import builders as make
from tests.dashboard.scenes import staged, words

pytestmark = pytest.mark.django_db


def with_share(name):
    marks = {keys.SPOT_PERCENTAGE: "50"}
    return make.node("a"), make.deployment(name, "aa", annotations=marks)


@pytest.mark.parametrize(
    ("age_seconds", "shown"), [(30, "early"), (spot.FRESH_FOR.total_seconds() + 1, "late")]
)
def test_the_page_shows_a_workers_survey_only_while_it_is_recent(
    browser_as, monkeypatch, age_seconds, shown
):
    monkeypatch.setattr("apps.clusters.models.STALE_AFTER", 10 * spot.FRESH_FOR)
    cluster = staged(assessed=False)
    store_snapshot(cluster, make.cluster(*with_share("early"), taken_at=time.time() - age_seconds))
    survey_cluster(cluster.pk)
    surveyed_at = cluster.observed_at
    store_snapshot(cluster, make.cluster(*with_share("late"), taken_at=time.time()))
    response = browser_as("viewer").get("/strategies/")
    assert f"shop/Deployment/{shown} 50% spot 0 of 1" in words(response)
    stated = response.context["spot_summary"].observed_at
    assert stated == (surveyed_at if shown == "early" else cluster.observed_at)
