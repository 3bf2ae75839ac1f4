import argparse
import json
import math
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from threading import Event
from typing import Any

import msgspec
from django.core.management.base import CommandParser
from msgspec.structs import replace
from rich.console import Console
from rich.progress import Progress

from apps.replays import printing
from apps.replays.player import Abandoned, packed, play_apart
from karpweb.commands import KarpwebCommand, positive_count
from karpweb.core.model.errors import InputError
from karpweb.core.policy import DEFAULT_POLICY, Policy
from karpweb.core.policy.durations import format_time
from karpweb.core.scheduling.schedulers import Scoring
from karpweb.files.catalogs import read_catalog
from karpweb.files.policies import read_policies
from karpweb.files.traces import MEASURES, TraceOptions, read_trace
from karpweb.simulation.replay import recommend, variants
from karpweb.simulation.replay.playing import replay
from karpweb.simulation.replay.results import Result
from karpweb.simulation.replay.variants import PolicyVariant
from karpweb.simulation.scenarios.demand import Scenario, with_scoring
from karpweb.simulation.scenarios.library import SCENARIOS, build_scenario
from karpweb.simulation.scenarios.traces import trace_scenario

USUAL_POLICIES = ("default", "karpenter-default", "karpenter-balanced")
POLICY_HELP = (
    "a policy file, `default` (our defaults in drive mode), `karpenter-default`, "
    "`karpenter-balanced` or `karpenter-when-empty` (add `:15m` for a consolidateAfter), or with "
    "--history `current` (each revision in its time) or `latest` (as saved now); repeat it to "
    "compare"
)


def amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")


def moment(text: str) -> float:
    try:
        found = datetime.fromisoformat(text.upper())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 2026-12-01T09:30:00Z") from None
    return (found if found.tzinfo else found.replace(tzinfo=UTC)).timestamp()


class Command(KarpwebCommand):
    help = (
        "Compare consolidation policies over a scenario, a trace or a cluster's recorded history."
    )
    needs_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        source = parser.add_mutually_exclusive_group(required=True)
        source.add_argument("--scenario", metavar="NAME", help=", ".join(SCENARIOS))
        source.add_argument("--trace", metavar="F", help="a CSV of replicas or request rates")
        source.add_argument("--history", action="store_true", help="what the observer recorded")
        parser.add_argument("--policy", metavar="P", action="append", default=[], help=POLICY_HELP)
        parser.add_argument("--recommend", action="store_true", help="sweep policies, choose one")
        parser.add_argument(
            "--cost-tolerance",
            metavar="PERCENT",
            type=amount,
            default=recommend.DEFAULT_COST_TOLERANCE_PERCENT,
            help="how much more than Karpenter's default a recommendation may cost (default 5)",
        )
        parser.add_argument("--seed", metavar="N", type=int, default=1)
        parser.add_argument("--catalog", metavar="F", help="prices (default: a built-in list)")
        parser.add_argument("--days", type=amount, help="the length of a built-in scenario")
        parser.add_argument(
            "--scoring", choices=list(map(str, Scoring)), help="the scheduler's, to try it"
        )
        parser.add_argument("--jobs", type=positive_count, help="processes (default: one a core)")
        parser.add_argument("-o", "--output", choices=("table", "json"), default="table")
        history = parser.add_argument_group("with --history")
        history.add_argument("--cluster", help="default: default")
        history.add_argument("--nodepool", default="", help="the one pool that the policies govern")
        history.add_argument("--start", metavar="TIME", type=moment, help="default: a week ago")
        history.add_argument("--end", metavar="TIME", type=moment, help="default: now")
        trace = parser.add_argument_group("with --trace")
        trace.add_argument("--measure", choices=MEASURES, default="", help="what the file holds")
        trace.add_argument("--rate-per-pod", metavar="N", type=amount, help="what one pod serves")
        trace.add_argument("--peak-pods", metavar="N", type=positive_count, help="default 100")

    def execute(self, *args: Any, **options: Any) -> Any:
        self.needs_database = bool(options.get("history"))
        return super().execute(*args, **options)

    def handle(self, *args: Any, **options: Any) -> None:
        _check_flags(options)
        names = options["policy"] or (() if options["recommend"] else USUAL_POLICIES)
        entries = [_variant(name, options["history"]) for name in names]
        scenario, notes = _scenario(options)
        if options["scoring"]:
            scenario = with_scoring(scenario, Scoring(options["scoring"]))
        saved = _saved_policies(options)
        entries = variants.with_latest(entries, saved)
        for each in entries:
            _check_pools(each, scenario)
        if options["recommend"]:
            entries += recommend.sweep(saved.get(scenario.nodepool, DEFAULT_POLICY))
        notes += variants.notes_on(entries, scenario)
        notes += [str(listed)] if (listed := scenario.catalog.list_prices) else []
        results = _play(scenario, entries, options["jobs"] or os.cpu_count() or 1)
        swept = list(zip(entries, results, strict=True))[len(names) :]
        found = recommend.recommend(swept, options["cost_tolerance"]) if swept else None
        if options["output"] == "table":
            self.stdout.write(printing.report(scenario, results, notes))
            if found:
                self.stdout.write(printing.advice(found, entries[len(names) :], scenario.nodepool))
            return
        document = {
            "scenario": scenario.name,
            "seed": scenario.seed,
            "start": format_time(scenario.start),
            "end": format_time(scenario.end),
            "results": [each.as_json() for each in results],
            "recommendation": msgspec.to_builtins(found),
            "notes": notes,
        }
        self.stdout.write(json.dumps(document, indent=2))


