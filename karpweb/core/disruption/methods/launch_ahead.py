"""Launching ahead: one well-shaped node for a rise, in place of many small ones."""

from collections.abc import Iterable, Mapping
from itertools import compress

from karpweb.core import eligibility
from karpweb.core.disruption.drain import Drain
from karpweb.core.disruption.methods.base import Method
from karpweb.core.eligibility.expected import most_cpu_for_rise, place_expected
from karpweb.core.eligibility.inputs import ExpectedPods, PlanInputs
from karpweb.core.forecast.pool import RISE_SECONDS
from karpweb.core.model import money
from karpweb.core.model.objects import Pod
from karpweb.core.model.plan import Blocker, Launch, Plan, Reason, Step
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner.options import LaunchRequest, Shortage, options_for
from karpweb.core.planner.writing import write_launch
from karpweb.core.policy import DEFAULT_POLICY, HOUR, MINUTE, Policies
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import OfferingIndex, claims
from karpweb.core.scheduling.offerings.labels import is_exotic
from karpweb.core.scheduling.offerings.templates import NodeTemplate

# A node is launched once the free room would last less long, and is to be full within FILL_SECONDS.
LEAD_SECONDS, FILL_SECONDS = 8 * MINUTE, HOUR
# The least time between two launches in one pool.
INTERVAL_SECONDS = 15 * MINUTE
# It must stand in for this many of the smallest nodes that would do.
MIN_NODES_REPLACED = 2
# Its other options may cost this many times as much, within the policy's cap.
MAX_PRICE_RATIO = 1.5


class LaunchAhead(Method):
    """Its one step launches a node and moves no pod. Unneeded, that goes as any empty node."""

    keeps_launches = True

    def first_plan(self) -> Plan:
        view = self.view
        pool, inputs = self.run.nodepool, view.plan_inputs
        step = step_ahead(pool, self.snapshot, view.catalog, view.policies, inputs)
        return Plan(steps=(step,) if step else ())

    def has_work_left(self) -> bool:
        return bool(self.run.upcoming_steps)

    def next_step(self) -> Step:
        return self.run.upcoming_steps[0]

    def pods_to_move(self, drain: Drain) -> Iterable[Pod]:
        return ()

    def blockers(self, drain: Drain, pods: list[Pod]) -> Iterable[tuple[str, Blocker]]:
        return ()

    def next_batch(self, drain: Drain, pods: list[Pod], free: list[Pod]) -> list[Pod]:
        return []


def step_ahead(
    nodepool: str, snapshot: Snapshot, catalog: Catalog, policies: Policies, plan_inputs: PlanInputs
) -> Step | None:
    """The launch that the pool's expected rise calls for now, if any."""
    policy = policies.get(nodepool, DEFAULT_POLICY)
    expected = plan_inputs.forecast.expected.get(nodepool, ())
    rise = next((pods for pods in expected if pods.is_rise), None)
    # Under `approval` nobody would answer in time, and without `interval` nothing gives it back.
    if not (rise and policy.forecast and policy.interval_seconds is not None) or policy.approval:
        return None
    existing = [claim for claim in snapshot.claims.values() if claim.nodepool == nodepool]
    if any("Initialized" not in claim.conditions for claim in existing):
        return None
    placed = place_expected(nodepool, snapshot, expected)
    room = sum(pods.count for on_node in placed.values() for pods in on_node if pods.is_rise)
    if room >= rise.count * LEAD_SECONDS / RISE_SECONDS:
        return None
    if eligibility.pool_blockers(nodepool, snapshot, policies, plan_inputs):
        return None
    pool_usd = money.total(map(catalog.saving_of, snapshot.nodes_in(nodepool))) or 0.0
    price_cap = pool_usd * policy.launch_ahead_percent / 100
    size_cap = {"cpu": most_cpu_for_rise(nodepool, snapshot, policy)}
    offerings = OfferingIndex.of(nodepool, snapshot, catalog, policy, plan_inputs.now)
    launch = _best_launch(offerings, rise, price_cap, size_cap) if offerings else None
    pool = snapshot.nodepools[nodepool]
    if not launch or claims.exceeded_limit(pool, existing, [launch], catalog):
        return None
    return Step(
        nodepool=nodepool,
        reason=Reason.FORECAST.value,
        launch=(launch,),
        savings_per_hour=-launch.usd_per_hour,
        churn_usd=policy.launch_cost_usd,
        launch_limit_per_hour=max(option.usd_per_hour for option in launch.options),
    )


def _best_launch(
    offerings: OfferingIndex, rise: ExpectedPods, price_cap: float, size_cap: Mapping[str, float]
) -> Launch | None:
    """The node that costs least for each of the pods that it would hold."""
    one = dict(rise.spec.requests) | {"pods": 1}
    most = int(rise.count * FILL_SECONDS / RISE_SECONDS)

    def holds(template: NodeTemplate) -> int:
        return min(offerings.room_of(template, name) // it for name, it in one.items() if it)

    usable = offerings.eligible(()) & offerings.holding(one) & offerings.within(size_cap)
    usable &= offerings.types.usd_per_hour <= price_cap
    plain = [each for each in compress(offerings.templates, usable) if not is_exotic(each.offering)]
    if not plain:
        return None
    launch_per_hour = offerings.policy.launch_cost_usd * HOUR / FILL_SECONDS

    def usd_per_pod(template: NodeTemplate) -> tuple[float, int]:
        pods = min(holds(template), most)
        return round((template.usd_per_hour + launch_per_hour) / pods, 12), -pods

    model = min(plain, key=usd_per_pod)
    count = min(holds(model), most)
    if count < MIN_NODES_REPLACED * min(map(holds, plain)):
        return None
    demand = {name: amount * count for name, amount in one.items()}
    price_cap = min(price_cap, MAX_PRICE_RATIO * model.usd_per_hour)
    request = LaunchRequest(offerings, model, (), (), price_cap, size_cap, demand=demand)
    options = options_for(request)
    return None if isinstance(options, Shortage) else write_launch("new-1", options, ())
