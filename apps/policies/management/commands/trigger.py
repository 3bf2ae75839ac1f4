import json
import time
from argparse import ArgumentParser
from typing import Any

from apps.policies.client.server import Json, Server
from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError, KarpwebError
from karpweb.core.policy.durations import format_duration, parse_duration

POLL_SECONDS = 1.0
GOOD_ENDS, BAD_ENDS = ("succeeded", "skipped"), ("cancelled", "failed")


class Command(KarpwebCommand):
    help = "Consolidate a NodePool now and print the run's id. Needs KARPWEB_URL and KARPWEB_TOKEN."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("pool", nargs="?", metavar="NODEPOOL")
        parser.add_argument("--nodepool", help="the same as NODEPOOL")
        parser.add_argument("--cluster", help="left out, `default`")
        parser.add_argument("--dry-run", action="store_true", help="plan, and change nothing")
        parser.add_argument("--ignore-windows", action="store_true")
        parser.add_argument(
            "--wait", action="store_true", help="until it ends; exit 1 if cancelled or failed"
        )
        parser.add_argument("--timeout", default="1h", help="of --wait (default 1h)")
        parser.add_argument("-o", "--output", choices=["id", "json"], default="id")

    def handle(self, *, pool: str | None, wait: bool, output: str, **options: Any) -> None:
        names = {pool, options["nodepool"]} - {None}
        if len(names) != 1:
            raise InputError("name one NodePool, as in `karpweb trigger default`", field="nodepool")
        timeout_seconds = parse_duration(options["timeout"], "--timeout")
        request = {name: options[name] for name in ("cluster", "dry_run", "ignore_windows")}
        server = Server()
        run = server.call(
            "POST", "runs/", body=request | {"nodepool": names.pop()}, repeatable=False
        )
        if wait:
            run = self._follow(server, run, time.monotonic() + timeout_seconds)
        self.stdout.write(json.dumps(run) if output == "json" else str(run["id"]))
        if run["status"] in BAD_ENDS:
            raise KarpwebError(_progress(run))
        if wait and run["status"] not in GOOD_ENDS:
            waited = format_duration(timeout_seconds)
            raise KarpwebError(f"after {waited} the run goes on; {_progress(run)}")
        self.report(_progress(run))

    def _follow(self, server: Server, run: Json, deadline: float) -> Json:
        reported = ""
        while run["status"] not in GOOD_ENDS + BAD_ENDS and time.monotonic() < deadline:
            if _progress(run) != reported:
                self.report(reported := _progress(run))
            time.sleep(POLL_SECONDS)
            run = server.call("GET", f"runs/{run['id']}/")
        return run


def _progress(run: Json) -> str:
    return f"run {run['status']}" + (f": {run['message']}" if run.get("message") else "")
