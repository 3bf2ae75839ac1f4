"""The NodeClass of Karpenter's AWS provider or of EKS Auto Mode, cut down to what we use."""

from karpweb.core.model.objects import ClusterObject, NodeTerm, Pairs, Value

Amounts = tuple[tuple[str, int], ...]


class NodeSettings(Value, frozen=True, kw_only=True, cache_hash=True):
    """What a NodeClass says of its nodes. It never holds the user data, which may have secrets."""

    # In lower case, as in an alias: al2023, bottlerocket, windows2022, custom and so on.
    ami_family: str = ""
    # A type must meet one of these for an image to exist. None when no image is listed.
    ami_terms: tuple[NodeTerm, ...] | None = None
    needs_nitro: bool = False
    max_pods: int | None = None
    pods_per_core: int | None = None
    kube_reserved: Amounts = ()
    system_reserved: Amounts = ()
    # The kubelet's hard eviction thresholds by resource: as amounts, and as percentages.
    eviction_amounts: Amounts = ()
    eviction_percents: tuple[tuple[str, float], ...] = ()
    # The volume that holds ephemeral storage. None for the default of its AMI family.
    volume_bytes: int | None = None
    uses_instance_store: bool = False
    # Fields that limit its types or their sizes in ways that we do not work out.
    unmodelled: tuple[str, ...] = ()


class NodeClass(ClusterObject, frozen=True, kw_only=True):
    # EC2NodeClass, or NodeClass for EKS Auto Mode.
    kind: str
    settings: NodeSettings = NodeSettings()
    # The name and id of each zone with a subnet. None until Karpenter has filled in the status.
    zones: Pairs | None = None
    # The ids of the active reservations that it selects. None as for `zones`.
    reservations: tuple[str, ...] | None = None

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"
