"""Stands in for Karpenter's controller. tests/contract holds it to what the real one does.

It launches, registers, initializes, drains and terminates claims, marks drift and removes empty
nodes. It does not consolidate nodes that have pods, replace drifted ones or expire any.
"""

import json
import secrets
import time
import zlib

from tests.harness import manifests
from tests.harness.fields import (
    annotations_of,
    has_condition,
    is_deleting,
    is_tenant,
    is_unschedulable,
    labels_of,
    name_of,
    node_of,
    quantity,
    requested,
    satisfies,
    seconds,
    taints_of,
    timestamp,
)
from tests.harness.manifests import DO_NOT_DISRUPT, NODEPOOL, POOL_HASH, POOL_HASH_VERSION
from tests.harness.mirror import Controller, tolerating_faults
from tests.harness.offerings import OFFERS, offer_for

FINALIZER = "karpenter.sh/termination"
DISRUPTED = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
#: A claim named NAME + this suffix is scenery: its node is called NAME and no switch affects it.
SEEDED = "-claim"


class Karpenter(Controller):
    def __init__(self, api, mirror):
        super().__init__(api, mirror)
        #: Claims stay without a provider ID, as on an error that Karpenter retries.
        self.never_launches = False
        #: Claims are deleted at once, as on insufficient capacity.
        self.lacks_capacity = False
        #: Claims get a node, but not the Initialized condition.
        self.never_initializes = False
        #: Claims launch as the most expensive type there is, whatever they ask for.
        self.launches_most_expensive = False
        #: Unschedulable pods get new nodes.
        self.provisions = False
        #: How long the real controller waits before it checks again and removes an empty node.
        self.validation_seconds = 1.0
        self._empty_since, self._provisioned_for = {}, set()

    def reconcile(self):
        pools = {name_of(pool): pool for pool in self.mirror.all("nodepools")}
        nodes = {node["spec"].get("providerID"): node for node in self.mirror.all("nodes")}
        claims = self.mirror.all("nodeclaims")
        for name, pool in pools.items():
            with tolerating_faults():
                self._describe(pool, [c for c in claims if labels_of(c).get(NODEPOOL) == name])
        # One claim without a provider ID halts provisioning and disruption everywhere.
        synced = all(map(_provider_id, claims))
        for claim in claims:
            node = nodes.get(_provider_id(claim)) if _provider_id(claim) else None
            with tolerating_faults():
                self._tend(claim, node, pools.get(labels_of(claim).get(NODEPOOL)), synced)
        if self.provisions and synced:
            self._provision(pools.values())

    def _describe(self, pool, claims):
        digest = zlib.crc32(json.dumps(pool["spec"]["template"], sort_keys=True).encode())
        if annotations_of(pool).get(POOL_HASH) != str(digest):
            hashes = {POOL_HASH: str(digest), POOL_HASH_VERSION: "v3"}
            self.api.patch("nodepools", name_of(pool), {"metadata": {"annotations": hashes}})
        offers = [offer_for(labels_of(c)) for c in claims if _provider_id(c) and not is_deleting(c)]
        resources = {
            "cpu": str(sum(offer.vcpu for offer in offers)),
            "memory": f"{sum(offer.memory_mib for offer in offers)}Mi",
            "nodes": str(len(offers)),
        }
        if pool.get("status", {}).get("resources") != resources:
            self._set_status("nodepools", pool, ["Ready"], resources=resources)

    def _tend(self, claim, node, pool, synced):
        affected = not name_of(claim).endswith(SEEDED)
        if is_deleting(claim):
            self._terminate(claim, node)
        elif not _provider_id(claim):
            self._launch(claim, affected)
        elif not has_condition(claim, "Registered"):
            self._register(claim, node)
        elif node and is_deleting(node):
            self.api.delete("nodeclaims", name_of(claim))
        elif node and not has_condition(claim, "Initialized"):
            if not (affected and self.never_initializes):
                self._initialize(claim, node)
        elif node and pool:
            if _has_drifted(claim, pool) and not has_condition(claim, "Drifted"):
                self._set_status("nodeclaims", claim, ["Drifted"])
            if synced:
                self._remove_if_empty(claim, node, pool)

    def _launch(self, claim, affected):
        if affected and self.never_launches:
            self._update("nodeclaims", claim, {"finalizers": [FINALIZER]})
            return
        own_labels = _pinned_labels(claim) | labels_of(claim)
        offers = _offers_meeting(claim["spec"], claim["spec"].get("resources", {}).get("requests"))
        if not offers or (affected and self.lacks_capacity):
            cause = f"NodeClaim {name_of(claim)} event: insufficient capacity"
            self.api.create(manifests.warning(claim, "InsufficientCapacityError", cause))
            self.api.delete("nodeclaims", name_of(claim))
            return
        offer = offers[0]
        if affected and self.launches_most_expensive:
            offer = max((o for o in OFFERS if o.zone == offer.zone), key=lambda o: o.usd_per_hour)
        metadata = {"finalizers": [FINALIZER], "labels": own_labels | offer.labels}
        claim = self._update("nodeclaims", claim, metadata)
        sizes = {"capacity": offer.capacity, "allocatable": offer.allocatable}
        provider_id = f"test://{claim['metadata']['uid']}"
        self._set_status("nodeclaims", claim, ["Launched"], providerID=provider_id, **sizes)

    def _register(self, claim, node):
        if node:
            self._set_status("nodeclaims", claim, ["Registered"], nodeName=name_of(node))
            return
        name = name_of(claim)
        name = name.removesuffix(SEEDED) if name.endswith(SEEDED) else f"ip-{name}"[:63]
        own = {"kubernetes.io/hostname": name, "karpenter.sh/registered": "true"}
        metadata = {
            "labels": labels_of(claim) | own,
            "annotations": annotations_of(claim),
            "finalizers": [FINALIZER],
            "ownerReferences": [manifests.owner_reference(claim, "karpenter.sh/v1", "NodeClaim")],
        }
        taints = claim["spec"].get("taints", []) + claim["spec"].get("startupTaints", [])
        spec = {"providerID": _provider_id(claim), "taints": taints}
        status = {key: claim["status"][key] for key in ("capacity", "allocatable")}
        self.api.create(
            manifests.manifest("v1", "Node", name, metadata=metadata, spec=spec, status=status)
        )

    def _initialize(self, claim, node):
        startup = {taint["key"] for taint in claim["spec"].get("startupTaints", [])}
        startup.add("node.kubernetes.io/not-ready")
        if has_condition(node, "Ready") and not startup & {t["key"] for t in taints_of(node)}:
            self._update("nodes", node, {"labels": {"karpenter.sh/initialized": "true"}})
            self._set_status("nodeclaims", claim, ["Initialized", "Ready"])

    def _remove_if_empty(self, claim, node, pool):
        if DISRUPTED in taints_of(node):  # Karpenter strips this taint unless it placed it
            self._update("nodes", node, taints=[t for t in taints_of(node) if t != DISRUPTED])
        after, uid = pool["spec"]["disruption"]["consolidateAfter"], claim["metadata"]["uid"]
        held = annotations_of(node).get(DO_NOT_DISRUPT) == "true"
        if after == "Never" or held or any(map(is_tenant, self._pods_on(node))):
            self._empty_since.pop(uid, None)
            return
        since = self._empty_since.setdefault(uid, time.monotonic())
        if time.monotonic() - since > seconds(after) + self.validation_seconds:
            self.api.delete("nodeclaims", name_of(claim))

    def _terminate(self, claim, node):
        if node is None:
            self._update("nodeclaims", claim, {"finalizers": None})
        elif not is_deleting(node):
            self.api.delete("nodes", name_of(node))
        elif DISRUPTED not in taints_of(node):
            self._update("nodes", node, taints=[*taints_of(node), DISRUPTED])
        elif self._drain(node):
            self._update("nodes", node, {"finalizers": None})

    def _drain(self, node):
        # A pod that tolerates the taint would come straight back, so Karpenter leaves it.
        pods = [pod for pod in self._pods_on(node) if not _tolerates_disruption(pod)]
        tenants = [pod for pod in pods if is_tenant(pod)]
        for pod in tenants or pods:
            if not is_deleting(pod) and annotations_of(pod).get(DO_NOT_DISRUPT) != "true":
                with tolerating_faults():
                    self.api.evict(name_of(pod), pod["metadata"]["namespace"])
        return not pods

    def _provision(self, pools):
        """One claim a pass, for the pending pods that select what the first one does."""
        pending = [
            pod
            for pod in self.mirror.all("pods")
            if is_unschedulable(pod) and pod["metadata"]["uid"] not in self._provisioned_for
        ]
        for pod in pending:
            selector = pod["spec"].get("nodeSelector", {})
            batch = [p for p in pending if p["spec"].get("nodeSelector", {}) == selector][:8]
            for pool in sorted(pools, key=lambda pool: -pool["spec"].get("weight", 0)):
                if POOL_HASH in annotations_of(pool) and (claim := _claim_for(batch, pool)):
                    self.api.create(claim)
                    self._provisioned_for |= {each["metadata"]["uid"] for each in batch}
                    return

    def _pods_on(self, node):
        return [pod for pod in self.mirror.all("pods") if node_of(pod) == name_of(node)]

    def _update(self, plural, item, metadata=None, **spec):
        version = {"resourceVersion": item["metadata"]["resourceVersion"]}
        body = {"metadata": version | (metadata or {})} | ({"spec": spec} if spec else {})
        return self.api.patch(plural, name_of(item), body)

    def _set_status(self, plural, item, true_conditions, **fields):
        conditions = {each["type"]: each for each in item.get("status", {}).get("conditions", [])}
        for kind in true_conditions:
            met = {"type": kind, "status": "True", "reason": kind, "message": ""}
            conditions.setdefault(kind, met | {"lastTransitionTime": timestamp()})
        body = {
            "metadata": {"resourceVersion": item["metadata"]["resourceVersion"]},
            "status": fields | {"conditions": list(conditions.values())},
        }
        self.api.patch(plural, name_of(item), body, subresource="status")