def _check_flags(options: dict[str, Any]) -> None:
    belongs_to = dict.fromkeys(("cluster", "nodepool", "start", "end"), "history")
    belongs_to |= dict.fromkeys(("measure", "rate_per_pod", "peak_pods"), "trace")
    for flag, source in (belongs_to | {"days": "scenario"}).items():
        if options[flag] not in (None, "") and options[source] in (None, False):
            raise InputError(f"needs --{source}", field=f"--{flag.replace('_', '-')}")
    if options["history"] and options["catalog"]:
        raise InputError("a history is priced by its cluster's own catalog", field="--catalog")


def _variant(text: str, has_history: bool) -> PolicyVariant:
    if text in (variants.CURRENT, variants.LATEST) and not has_history:
        raise InputError(f"`{text}` needs --history", field="--policy")
    if (found := variants.named(text)) is not None:
        return found
    if text != "-" and not Path(text).exists():
        cause = f"is neither a file nor one of {', '.join(variants.NAMES)}"
        raise InputError(cause, source=text, field="--policy")
    policies = read_policies(text)
    if len(policies) == 1 and not has_history:
        # A made-up cluster has one pool, which stands in for the policy's own.
        return variants.of_policy(text, *policies.values())
    return PolicyVariant(text, policies)


def _check_pools(variant: PolicyVariant, scenario: Scenario) -> None:
    pools = [scenario.nodepool] if scenario.nodepool else sorted(scenario.snapshot.nodepools)
    is_in_force = variant.name == variants.CURRENT
    if not is_in_force and not any(
        variant.policy_for(it, scenario.snapshot.nodepools) for it in pools
    ):
        cause = f"has no policy for NodePool {' or '.join(pools)}"
        raise InputError(cause, source=variant.name, field="metadata.name")


def _saved_policies(options: dict[str, Any]) -> dict[str, Policy]:
    if not options["history"]:
        return {}
    from apps.clusters.services import get_cluster
    from apps.policies.services import policies_of

    return policies_of(get_cluster(options["cluster"]))


def _scenario(options: dict[str, Any]) -> tuple[Scenario, list[str]]:
    seed = options["seed"]
    if options["history"]:
        return _recorded(options)
    catalog = read_catalog(options["catalog"]) if options["catalog"] else None
    try:
        if options["trace"] is None:
            return build_scenario(options["scenario"], seed, catalog, options["days"]), []
        given = {name: options[name] for name in ("measure", "rate_per_pod", "peak_pods")}
        trace = read_trace(options["trace"], TraceOptions(**{k: v for k, v in given.items() if v}))
        return trace_scenario(options["trace"], trace.series, seed, catalog), [trace.note]
    except InputError as error:
        is_of_file = error.field in ("catalog", "trace")
        raise (error.within(options[error.field] or "") if is_of_file else error) from None


def _recorded(options: dict[str, Any]) -> tuple[Scenario, list[str]]:
    from apps.clusters.services import get_cluster
    from apps.replays.history import history_scenario
    from apps.replays.services import nodepool_at_stake

    cluster = get_cluster(options["cluster"])
    nodepool = nodepool_at_stake(cluster, options["nodepool"], needed=options["recommend"])
    scenario, notes = history_scenario(cluster, options["start"], options["end"], options["seed"])
    return replace(scenario, nodepool=nodepool), notes


def _play(scenario: Scenario, entries: Sequence[PolicyVariant], jobs: int) -> list[Result]:
    console, interrupted = Console(stderr=True), Event()
    is_apart = jobs > 1 and len(entries) > 1
    data = packed(scenario) if is_apart else b""
    with Progress(console=console, transient=True, disable=not sys.stderr.isatty()) as progress:
        bar, shares = progress.add_task("Replaying", total=len(entries)), [0.0] * len(entries)

        def play(index: int) -> Result:
            def note(share: float) -> None:
                if interrupted.is_set():
                    raise Abandoned
                shares[index] = share
                progress.update(bar, completed=sum(shares))

            if is_apart:
                return play_apart(data, entries[index], note)
            return replay(scenario, entries[index], note)

        with ThreadPoolExecutor(jobs) as pool:
            try:
                return list(pool.map(play, range(len(entries))))
            finally:
                interrupted.set()
