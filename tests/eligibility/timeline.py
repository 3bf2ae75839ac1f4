"""A cluster whose changes a test makes by hand, watched by the timers."""

from karpweb.core import eligibility
from karpweb.core.eligibility.inputs import PlanInputs
from karpweb.core.eligibility.timers import Timers
from karpweb.core.model.snapshot import Change
from tests.builders import CATALOG, NOW, cluster


class Timeline:
    """Times are seconds after the start."""

    def __init__(self, *parts, policy, catalog=CATALOG, history=None, start=0):
        self.snapshot, self.catalog, self.now = cluster(*parts), catalog, NOW + start
        self.policies = dict.fromkeys(self.snapshot.nodepools, policy)
        self.timers = Timers(history)
        self.observe([], gap=True)

    def at(self, seconds, *, put=(), delete=(), gap=False):
        self.now = NOW + seconds
        changes = [Change(self.find(each), each) for each in put]
        changes += [Change(self.find(each) or each, None) for each in delete]
        self.observe(changes, gap)
        return self

    def observe(self, changes, gap=False):
        self.snapshot = self.snapshot.changed(changes, self.now)
        self.timers.observe(self.snapshot, changes, self.catalog, self.policies, self.now, gap)

    def find(self, subject):
        snapshot = self.snapshot
        kinds = (snapshot.pods, snapshot.nodes, snapshot.workloads, snapshot.claims)
        found = (kind.get(subject.key) for kind in kinds)
        return next((each for each in found if type(each) is type(subject)), None)

    def since(self, name):
        activity = self.timers.activity()
        moment = (activity.empty_since | activity.underutilized_since).get(name)
        return None if moment is None else moment - NOW

    def plan_inputs(self, **given):
        return PlanInputs(now=self.now, activity=self.timers.activity(), **given)

    def node_eligibility(self, **given):
        return eligibility.find_candidates(self.snapshot, self.policies, self.plan_inputs(**given))

    def codes(self, name, **given):
        return [blocker.code for blocker in self.node_eligibility(**given).blockers.get(name, ())]
