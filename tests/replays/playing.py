from apps.clusters.blobs import unpacked
from karpweb.simulation.replay.playing import replay
from karpweb.simulation.scenarios.demand import Scenario


def play_here(data, variant, on_progress, niceness=0):
    """`play_apart` without the seconds that a new process takes to start."""
    return replay(unpacked(data, Scenario), variant, on_progress)
