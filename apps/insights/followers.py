from apps.clusters.following import Follower
from apps.clusters.models import Cluster
from apps.insights.recording import Recorder
from karpweb.core.gateway import Observation


class HistoryFollower(Follower):
    # Nothing waits on history, so holds and timers go first.
    order = 90

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.recorder = Recorder(cluster)
        self.is_flushed = True

    def follow(self, observation: Observation) -> None:
        self.is_flushed = False
        self.recorder.follow(observation)

    def lose(self, cause: str) -> None:
        if not self.is_flushed:
            self.is_flushed = True
            self.recorder.flush()
