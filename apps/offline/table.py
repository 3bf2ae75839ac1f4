"""A plan for the terminal."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator

from apps.offline.planning import OfflinePlan
from karpweb.core.advice.blockers import NOTHING_TO_CLEAR, codes_of, unblocked_savings
from karpweb.core.eligibility import codes
from karpweb.core.model import money
from karpweb.core.model.plan import KeptNode, Step
from karpweb.core.model.wording import counted
from karpweb.core.policy.durations import format_time
from karpweb.core.pricing.catalog import HOURS_IN_30_DAYS
from karpweb.core.pricing.notes import TRY_LIST_PRICES, list_price_note
from karpweb.core.pricing.reservations import usd_after_reservations_end
from karpweb.terminal import printable, table

_SCREEN_LINES = 40
# More nodes than this are shown only by cause.
_MAX_NODES_LISTED = 20


def render(result: OfflinePlan, width: int) -> str:
    parts = (
        _summary(result),
        _outcome(result, width),
        _steps(result, width),
        _causes(result, width),
        _kept(result, width),
        _advice(result, width),
        _notes(result, width),
    )
    text = "\n\n".join(section for lines in parts if (section := "\n".join(lines)))
    if text.count("\n") > _SCREEN_LINES:
        # The summary has scrolled out of sight by now.
        text += "\n\n" + "\n".join(_outcome(result, width))
    return text + "\n"


def _summary(result: OfflinePlan) -> Iterator[str]:
    plan, snapshot = result.plan, result.scenario.snapshot
    cost, before = plan.cost_per_hour, len(snapshot.nodes)
    launched, removed = sum(len(step.launch) for step in plan.steps), len(plan.removed_nodes)
    yield (
        f"Plan for {counted(before, 'node')} and {counted(len(snapshot.pods), 'pod')} "
        f"at {format_time(result.now)}"
    )
    yield ""
    rows = [
        ["Now", f"{before:,}", *_costs(cost.before)],
        [
            "After the plan",
            f"{before - removed + launched:,}",
            *_costs(cost.after, _usd_later(result)),
        ],
    ]
    if cost.lower_bound is not None:
        rows.append(["Lower bound under this policy", "", *_costs(cost.lower_bound)])
    yield table(["", "NODES", "USD/HOUR", "USD/30 DAYS"], rows, right={1, 2, 3})


def _outcome(result: OfflinePlan, width: int) -> Iterator[str]:
    yield from _saving(result)
    catalog = result.scenario.catalog
    if catalog.list_prices:
        yield from textwrap.wrap(
            printable(list_price_note(catalog, result.scenario.snapshot)), width
        )
    elif not catalog.offerings and result.plan.cost_per_hour.before is None:
        yield from textwrap.wrap(f"Without prices, no node is replaced. {TRY_LIST_PRICES}", width)


def _saving(result: OfflinePlan) -> Iterator[str]:
    plan, cost = result.plan, result.plan.cost_per_hour
    if not plan.steps:
        yield "Nothing to do: every node stays."
        return
    yield (
        f"Removes {counted(len(plan.removed_nodes), 'node')}, launches "
        f"{sum(len(step.launch) for step in plan.steps):,} and moves "
        f"{counted(plan.evictions, 'pod')}, in {counted(len(plan.steps), 'step')}."
    )
    if (saving := plan.savings_per_hour) is not None:
        share = f" ({abs(saving) / cost.before:.1%})" if cost.before else ""
        verb, later = ("Adds", _usd_later(result)) if saving < 0 else ("Saves", -_usd_later(result))
        hourly, monthly = _costs(abs(saving), later)
        yield f"{verb} ${hourly} an hour{share}, or ${monthly} in 30 days."
    elif known := sum(step.savings_per_hour or 0 for step in plan.steps):
        hourly, monthly = _costs(known, -_usd_later(result))
        yield f"The steps that have prices save ${hourly} an hour, or ${monthly} in 30 days."


def _steps(result: OfflinePlan, width: int) -> Iterator[str]:
    rows = []
    for number, step in enumerate(result.plan.steps, 1):
        lead = [str(number), _costs(step.savings_per_hour)[0], f"{len(step.moves):,}"]
        for action in _actions(step, result):
            rows.append([*lead, *action])
            lead = ["", "", ""]
    if rows:
        header = ["STEP", "SAVES/H", "MOVES", "ACTION", "NODE", "OFFERING"]
        yield table(header, rows, right={0, 1, 2}, width=width)


def _actions(step: Step, result: OfflinePlan) -> Iterator[list[str]]:
    for new in step.launch:
        pool = "" if new.nodepool == step.nodepool else f" in NodePool {new.nodepool}"
        yield ["launch", new.name, f"{new.instance_type} {new.capacity_type} {new.zone}{pool}"]
    for name in step.remove:
        node = result.scenario.snapshot.nodes[name]
        action = f"remove {step.reason}" if step.is_rotation else "remove"
        yield [action, name, f"{node.instance_type} {node.capacity_type} {node.zone}"]


def _advice(result: OfflinePlan, width: int) -> Iterator[str]:
    if not result.advice:
        if result.advice is not None and result.plan.nodes and result.plan.cost_per_hour.before:
            yield "No change of policy that was tried saves clearly more."
        return
    is_estimate = result.advice[0].estimated
    method = "estimated from a sample of the nodes" if is_estimate else "each measured by planning"
    yield from textwrap.wrap(f"Changes of policy that would save more, {method}:", width)
    yield ""
    rows = [
        [
            each.nodepool,
            ", ".join(each.settings),
            f"{each.savings_per_hour:+,.3f}",
            f"{each.evictions:+,}",
            each.risk,
        ]
        for each in result.advice
    ]
    yield table(["NODEPOOL", "SET", "SAVES/H", "MOVES", "RISK"], rows, {2, 3}, width)


def _causes(result: OfflinePlan, width: int) -> Iterator[str]:
    """Groups the nodes that stay by blocker code, the most common first."""
    plan, scenario = result.plan, result.scenario
    if not plan.nodes:
        return
    by_code: dict[str, list[KeptNode]] = defaultdict(list)
    for node in plan.nodes:
        for code in sorted(codes_of(node)):
            by_code[code].append(node)
    unblocked = None if result.advice is None else unblocked_savings(scenario, plan)
    rows = []
    for code, nodes in sorted(by_code.items(), key=lambda pair: -len(pair[1])):
        prices = (scenario.catalog.price_of(scenario.snapshot.nodes[it.name]) for it in nodes)
        alone = [node for node in nodes if codes_of(node) == {code}]
        saving = "-"
        if unblocked and code not in {*NOTHING_TO_CLEAR, codes.UNMANAGED}:
            saving = _costs(unblocked.estimate(alone, code))[0]
        example = next(each.message for each in nodes[0].blockers if each.code == code)
        rows.append([code, f"{len(nodes):,}", _costs(money.total(prices))[0], saving, example])
    yield f"{counted(len(plan.nodes), 'node')} {'stays' if len(plan.nodes) == 1 else 'stay'}:"
    yield ""
    header = ["BLOCKER", "NODES", "USD/HOUR", "MAY SAVE/H", "EXAMPLE"]
    yield table(header, rows, right={1, 2, 3}, width=width)


def _kept(result: OfflinePlan, width: int) -> Iterator[str]:
    nodes = result.plan.nodes
    if not 0 < len(nodes) <= _MAX_NODES_LISTED:
        return
    rows = []
    # What it would be worth to clear the blockers, most first.
    for node in sorted(nodes, key=lambda each: (-(each.savings_per_hour or 0), each.name)):
        by_code = defaultdict(list)
        for blocker in node.blockers:
            by_code[blocker.code].append(blocker)
        price = result.scenario.catalog.price_of(result.scenario.snapshot.nodes[node.name])
        lead = [node.name, _costs(price)[0]]
        for code, (first, *others) in by_code.items():
            more = f" (and {len(others):,} more)" if others else ""
            rows.append([*lead, code, first.message + more])
            lead = ["", ""]
    yield table(["NODE", "USD/HOUR", "BLOCKER", "WHY"], rows, right={1}, width=width)


def _notes(result: OfflinePlan, width: int) -> Iterator[str]:
    yield "Notes"
    remedies = {
        blocker.remedy
        for node in result.plan.nodes
        for blocker in node.blockers
        if blocker.code == "incomplete-dump"
    }
    for note in result.plan.notes:
        yield from textwrap.wrap(
            printable(note), width, initial_indent="- ", subsequent_indent="  "
        )
    # Not wrapped, so that the command can be pasted.
    yield from (f"- {remedy}" for remedy in remedies)
    yield "- Use -o json for each move, and for each node's blockers and their remedies."


def _usd_later(result: OfflinePlan) -> float:
    return usd_after_reservations_end(
        result.plan.reserved_slots, result.scenario.catalog, result.now
    )


def _costs(usd_per_hour: float | None, usd_later: float = 0.0) -> tuple[str, str]:
    if usd_per_hour is None:
        return "unknown", "unknown"
    return f"{usd_per_hour:,.3f}", f"{usd_per_hour * HOURS_IN_30_DAYS + usd_later:,.2f}"
