import json
import shutil
import sys
from argparse import ArgumentParser
from typing import Any

from apps.policies.client.child import on_ending_signals, run_child
from apps.policies.client.lease import RenewedPause
from apps.policies.client.server import Server
from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import KarpwebError
from karpweb.core.policy.durations import parse_duration

# As a shell's.
CANNOT_RUN, NOT_FOUND = 126, 127


class Command(KarpwebCommand):
    help = (
        "Pause consolidation, wait until the pause holds, and print its id. With `-- COMMAND`, "
        "run that under the pause, end the pause and exit as the command did. "
        "Needs KARPWEB_URL and KARPWEB_TOKEN."
    )
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--for",
            dest="duration",
            default="30m",
            help="from 1s to 90d (default 30m); renewed while COMMAND runs",
        )
        parser.add_argument("--nodepool", help="left out, the whole cluster")
        parser.add_argument("--cluster", help="left out, `default`")
        parser.add_argument("--reason")
        parser.add_argument("--timeout", default="10m", help="how long to wait (default 10m)")
        parser.add_argument("--no-wait", action="store_true", help="do not wait until it holds")
        parser.add_argument("--idempotency-key", help="reuse your lasting pause with this key")
        parser.add_argument("-o", "--output", choices=["id", "json"], default="id")
        parser.add_argument("command", nargs="*", metavar="-- COMMAND")

    def handle(self, *, command: list[str], no_wait: bool, output: str, **options: Any) -> None:
        timeout_seconds = parse_duration(options["timeout"], "--timeout")
        if command and "/" not in command[0] and shutil.which(command[0]) is None:
            self.report(f"{command[0]}: command not found")
            sys.exit(NOT_FOUND)
        request = {name: options[name] for name in ("cluster", "nodepool", "duration")}
        # Only the program's name, as its arguments may hold secrets.
        request["reason"] = options["reason"] or " -- ".join(["karpweb pause", *command[:1]])
        request["idempotency_key"] = options["idempotency_key"]
        lease = RenewedPause(Server(), request, self.report)
        wait_seconds = None if no_wait else timeout_seconds
        if command:
            sys.exit(self._run(command, lease, wait_seconds))
        try:
            self._wait(lease, wait_seconds)
        except KarpwebError:
            if lease.pause["state"] in ("pending", "unenforced"):
                self.report("karpweb's own evictions stay stopped until the pause ends")
            raise
        finally:
            self.stdout.write(json.dumps(lease.pause if output == "json" else lease.pause["id"]))

    def _run(self, command: list[str], lease: RenewedPause, wait_seconds: float | None) -> int:
        try:
            with on_ending_signals(lambda number: sys.exit(128 + number)):
                self._wait(lease, wait_seconds)
                return run_child(command, lease.keep_up)
        except OSError as error:
            self.report(f"{command[0]}: {error.strerror}")
            return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN
        finally:
            lease.release()

    def _wait(self, lease: RenewedPause, wait_seconds: float | None) -> None:
        if wait_seconds is None:
            return
        lease.wait_until_holding(wait_seconds)
        pause = lease.pause
        self.report(
            f"pause {pause['id']} holds {pause['held_nodes']} nodes until {pause['expires_at']}"
        )
        if pause["expiring"]:
            self.report(f"it cannot stop the expiry of {', '.join(pause['expiring'])}")
