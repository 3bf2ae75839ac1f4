"""Findings about how the scheduler scores nodes, judged by where the newest pods went."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from shlex import quote

from karpweb.core.doctor.facts import Finding, Severity
from karpweb.core.eligibility.usage import fullest, requests_of
from karpweb.core.model import keys
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.scheduling import ClusterFit
from karpweb.core.scheduling.filters import admitting
from karpweb.core.scheduling.schedulers import DEFAULT_SCHEDULER, Scoring, declarations, scoring_of
from karpweb.core.scheduling.scores import best_host

# Older pods were placed in a cluster that has changed too much since.
MAX_PODS, MAX_AGE_SECONDS = 100, 3600
# The other scoring must explain so many placements, and so many times as many as the declared.
MIN_HITS, MIN_RATIO = 8, 3
# MostAllocated is suggested once this many of Karpenter's nodes have pods and are under half full.
MIN_SPARSE_NODES = 5


def check_scheduler(snapshot: Snapshot) -> Iterator[Finding]:
    declared = declarations(snapshot)
    for name in (name for name, scoring in declared.items() if scoring is None):
        message = f"{keys.SCHEDULERS} needs {name}=LeastAllocated or {name}=MostAllocated."
        yield Finding(Severity.WARNING, "scheduler-unreadable", message, "kube-system")
    in_use = scoring_of(DEFAULT_SCHEDULER, snapshot)
    for name, hits in sorted(placements_explained(snapshot).items()):
        (seen, count), stated = hits.most_common(1)[0], scoring_of(name, snapshot)
        if stated and count >= max(MIN_HITS, MIN_RATIO * hits[stated]):
            in_use = seen if name == DEFAULT_SCHEDULER else in_use
            message = (
                f"{name} seems to score by {seen}, which explains {count} recent placements. "
                f"karpweb plans with {stated}, which explains {hits[stated]}."
            )
            value = ",".join(f"{n}={it}" for n, it in (declared | {name: seen}).items() if it)
            annotation = quote(f"{keys.SCHEDULERS}={value}")
            command = f"kubectl annotate --overwrite namespace kube-system {annotation}"
            yield Finding(Severity.WARNING, "scheduler-scoring", message, name, command)
    sparse = sum(
        fullest(node, requests_of(snapshot.pods_on(name)))[0] < 50
        for name, node in snapshot.nodes.items()
        if node.nodepool and snapshot.movable_on(name)
    )
    if in_use == Scoring.LEAST_ALLOCATED and sparse >= MIN_SPARSE_NODES:
        message = (
            f"{sparse} nodes are less than half full, and the scheduler prefers just those. "
            "With MostAllocated scoring, or with steering, more of them would empty by themselves."
        )
        yield Finding(Severity.NOTE, "scheduler-spreads", message)


def placements_explained(snapshot: Snapshot) -> dict[str, Counter[Scoring]]:
    """By scheduler: how often one scoring, and not the other, picks the node that a pod is on.

    The newest pods are taken away one by one, which restores the cluster that each one found.
    """
    placed = (pod for name in snapshot.nodes for pod in snapshot.movable_on(name))
    recent = (pod for pod in placed if pod.created_at > snapshot.taken_at - MAX_AGE_SECONDS)
    newest = heapq.nlargest(MAX_PODS, recent, key=lambda pod: (pod.created_at, pod.key))
    if not newest:
        return {}
    fit, hits = ClusterFit(snapshot), defaultdict[str, Counter[Scoring]](Counter)
    for pod in newest:
        shape, home = fit.unbind(pod.key)
        existing = (host for host in fit.hosts.values() if host.node.created_at <= pod.created_at)
        if home in (hosts := admitting(shape, existing)):
            right = [each for each in Scoring if best_host(shape, [home, *hosts], each) is home]
            if len(right) == 1:
                hits[pod.spec.scheduler_name].update(right)
    return hits
