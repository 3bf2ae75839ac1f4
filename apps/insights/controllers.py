from apps.clusters.controller import Controller
from apps.clusters.models import Cluster
from apps.insights.recording import Recorder
from karpweb.core.model.gateway import Observation


class HistoryController(Controller):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.recorder = Recorder(cluster)
        self.is_flushed = True

    def reconcile(self, observation: Observation) -> None:
        self.is_flushed = False
        self.recorder.reconcile(observation)

    def on_disconnect(self, cause: str) -> None:
        if not self.is_flushed:
            self.is_flushed = True
            self.recorder.flush()
