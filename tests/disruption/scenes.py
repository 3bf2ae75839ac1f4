"""Small random clusters on which a run has several steps, launches and surges to make."""

from functools import partial

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Budget, Owner, Workload
from karpweb.core.policy import DAY, SingleReplica
from tests import builders as b
from tests.rotation.scenes import MANAGED, drifted, expiring


def random_scene(rng):
    """Returns the snapshot, the pools' policies, and the Ready pods that each app must keep."""
    pools = ["default", "other"][: rng.choice([1, 1, 2])]
    sizes = ["m5.xlarge", "m5.xlarge", "m5.2xlarge", "m5.4xlarge"]
    nodes = [
        b.node(f"node-{number}", rng.choice(sizes), pool=pools[number % len(pools)])
        for number in range(rng.randint(2, 5))
    ]
    names, parts, floors = [node.name for node in nodes], [], {}
    for app in ("web", "api")[: rng.randint(1, 2)]:
        hosts = rng.choices(names, k=rng.randint(2, 3))
        parts += b.deployment(app, hosts, pod_spec=b.spec(rng.choice([200, 400])))
        parts += [b.pdb(app)] * (rng.random() < 0.6)
        floors[app] = len(hosts) - 1
    if rng.random() < 0.6:
        counts = {"expected_pods": 1, "current_healthy": 1, "desired_healthy": 1}
        parts += b.deployment("solo", [rng.choice(names)], pod_spec=b.spec(300))
        parts += [b.pdb("solo", 0, min_available="1", **counts)] * (rng.random() < 0.5)
        floors["solo"] = 1
    if rng.random() < 0.25:
        parts += _stateful_set(rng.choices(names, k=2))
        floors["db"] = 1
    if is_steered := rng.random() < 0.4:
        parts += b.deployment("many", rng.choices(names, k=5), pod_spec=b.spec(100))
        own = {keys.DELETION_COST: "7"}
        parts += b.deployment("own", names[:1] * 2, pod_spec=b.spec(100), annotations=own)
    for pool in pools:
        budget, after = Budget(rng.choice(["100%", "1"])), rng.choice(["0s", "Never"])
        parts.append(b.nodepool(pool, budgets=(budget,), consolidate_after=after))
    policy = b.policy(
        single_replica=SingleReplica.SURGE,
        max_concurrent_nodes=rng.choice([None, 1]),
        drain_timeout_seconds=60,
        launch_timeout_seconds=60,
        steering=is_steered,
        forecast=True,
        launch_ahead_percent=100,
    )
    if (chance := rng.random()) < 0.3:
        is_drift = chance < 0.18
        mark = drifted if is_drift else partial(expiring, in_seconds=DAY)
        parts += (mark(node)[1] for node in rng.sample(nodes, rng.randint(1, len(nodes))))
        policy = replace(policy, **MANAGED if is_drift else {"rotate_before_seconds": 2 * DAY})
    return b.cluster(nodes, parts), dict.fromkeys(pools, policy), floors


def _stateful_set(hosts):
    fields = {"selector": b.selector("db"), "template": b.spec(200), "replicas": len(hosts)}
    owned = {"app": "db", "owner": Owner("StatefulSet", "db"), "spec": b.spec(200)}
    return [
        Workload(
            kind="StatefulSet", name="db", namespace="shop", template_labels={"app": "db"}, **fields
        ),
        *(b.pod(f"db-{number}", host, **owned) for number, host in enumerate(hosts)),
    ]
