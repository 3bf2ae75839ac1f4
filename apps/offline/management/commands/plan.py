import atexit
import gc
import shutil
from argparse import ArgumentParser
from typing import Any

from apps.offline.live import LiveCluster
from apps.offline.planning import make_plan
from apps.offline.table import render
from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError
from karpweb.files.dumps import DUMP_COMMAND
from karpweb.terminal import as_json, write_utf8


class Command(KarpwebCommand):
    help = (
        "Show what a consolidation would save, with no database and changing nothing. "
        f"Try: karpweb plan --context NAME, or: {DUMP_COMMAND} | karpweb plan -"
    )
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "paths",
            nargs="*",
            metavar="PATH",
            help="a kubectl dump in JSON or YAML, a snapshot, a folder, or - for standard input",
        )
        parser.add_argument("--context", metavar="NAME", help="read this context's cluster instead")
        parser.add_argument("--kubeconfig", metavar="FILE", help="read this file's cluster instead")
        parser.add_argument("--policy", metavar="FILE", help="policies; else the defaults apply")
        parser.add_argument(
            "--catalog",
            action="append",
            default=[],
            metavar="FILE",
            help="price files, or aws-list; else Karpenter's or a snapshot's prices",
        )
        parser.add_argument(
            "--now",
            metavar="TIME",
            help="the time for ages, windows and budgets; else a snapshot's, or the present",
        )
        parser.add_argument(
            "--no-advice",
            action="store_true",
            help="skip the trial plans that measure changes of policy and blockers; faster",
        )
        parser.add_argument("-o", "--output", choices=["table", "json"], default="table")

    def handle(self, *args: Any, paths: list[str], output: str, **options: Any) -> None:
        kubeconfig, context = options["kubeconfig"], options["context"]
        live = LiveCluster(kubeconfig, context, self.report) if kubeconfig or context else None
        if live and paths:
            raise InputError("cannot be used with --context or --kubeconfig", field="PATH")
        if not (live or paths):
            raise InputError("name a cluster with --context or --kubeconfig, or give a dump of one")
        # A large dump is millions of long-lived objects, which the collector would keep scanning.
        gc.set_threshold(200_000, 50, 100)
        atexit.register(gc.freeze)
        result = make_plan(
            paths,
            live,
            policy=options["policy"],
            catalogs=options["catalog"],
            now=options["now"],
            with_advice=not options["no_advice"],
        )
        write_utf8()
        if output == "json":
            self.stdout.write(as_json(result.as_json()))
        else:
            self.stdout.write(render(result, max(60, shutil.get_terminal_size((160, 0)).columns)))
