import json
import shutil
import sys
from argparse import ArgumentParser
from contextlib import ExitStack
from typing import Any

from apps.policies.client.child import on_ending_signals, run_child
from apps.policies.client.clusters import add_cluster_arguments, chosen_clusters
from apps.policies.client.lease import RenewedPause, wait_until_holding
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
        "With several clusters, all hold or none is left. Needs KARPWEB_URL and KARPWEB_TOKEN."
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
        add_cluster_arguments(parser)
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
        request = {name: options[name] for name in ("nodepool", "duration")}
        # Only the program's name, as its arguments may hold secrets.
        request["reason"] = options["reason"] or " -- ".join(["karpweb pause", *command[:1]])
        request["idempotency_key"] = options["idempotency_key"]
        server, wait_seconds = Server(), None if no_wait else timeout_seconds
        clusters, is_several = chosen_clusters(server, options, self.report)
        requests = {
            f"{name}: " if is_several else "": request | {"cluster": name} for name in clusters
        }
        if not (command or is_several):
            self._pause_one(RenewedPause(server, requests[""], self.report), wait_seconds, output)
            return
        leases: list[RenewedPause] = []
        with ExitStack() as releases, on_ending_signals(lambda number: sys.exit(128 + number)):
            for label, each in requests.items():
                leases.append(RenewedPause(server, each, self.report, label))
                releases.callback(leases[-1].release)
                _keep_up(leases)
            self._wait(leases, wait_seconds)
            if command:
                sys.exit(self._run(command, leases))
            releases.pop_all()  # All hold, so they stay.
        pauses = [lease.pause for lease in leases]
        ids = "\n".join(str(pause["id"]) for pause in pauses)
        self.stdout.write(json.dumps(pauses) if output == "json" else ids)

    def _pause_one(self, lease: RenewedPause, wait_seconds: float | None, output: str) -> None:
        """Leaves the pause on even if it does not hold."""
        try:
            self._wait([lease], wait_seconds)
        except KarpwebError:
            if lease.pause["state"] in ("pending", "unenforced"):
                self.report("karpweb's own evictions stay stopped until the pause ends")
            raise
        finally:
            self.stdout.write(json.dumps(lease.pause if output == "json" else lease.pause["id"]))

    def _run(self, command: list[str], leases: list[RenewedPause]) -> int:
        try:
            return run_child(command, lambda: _keep_up(leases))
        except OSError as error:
            self.report(f"{command[0]}: {error.strerror}")
            return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN

    def _wait(self, leases: list[RenewedPause], wait_seconds: float | None) -> None:
        if wait_seconds is None:
            return
        wait_until_holding(leases, wait_seconds)
        for lease in leases:
            pause = lease.pause
            lease.report(
                f"pause {pause['id']} holds {pause['held_nodes']} nodes until {pause['expires_at']}"
            )
            if pause["expiring"]:
                lease.report(f"it cannot stop the expiry of {', '.join(pause['expiring'])}")


def _keep_up(leases: list[RenewedPause]) -> None:
    for lease in leases:
        lease.keep_up()
