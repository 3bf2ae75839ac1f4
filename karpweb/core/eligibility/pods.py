"""Eligibility rules that look at one pod."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from karpweb.core.eligibility import codes, replicas
from karpweb.core.eligibility.nodes import object_name
from karpweb.core.eligibility.pools import unreadable
from karpweb.core.eligibility.protection import is_true
from karpweb.core.eligibility.team_rules import team_blockers
from karpweb.core.eligibility.waiting import clears_at, wait
from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import DisruptionBudget, Owner, Pod, Workload
from karpweb.core.model.plan import Blocker
from karpweb.core.model.selectors import selects
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import LocalStorage, PodHandling, Policy, SingleReplica
from karpweb.core.policy.durations import (
    format_duration,
    format_time,
    parse_duration,
    parse_go_duration,
)

_VOLUME_KINDS = ("PersistentVolumeClaim", "PersistentVolume", "CSINode")

Label = tuple[str, str]


@dataclass
class PodContext:
    """What the pods of one pool are judged against, with answers that many of them share."""

    snapshot: Snapshot
    policy: Policy
    now: float
    rollout_progressed_at: Mapping[str, float] = field(default_factory=dict)
    _cleared: dict[Owner | None, Pod] = field(default_factory=dict)
    _rollouts: dict[str, list[Blocker]] = field(default_factory=dict)
    _first_unready: dict[str, Pod | None] = field(default_factory=dict)

    def has_cleared_twin(self, pod: Pod) -> bool:
        """Whether an identical replica passed every rule, and this pod is old enough too."""
        twin = self._cleared.get(pod.owner)
        return (
            twin is not None
            and (pod.started_at or pod.created_at) + self.policy.min_pod_age_seconds <= self.now
            and pod.ready == twin.ready
            and pod.namespace == twin.namespace
            and pod.labels == twin.labels
            and pod.annotations == twin.annotations
            and pod.spec == twin.spec
            and pod.volume_claims == twin.volume_claims
        )

    def note_cleared(self, pod: Pod) -> None:
        is_timed = keys.DO_NOT_DISRUPT in pod.annotations or keys.MIN_POD_AGE in pod.annotations
        if not (is_timed or pod.in_stateful_set):
            self._cleared[pod.owner] = pod

    def pdbs_of(self, pod: Pod) -> list[DisruptionBudget]:
        if not (filed := self._pdbs_by_label.get(pod.namespace)):
            return []
        near = (pdb for label in (None, *pod.labels.items()) for pdb in filed.get(label, ()))
        return [pdb for pdb in near if selects(pdb.selector, pod.labels)]

    def rollout_blockers(self, workload_key: str) -> list[Blocker]:
        if workload_key not in self._rollouts:
            self._rollouts[workload_key] = list(_rollout(workload_key, self))
        return self._rollouts[workload_key]

    def first_unready(self, stateful_set: Workload) -> Pod | None:
        key = stateful_set.key
        if key not in self._first_unready:
            pods = self.snapshot.pods_of(key)
            unready = (pod for pod in pods if not pod.ready or pod.deleted_at is not None)
            self._first_unready[key] = min(unready, key=_by_ordinal, default=None)
        return self._first_unready[key]

    def surges(self, pod: Pod) -> bool:
        return (
            self.policy.single_replica == SingleReplica.SURGE
            and replicas.lone_replica(pod, self.snapshot)
            and not replicas.surge_refusal(pod, self.snapshot)
        )

    @cached_property
    def _pdbs_by_label(self) -> dict[str, dict[Label | None, list[DisruptionBudget]]]:
        """Indexes PDBs by namespace, then by a label that their pods must have, or None."""
        index: dict[str, dict[Label | None, list[DisruptionBudget]]] = defaultdict(dict)
        for pdb in self.snapshot.disruption_budgets.values():
            for label in _telling_labels(pdb):
                index[pdb.namespace].setdefault(label, []).append(pdb)
        return index


def _telling_labels(pdb: DisruptionBudget) -> Collection[Label | None]:
    """The labels to index a PDB by: each pod that it selects has exactly one of them."""
    for each in pdb.selector.requirements if pdb.selector else ():
        if each.operator == "In":
            return {(each.key, value) for value in each.values}
    return (None,)


def blockers_in(context: PodContext, pod: Pod) -> list[Blocker]:
    """The blockers of evicting the pod or, if it needs no eviction, of removing its node."""
    if context.has_cleared_twin(pod) or pod.is_finished:
        return []
    if pod.deleted_at is not None:
        return _while_terminating(pod, context, pod.deleted_at)
    if pod.is_node_bound:
        return list(do_not_disrupt(pod, context)) if pod.annotations else []
    blockers = [blocker for rule in POD_RULES for blocker in rule(pod, context)]
    if not blockers:
        context.note_cleared(pod)
    return blockers


def _while_terminating(pod: Pod, context: PodContext, deadline: float) -> list[Blocker]:
    """The blockers of a terminating pod, which last until its grace period ends."""
    if context.now >= deadline:
        return []
    rules = (do_not_disrupt,) if pod.is_node_bound else (do_not_disrupt, recreatable, pod_age)
    until = format_time(math.ceil(deadline))
    return [
        replace(
            blocker,
            message=f"{blocker.message} It is terminating, and may run until {until}.",
            clears_at=min(blocker.clears_at or until, until),
            remedy="Wait for the pod to end.",
        )
        for rule in rules
        for blocker in rule(pod, context)
    ]


def pins_node(pod: Pod, policy: Policy) -> bool:
    """Whether the pod keeps its node for as long as it runs, whatever else happens."""
    if pod.is_finished:
        return False
    if is_true(pod.annotations.get(keys.DO_NOT_DISRUPT)):
        return True
    return not pod.is_node_bound and any(_losses(pod, policy))


def do_not_disrupt(pod: Pod, context: PodContext) -> Iterator[Blocker]:
    value = pod.annotations.get(keys.DO_NOT_DISRUPT)
    if value is None:
        return
    seconds = parse_go_duration(value.strip())
    ends_at = pod.started_at + seconds if seconds and pod.started_at is not None else None
    if is_true(value) or (seconds and (ends_at is None or context.now < ends_at)):
        message = f"Pod {pod.key} carries {keys.DO_NOT_DISRUPT}: {value.strip()}."
        remedy = "Remove the annotation, or wait for the pod to end."
        yield Blocker(codes.DO_NOT_DISRUPT, message, pod.key, clears_at(ends_at), remedy)


def team_rules(pod: Pod, context: PodContext) -> Iterator[Blocker]:
    return team_blockers(pod, context.snapshot, context.now)


def recreatable(pod: Pod, context: PodContext) -> Iterator[Blocker]:
    return _losses(pod, context.policy)


def _losses(pod: Pod, policy: Policy) -> Iterator[Blocker]:
    """Blocks a pod that would lose work or data. `safe-to-evict` overrides the policy."""
    mark = pod.annotations.get(keys.SAFE_TO_EVICT, "").strip().lower()
    if mark == "true":
        return
    if mark == "false":
        message = f'Pod {pod.key} carries {keys.SAFE_TO_EVICT}: "false".'
        yield Blocker(codes.NOT_SAFE_TO_EVICT, message, pod.key, remedy="Remove the annotation.")
    found = []
    if pod.owner is None and policy.bare_pods == PodHandling.BLOCK:
        found.append((codes.BARE_POD, "has no controller to recreate it", "barePods: evict"))
    if replicas.is_job(pod) and policy.job_pods == PodHandling.BLOCK:
        loss = "runs to completion and would lose its work"
        found.append((codes.JOB_POD, loss, "jobPods: evict"))
    if volumes := pod.spec.local_storage:
        needed = LocalStorage.EVICT if "hostPath" in volumes else LocalStorage.EVICT_EMPTY_DIR
        if policy.local_storage not in (needed, LocalStorage.EVICT):
            loss = f"would lose the data in its {' and '.join(volumes)}"
            found.append((codes.LOCAL_STORAGE, loss, f"localStorage: {needed}"))
    for code, cause, setting in found:
        remedy = f'Set {setting}, or give the pod {keys.SAFE_TO_EVICT}: "true".'
        yield Blocker(code, f"Pod {pod.key} {cause}.", pod.key, remedy=remedy)


def living_owner(pod: Pod, context: PodContext) -> Iterator[Blocker]:
    if pod.owner is None:
        return
    snapshot = context.snapshot
    direct = snapshot.workloads.get(f"{pod.namespace}/{pod.owner.kind}/{pod.owner.name}")
    if direct is not None and (direct.creation_failing or direct.deleted_at is not None):
        state = "is failing to create pods" if direct.creation_failing else "is being deleted"
        message = f"{direct.key} {state}, so an evicted pod would not come back."
        remedy = "See its events; a quota or an admission webhook is the usual cause."
        yield Blocker(codes.NOT_RECREATED, message, object_name(direct.key), remedy=remedy)


def ready_predecessors(pod: Pod, context: PodContext) -> Iterator[Blocker]:
    if not (pod.ready and pod.in_stateful_set):
        return
    workload = context.snapshot.workload_of(pod)
    if workload is None or not workload.starts_in_order:
        return
    if (first := context.first_unready(workload)) and _by_ordinal(first) < _by_ordinal(pod):
        message = (
            f"{workload.key} starts its pods in order, so {pod.name} would not come back while "
            f"{first.name} is not Ready."
        )
        remedy = f"Get {first.name} Ready."
        yield Blocker(codes.EARLIER_POD_UNREADY, message, first.key, remedy=remedy)


def pod_age(pod: Pod, context: PodContext) -> Iterator[Blocker]:
    setting, seconds = "minPodAge", context.policy.min_pod_age_seconds
    if keys.MIN_POD_AGE in pod.annotations:
        setting = keys.MIN_POD_AGE
        try:
            seconds = parse_duration(pod.annotations[setting], setting)
        except InputError as error:
            message = f"Pod {pod.key} has a bad {error}."
            yield Blocker(codes.BAD_ANNOTATION, message, pod.key, remedy="Correct the annotation.")
            return
    since = pod.created_at if pod.started_at is None else pod.started_at
    if context.now < since + seconds:
        what = f"Pod {pod.key} started at"
        yield from wait(codes.MIN_POD_AGE, what, pod.key, setting, since, seconds, context.now)


def rollout(pod: Pod, context: PodContext) -> Iterator[Blocker]:
    if context.policy.wait_for_rollouts:
        yield from context.rollout_blockers(context.snapshot.workload_key(pod))


def single_replica(pod: Pod, context: PodContext) -> Iterator[Blocker]:
    handling, snapshot = context.policy.single_replica, context.snapshot
    if handling == SingleReplica.EVICT or not replicas.lone_replica(pod, snapshot):
        return
    key = snapshot.workload_key(pod)
    only = "only Ready pod" if len(snapshot.pods_of(key)) > 1 and pod.ready else "only pod"
    fact = f"Pod {pod.key} is the {only} of {key}"
    if handling == SingleReplica.BLOCK:
        remedy = "Run a second replica, or set singleReplica to surge or evict."
        message = f"{fact}, so evicting it would be an outage."
        yield Blocker(codes.SINGLE_REPLICA, message, pod.key, remedy=remedy)
    elif refusal := replicas.surge_refusal(pod, snapshot):
        remedy = "Run a second replica, or set singleReplica: evict."
        message = f"{fact}, and it cannot surge: {refusal}."
        yield Blocker(codes.SURGE_UNSAFE, message, pod.key, remedy=remedy)


def disruption_budget(pod: Pod, context: PodContext) -> Iterator[Blocker]:
    pdbs = context.pdbs_of(pod)
    if len(pdbs) > 1:
        names = sorted(pdb.key for pdb in pdbs)
        message = f"PDBs {' and '.join(names)} select the same pod, so the API refuses to evict it."
        for name in names:
            yield Blocker(codes.MULTIPLE_PDBS, message, name, remedy="Let only one PDB select it.")
    elif pdbs and _forbids(pdb := pdbs[0], pod):
        if not context.surges(pod):
            yield _exhausted(pdb)
        elif not (pdb.is_current and replicas.second_pod_opens(pdb)):
            yield _exhausted(pdb, ", and would allow none with a second pod")


def readable(pod: Pod, context: PodContext) -> Iterator[Blocker]:
    snapshot = context.snapshot
    if snapshot.unreadable:
        owners = (pod.owner.kind, snapshot.workload_key(pod).split("/")[1]) if pod.owner else ()
        needed = {"PodDisruptionBudget", *owners, *(_VOLUME_KINDS if pod.volume_claims else ())}
        for kind in sorted(needed & snapshot.unreadable):
            yield unreadable(kind, pod.node_name)


POD_RULES: tuple[Callable[[Pod, PodContext], Iterator[Blocker]], ...] = (
    do_not_disrupt,
    team_rules,
    disruption_budget,
    single_replica,
    recreatable,
    living_owner,
    ready_predecessors,
    rollout,
    pod_age,
    readable,
)


def _by_ordinal(pod: Pod) -> tuple[int, str]:
    """Sorts a StatefulSet's pods by their number."""
    return len(pod.name), pod.name


