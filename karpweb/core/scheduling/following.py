"""Keeps a scheduler's model up to date, for those who look at a cluster again and again."""

from karpweb.core.model.objects import Pod
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.scheduling.fit import ClusterFit

# The model never forgets a kind of pod, so it is built anew at times.
REBUILD_AFTER_CHANGES = 50_000
_READ_ONCE = ("volumes", "volume_claims", "namespaces", "csi_nodes")


class FitFollower:
    """Updates one `ClusterFit` from snapshot to snapshot, which is faster than building it."""

    def __init__(self) -> None:
        self._fit: ClusterFit | None = None
        self._shown = Snapshot()
        self._changes = 0

    def fit_of(self, snapshot: Snapshot) -> ClusterFit:
        """The snapshot's model. Before the next call, undo all changes except those to nodes."""
        fit, shown = self._fit, self._shown
        is_outdated = self._changes > REBUILD_AFTER_CHANGES or any(
            getattr(shown, kind) != getattr(snapshot, kind) for kind in _READ_ONCE
        )
        if fit is None or is_outdated:
            fit, self._changes = ClusterFit(snapshot), 0
        else:
            self._follow(fit, snapshot)
        self._fit, self._shown = fit, snapshot
        return fit

    def _follow(self, fit: ClusterFit, snapshot: Snapshot) -> None:
        for name in fit.hosts.keys() - snapshot.nodes.keys():
            fit.remove_node(name)
        arrivals: list[Pod] = []
        for name, node in snapshot.nodes.items():
            host = fit.hosts.get(name)
            before, after = self._shown.pods_on(name) if host else [], snapshot.pods_on(name)
            if host is None or host.node is not node:
                fit.update_node(node)
            # Snapshots share the lists, and the pods in them, that have not changed.
            if after is not before:
                gone = {id(pod): pod for pod in before}
                arrivals += [pod for pod in after if not gone.pop(id(pod), None)]
                for pod in gone.values():
                    fit.remove_pod(pod)
        for pod in arrivals:
            fit.add_pod(pod, pod.node_name)
        self._changes += len(arrivals)
