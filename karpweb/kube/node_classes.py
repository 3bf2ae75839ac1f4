"""Which capacity reservations each NodeClass selects."""

from collections import defaultdict
from contextlib import suppress
from typing import cast

from karpweb.core.model.errors import ClusterForbidden
from karpweb.core.model.node_class import NodeClass
from karpweb.core.model.snapshot import NODE_CLASS_KINDS
from karpweb.kube.client import KubeClient, NotFound
from karpweb.kube.resources import list_objects


def read_selections(client: KubeClient) -> dict[str, list[str]] | None:
    """By reservation id, the classes that may launch into it. None when we cannot tell."""
    classes: list[NodeClass] = []
    for kind in NODE_CLASS_KINDS:
        with suppress(NotFound, ClusterForbidden):
            classes += cast(list[NodeClass], list_objects(client, kind).items)
    selections = defaultdict(list)
    for each in classes:
        for reservation in each.reservations or ():
            selections[reservation].append(each.name)
    return dict(selections) if any(each.reservations is not None for each in classes) else None
