"""What a triggered run does to a scene in replay, to compare with what a worker does."""

from karpweb.simulation.replay.playing import stage
from karpweb.simulation.replay.variants import named
from karpweb.simulation.scenarios.demand import Scenario, SetPolicy, Trigger
from tests.disruption.faults import WRITES


def writes_in_replay(snapshot, catalog, policy, **fields):
    """The run's writes in order, each as the gateway's method and the object's name."""
    now, writes = snapshot.taken_at, []
    controls = [SetPolicy(now, "default", policy), Trigger(now, "default")]
    scenario = Scenario(
        name="scene",
        snapshot=snapshot,
        catalog=catalog,
        demand=[],
        controls=controls,
        end=now + 3600,
        **fields,
    )
    cluster, _ = stage(scenario, named("current"))

    def recording(name, method):
        def write(subject, *args, **kwargs):
            # The hold that is lifted once the run has ended is the observer's write.
            if not is_hold_lifted(*args, **kwargs):
                writes.append((name, subject.name))
            return method(subject, *args, **kwargs)

        return write

    for name in WRITES:
        setattr(cluster, name, recording(name, getattr(cluster, name)))
    cluster.advance(scenario.end)
    return writes


def is_hold_lifted(annotations=None, *args, **kwargs):
    return isinstance(annotations, dict) and "karpweb.io/held" in annotations
