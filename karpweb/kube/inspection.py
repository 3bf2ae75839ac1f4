"""Asks a real cluster for its versions and for our rights. It changes nothing."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from karpweb.core.doctor.facts import Ability, Installation
from karpweb.core.doctor.installation import karpenter_controller
from karpweb.core.model.errors import ClusterForbidden
from karpweb.core.model.snapshot import KINDS, OPTIONAL_KINDS, POLICY_KIND, Snapshot
from karpweb.kube.client import KubeClient, NotFound
from karpweb.kube.lease import LEASE_NAME, LEASE_NAMESPACE
from karpweb.kube.resources import RESOURCES, is_granted, is_served, path_of


class Right(NamedTuple):
    """One RBAC permission, and the ability that needs it."""

    ability: Ability
    verb: str
    kind: str
    subresource: str = ""
    name: str = ""
    namespace: str = ""

    def __str__(self) -> str:
        resource = "/".join(filter(None, (RESOURCES[self.kind].plural, self.subresource)))
        return f"{self.verb} {resource}"


RIGHTS = (
    *(
        Right(Ability.OPTIONAL if kind in OPTIONAL_KINDS else Ability.READ, verb, kind)
        for kind in KINDS
        for verb in ("list", "watch")
    ),
    Right(Ability.HOLD, "patch", "Node"),
    Right(Ability.HOLD, "patch", "NodeClaim"),
    Right(Ability.DRIVE, "create", "Pod", subresource="eviction"),
    Right(Ability.DRIVE, "create", "NodeClaim"),
    Right(Ability.DRIVE, "delete", "NodeClaim"),
    Right(Ability.DRIVE, "get", "Namespace", name="kube-system"),
    *(Right(Ability.DRIVE, "get", k) for k in ("Node", "Deployment", "ReplicaSet", "StatefulSet")),
    Right(Ability.SURGE, "patch", "Deployment"),
    Right(Ability.STEER, "patch", "Pod"),
    Right(Ability.STATUS, "patch", POLICY_KIND, subresource="status"),
    Right(Ability.TEAM_EVENTS, "create", "Event"),
    Right(Ability.EVENTS, "list", "Event", namespace="default"),
    *(
        Right(Ability.LEASE, verb, "Lease", name=LEASE_NAME, namespace=LEASE_NAMESPACE)
        for verb in ("get", "create", "update", "delete")
    ),
)


def inspect(client: KubeClient, snapshot: Snapshot) -> Installation:
    return Installation(
        kubernetes_version=client.json("GET", "/version").get("gitVersion", ""),
        karpenter_api_versions=_karpenter_api_versions(client),
        karpenter_version=_karpenter_version(client, snapshot),
        missing_rights=_missing_rights(client),
    )


def _karpenter_api_versions(client: KubeClient) -> tuple[str, ...]:
    try:
        served = [each["version"] for each in client.json("GET", "/apis/karpenter.sh")["versions"]]
    except NotFound:
        return ()
    is_whole = is_served(client, "NodePool") and is_served(client, "NodeClaim")
    return tuple(version for version in served if version != "v1" or is_whole)


def _karpenter_version(client: KubeClient, snapshot: Snapshot) -> str:
    """Karpenter's version, from its image tag. The chart's label misses an overridden tag."""
    controller = karpenter_controller(snapshot)
    if controller is None:
        return ""
    try:
        manifest = client.json("GET", path_of("Deployment", controller.name, controller.namespace))
        containers = manifest["spec"]["template"]["spec"]["containers"]
    except (ClusterForbidden, NotFound):
        containers = []
    for container in containers:
        if tag := re.search(r"karpenter.*:v?(\d+\.\d+\.\d+)", container.get("image", "")):
            return tag[1]
    return controller.labels.get("app.kubernetes.io/version", "")


def _missing_rights(client: KubeClient) -> dict[Ability, tuple[str, ...]]:
    """Ask about each right in turn, since a rules review omits what EKS access entries grant."""
    absent = {kind for kind in ("Rollout", *OPTIONAL_KINDS) if not is_served(client, kind)}
    rights = [right for right in RIGHTS if right.kind not in absent]
    with ThreadPoolExecutor(max_workers=8) as pool:
        answers = zip(rights, pool.map(lambda it: is_granted(client, *it[1:]), rights), strict=True)
        missing = [right for right, granted in answers if not granted]
    return {each: tuple(str(r) for r in missing if r.ability == each) for each in Ability}
