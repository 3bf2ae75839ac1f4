"""PersistentVolumes, their claims, and how many a node can attach."""

from msgspec.structs import replace

from karpweb.core.model import keys, objects
from karpweb.kube.decode import common
from karpweb.kube.decode.common import Manifest, NodeSelector, Wire
from karpweb.kube.decode.pod_specs import Present

# Volumes from before CSI say where they are by label, and the scheduler still honours that.
_TOPOLOGY_LABELS = {
    keys.ZONE: keys.ZONE,
    keys.REGION: keys.REGION,
    "failure-domain.beta.kubernetes.io/zone": keys.ZONE,
    "failure-domain.beta.kubernetes.io/region": keys.REGION,
}


class VolumeClaimSpec(Wire, frozen=True):
    volume_name: str = ""
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()


class VolumeClaim(Manifest, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()


class VolumeAffinity(Wire, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Wire, frozen=True):
    driver: str = ""


class VolumeSpec(Wire, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()
    csi: CsiSource | None = None
    local: Present | None = None
    host_path: Present | None = None
    aws_elastic_block_store: Present | None = None
    azure_disk: Present | None = None
    gce_persistent_disk: Present | None = None


class Volume(Manifest, frozen=True):
    spec: VolumeSpec = VolumeSpec()


class AttachLimit(Wire, frozen=True):
    count: int | None = None


class Driver(Wire, frozen=True):
    name: str
    allocatable: AttachLimit = AttachLimit()


class CsiNodeSpec(Wire, frozen=True):
    drivers: tuple[Driver, ...] | None = None


class CsiNode(Manifest, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()


def volume_claim(wire: VolumeClaim) -> objects.VolumeClaim:
    return objects.VolumeClaim(
        **common.identity(wire.metadata, namespaced=True),
        volume_name=wire.spec.volume_name,
        storage_class=wire.spec.storage_class_name,
        access_modes=wire.spec.access_modes,
    )


def volume(wire: Volume) -> objects.Volume:
    return objects.Volume(
        **common.identity(wire.metadata),
        node_terms=_reachable_from(wire),
        driver=_driver(wire.spec),
        is_local=bool(wire.spec.local or wire.spec.host_path),
    )


def _reachable_from(wire: Volume) -> tuple[objects.NodeTerm, ...] | None:
    terms = common.node_terms(wire.spec.node_affinity.required)
    labelled = tuple(
        objects.Requirement(node_label, "In", tuple(value.split("__")))
        for label, node_label in _TOPOLOGY_LABELS.items()
        if (value := wire.metadata.labels.get(label))
    )
    if not labelled:
        return terms
    if terms is None:
        return (objects.NodeTerm(labelled),)
    return tuple(replace(t, labels=t.labels + labelled) for t in terms if t.labels or t.fields)


def _driver(spec: VolumeSpec) -> str:
    if spec.csi:
        return spec.csi.driver
    migrated = {
        "ebs.csi.aws.com": spec.aws_elastic_block_store,
        "disk.csi.azure.com": spec.azure_disk,
        "pd.csi.storage.gke.io": spec.gce_persistent_disk,
    }
    return next((driver for driver, source in migrated.items() if source), "")


def csi_node(wire: CsiNode) -> objects.CsiNode:
    limits = {driver.name: driver.allocatable.count for driver in wire.spec.drivers or ()}
    return objects.CsiNode(**common.identity(wire.metadata), attach_limits=limits)
