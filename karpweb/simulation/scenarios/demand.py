"""What a cluster's users ask of it over time, apart from anything that a consolidator does.

Recorded history is stored in these types, so add fields with defaults and rename none.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Namespace, Pod
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.core.policy import Policy
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling.schedulers import DEFAULT_SCHEDULER, Scoring
from karpweb.simulation.cluster.conditions import Timings
from karpweb.simulation.cluster.gateway import SimulatedCluster
from karpweb.simulation.cluster.pods import RUNS_FOR


class _Event(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    at: float


class Scale(_Event, frozen=True, tag="scale"):
    # `namespace/Kind/name`
    workload: str
    replicas: int


class RollOut(_Event, frozen=True, tag="roll-out"):
    deployment: str


class StartTasks(_Event, frozen=True, tag="start-tasks"):
    """Pods that end by themselves. An evicted one starts again from the beginning."""

    like: Pod
    # How long each runs once it is Ready. None: until an EndTask.
    seconds: float | None = None
    count: int = 1


class EndTask(_Event, frozen=True, tag="end-task"):
    # `namespace/Kind/name` of its controller.
    owner: str
    # Of the pod that it was started like, or that the first snapshot had.
    uid: str


class Apply(_Event, frozen=True, tag="apply"):
    """New or changed workloads, PDBs, NodePools, namespaces and volumes, and deleted ones."""

    objects: Snapshot
    deleted: Snapshot | None = None


class Upgrade(_Event, frozen=True, tag="upgrade"):
    """A new image, which makes every node of the pool drift."""

    nodepool: str


Demand = Scale | RollOut | StartTasks | EndTask | Apply | Upgrade


class SetPolicy(_Event, frozen=True, tag="set-policy"):
    nodepool: str
    # None deletes it.
    policy: Policy | None


class Pause(_Event, frozen=True, tag="pause"):
    until: float
    # Empty for the whole cluster.
    nodepool: str = ""


class Trigger(_Event, frozen=True, tag="trigger"):
    nodepool: str
    ignore_windows: bool = False


# What people told karpweb. Pauses bind every variant; the rest are part of the policy in force.
Control = SetPolicy | Pause | Trigger


class Scenario(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a replay plays: a first snapshot, prices, and the demand that follows."""

    name: str
    # The cluster at the start.
    snapshot: Snapshot
    catalog: Catalog
    # In order of time.
    demand: Sequence[Demand]
    end: float
    seed: int = 0
    timings: Timings = Timings()
    controls: Sequence[Control] = ()
    # The NodePool that variants govern, while the others keep theirs. Empty for all.
    nodepool: str = ""
    # How long the cluster runs before anything is counted.
    lead_in_seconds: float = 0.0

    @property
    def start(self) -> float:
        """When the counting starts."""
        return self.snapshot.taken_at + self.lead_in_seconds


def with_scoring(scenario: Scenario, scoring: Scoring) -> Scenario:
    """The scenario with its default scheduler set to score nodes in that way."""
    snapshot = scenario.snapshot
    known = snapshot.namespaces.get("kube-system") or Namespace(name="kube-system")
    declared = f"{known.annotations.get(keys.SCHEDULERS, '')},{DEFAULT_SCHEDULER}={scoring}"
    changed = replace(known, annotations=known.annotations | {keys.SCHEDULERS: declared})
    return replace(scenario, snapshot=snapshot.changed([Change(known, changed)]))


def apply_demand(cluster: SimulatedCluster, event: Demand) -> None:
    match event:
        case Scale():
            cluster.workloads.scale(event.workload, event.replicas)
        case RollOut():
            cluster.workloads.roll_out(event.deployment)
        case StartTasks(like=like):
            if event.seconds is not None:
                like = replace(like, annotations=like.annotations | {RUNS_FOR: str(event.seconds)})
            cluster.workloads.start_tasks(like, event.count)
        case EndTask():
            cluster.workloads.end_task(event.owner, event.uid)
        case Upgrade():
            cluster.machines.drift(event.nodepool, "AMIDrift")
        case Apply():
            for subject in event.objects.objects():
                cluster.put(subject)
            for subject in event.deleted.objects() if event.deleted else ():
                cluster.delete(subject)


def play(cluster: SimulatedCluster, demand: Sequence[Demand]) -> None:
    """Schedules each event only as the one before happens, so that nothing can see the future."""
    upcoming = iter(demand)

    def happen(event: Demand | None) -> None:
        if event is not None:
            apply_demand(cluster, event)
        if (following := next(upcoming, None)) is not None:
            cluster.world.event_queue.at(following.at, happen, following)

    happen(None)
