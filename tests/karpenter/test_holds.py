"""What a hold does and does not stop in Karpenter's own controller. The docs rest on these."""

import pytest

from karpweb.core.model import keys
from tests.harness import manifests
from tests.harness.fields import has_condition
from tests.harness.waiting import stays_true, wait_until

pytestmark = pytest.mark.karpenter

HOLD, NO_HOLD = {keys.DO_NOT_DISRUPT: "true"}, {keys.DO_NOT_DISRUPT: None}


def test_a_hold_stops_drift_but_not_expiry(real_kube):
    real_kube.add_pool()
    drifted = real_kube.add_node("drifted", annotations=HOLD | {manifests.POOL_HASH: "older"})
    wait_until(lambda: has_condition(real_kube.claim_of(drifted), "Drifted"))
    real_kube.add_node("expiring", annotations=HOLD, spec={"expireAfter": "30s"})

    wait_until(lambda: list(real_kube.nodes()) == [drifted])
    assert real_kube.witness.claims_deleted == ["expiring-claim"]

    real_kube.annotate("nodes", drifted, NO_HOLD)
    wait_until(lambda: not real_kube.nodes())


def test_a_hold_cancels_a_consolidation_that_is_still_being_validated(real_kube):
    real_kube.add_pool(consolidate_after="0s")
    nodes = real_kube.add_nodes(2, annotations=HOLD)
    for node in nodes:
        real_kube.annotate("nodes", node, NO_HOLD)
    # Karpenter decides within 10 s and acts 15 s later, so this falls between the two.
    stays_true(lambda: not real_kube.witness.claims_deleted, 12.5)

    real_kube.annotate("nodes", nodes[0], HOLD)

    wait_until(lambda: list(real_kube.nodes()) == nodes[:1])


def test_a_resting_karpenter_notices_a_lifted_hold_only_after_minutes(real_kube):
    real_kube.add_pool()
    full = real_kube.add_node("full", "c5.large")
    real_kube.add_deployment("pinned", on=[full], spec={"nodeSelector": {"team": "none"}})
    thin = real_kube.add_node("thin", "m5.4xlarge", annotations=HOLD)
    real_kube.add_deployment("web", on=[thin])
    on = {"spec": {"disruption": {"consolidateAfter": "0s"}}}
    real_kube.api.patch("nodepools", "default", on)
    # It finds nothing to do for the full node, and rests.
    stays_true(lambda: not real_kube.witness.claims_deleted, 30)

    real_kube.annotate("nodes", thin, NO_HOLD)

    stays_true(lambda: not real_kube.witness.claims_deleted, 120)
    wait_until(lambda: real_kube.witness.claims_deleted, 300)