def _forbids(pdb: DisruptionBudget, pod: Pod) -> bool:
    if pdb.always_allow_unhealthy and not pod.ready:
        return False
    return pdb.disruptions_allowed <= 0 or not pdb.is_current


def _exhausted(pdb: DisruptionBudget, addition: str = "") -> Blocker:
    state = f"{pdb.current_healthy} healthy, {pdb.desired_healthy} required"
    detail = state if pdb.is_current else "its status is out of date"
    message = f"PDB {pdb.key} allows no disruption ({detail}){addition}."
    if pdb.current_healthy < pdb.expected_pods:
        remedy = "Get its other pods Ready, or set its unhealthyPodEvictionPolicy: AlwaysAllow."
    else:
        remedy = "Add a replica, or loosen the PDB."
    return Blocker(codes.PDB, message, pdb.key, remedy=remedy)


def _is_rolling_out(key: str, snapshot: Snapshot) -> bool:
    """Whether the workload is rolling out. If it is missing, judges by its pods' owners."""
    if (workload := snapshot.workloads.get(key)) is not None:
        return workload.rolling_out
    revisions = {pod.owner for pod in snapshot.pods_of(key) if pod.deleted_at is None}
    return key.split("/")[1] in ("Deployment", "Rollout") and len(revisions) > 1


def _rollout(key: str, context: PodContext) -> Iterator[Blocker]:
    if not _is_rolling_out(key, context.snapshot):
        return
    workload, timeout = context.snapshot.workloads.get(key), context.policy.rollout_timeout_seconds
    stated = workload.progressed_at if workload else None
    progressed_at = max(stated or 0, context.rollout_progressed_at.get(key, 0))
    limit, until = "", None
    # A rollout of whose progress we know nothing may have only just begun.
    if timeout is not None and progressed_at:
        if context.now >= progressed_at + timeout:
            return
        limit = f" We stop waiting after {format_duration(timeout)} without progress."
        until = clears_at(progressed_at + timeout)
    remedy = "Wait for the rollout, or set waitForRollouts: false."
    yield Blocker(codes.ROLLOUT, f"{key} is rolling out.{limit}", object_name(key), until, remedy)