def _provider_id(claim):
    return claim.get("status", {}).get("providerID")


def _tolerates_disruption(pod):
    return any(
        each.get("operator") == "Exists"
        and each.get("key") in (None, DISRUPTED["key"])
        and each.get("effect") in (None, DISRUPTED["effect"])
        for each in pod["spec"].get("tolerations", [])
    )


def _pinned_labels(claim):
    pinned = (r for r in claim["spec"]["requirements"] if r["operator"] == "In")
    return {each["key"]: each["values"][0] for each in pinned if len(each["values"]) == 1}


def _offers_meeting(spec, requests):
    """Cheapest first. As in a real launch, only the keys that describe an offering count."""
    requirements = [each for each in spec["requirements"] if each["key"] in OFFERS[0].labels]
    offers = [
        offer
        for offer in OFFERS
        if satisfies(offer.labels, requirements)
        and all(
            quantity(amount) <= quantity(offer.allocatable.get(resource, 0))
            for resource, amount in (requests or {}).items()
        )
    ]
    return sorted(offers, key=lambda offer: offer.usd_per_hour)


def _has_drifted(claim, pool):
    current = annotations_of(pool).get(POOL_HASH)
    if annotations_of(claim).get(POOL_HASH, current) != current:
        return True
    return not satisfies(labels_of(claim), pool["spec"]["template"]["spec"]["requirements"])


def _claim_for(pods, pool):
    template = pool["spec"]["template"]
    requests = {
        "cpu": f"{sum(requested(pod, 'cpu') for pod in pods) * 1000:.0f}m",
        "memory": f"{sum(requested(pod, 'memory') for pod in pods):.0f}",
    }
    spec = pods[0]["spec"]
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    wanted = [manifests.one_of(*pair) for pair in spec.get("nodeSelector", {}).items()]
    wanted += required.get("nodeSelectorTerms", [{}])[0].get("matchExpressions", [])
    pool_labels = template.get("metadata", {}).get("labels", {}) | {NODEPOOL: name_of(pool)}
    for offer in _offers_meeting(template["spec"], requests):
        if satisfies(pool_labels | offer.labels, wanted):
            pinned = [manifests.one_of(*pair) for pair in offer.labels.items()]
            name = f"{name_of(pool)}-{secrets.token_hex(3)}"
            return manifests.node_claim(pool, name, pinned, requests)
    return None
