"""One reading of a real cluster and its prices, with no database."""

from collections.abc import Callable
from dataclasses import dataclass

from apps.capacity.services import discover_catalog
from karpweb.core.model.wording import counted, listed
from karpweb.files.dumps import Dump
from karpweb.kube.credentials import default_kubeconfig
from karpweb.kube.gateway import connect
from karpweb.kube.resources import PAGE_SIZE, RESOURCES

REPORT_EVERY = 4 * PAGE_SIZE


@dataclass(frozen=True)
class LiveCluster:
    kubeconfig: str | None
    context: str | None
    report: Callable[[str], None]

    def read(self, *, with_prices: bool) -> Dump:
        gateway = connect(self.kubeconfig or default_kubeconfig(), self.context)
        self.report(f"reading the cluster at {gateway.client.host}")
        dump = Dump(snapshot := gateway.snapshot(self._report_page))
        nodes, pods = counted(len(snapshot.nodes), "node"), counted(len(snapshot.pods), "pod")
        self.report(f"read {nodes} and {pods}")
        if hidden := sorted(RESOURCES[kind].plural for kind in snapshot.unreadable):
            dump.notes.append(f"Your account may not list {listed(hidden, len(hidden))}.")
        if not snapshot.nodepools and "NodePool" not in snapshot.unreadable:
            dump.notes.append("The cluster has no karpenter.sh/v1 NodePool; see `karpweb doctor`.")
        if with_prices:
            self.report("asking Karpenter for its prices")
            dump.catalog, notes = discover_catalog(gateway.client)
            dump.notes += notes
        return dump

    def _report_page(self, kind: str, count: int) -> None:
        if count % REPORT_EVERY == 0:
            self.report(f"read {count:,} {RESOURCES[kind].plural} so far")
