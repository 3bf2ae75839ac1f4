"""Keeps a scheduler's model up to date, for those who look at a cluster again and again."""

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
            if snapshot is not shown:
                self._follow_pods(fit, snapshot)
            _follow_nodes(fit, snapshot)
        self._fit, self._shown = fit, snapshot
        return fit

    def _follow_pods(self, fit: ClusterFit, snapshot: Snapshot) -> None:
        before, after = self._shown.pods, snapshot.pods
        for key in before.keys() - after.keys():
            fit.remove_pod(before[key])
        known = before.get
        for pod in [pod for key, pod in after.items() if known(key) is not pod]:
            self._changes += 1
            if pod.node_name in fit.hosts and not pod.is_finished:
                fit.add_pod(pod, pod.node_name)
            else:
                fit.remove_pod(pod)


def _follow_nodes(fit: ClusterFit, snapshot: Snapshot) -> None:
    for name in fit.hosts.keys() - snapshot.nodes.keys():
        fit.remove_node(name)
    for name, node in snapshot.nodes.items():
        if (host := fit.hosts.get(name)) is None:
            fit.add_node(node)
            for pod in snapshot.pods_on(name):
                fit.add_pod(pod, name)
        elif host.node is not node:
            fit.update_node(node)
