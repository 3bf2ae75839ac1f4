"""When a NodePool counts as Ready, while Karpenter's controllers catch up with an edit."""

import json
from contextlib import closing

import pytest

from karpweb.kube.client import KubeClient
from karpweb.kube.resources import decoded
from karpweb.kube.watch import KubeWatch
from tests.harness import manifests
from tests.harness.waiting import wait_until


@pytest.mark.parametrize(
    ("ready", "node_class_ready", "expected"),
    [
        ("True", "True", True),
        ("Unknown", "True", True),
        ("Unknown", "Unknown", False),
        ("Unknown", "False", False),
        ("Unknown", None, False),
        ("False", "True", False),
    ],
)
def test_an_unknown_readiness_follows_the_conditions_behind_it(ready, node_class_ready, expected):
    given = {"Ready": ready, "ValidationSucceeded": "True", "NodeClassReady": node_class_ready}
    conditions = [{"type": name, "status": status} for name, status in given.items() if status]
    pool = manifests.nodepool() | {"status": {"conditions": conditions}}
    assert decoded("NodePool", json.dumps(pool).encode()).ready is expected


@pytest.mark.karpenter
def test_a_pool_stays_ready_while_it_is_edited(real_kube):
    real_kube.add_pool()

    def has_caught_up():
        pool = real_kube.api.get("nodepools", "default")
        generations = {each["observedGeneration"] for each in pool["status"]["conditions"]}
        return generations == {pool["metadata"]["generation"]}

    with closing(KubeWatch(KubeClient(str(real_kube.kubeconfig)), ["NodePool"])) as watch:
        watch.poll(0)
        for hours in range(1, 6):
            edit = {"spec": {"disruption": {"consolidateAfter": f"{hours}h"}}}
            real_kube.api.patch("nodepools", "default", edit)
            wait_until(has_caught_up)
        changes = watch.poll(1).changes
    assert len(changes) >= 5 and all(new.ready for _, new in changes)
