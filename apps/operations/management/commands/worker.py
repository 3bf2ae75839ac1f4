import argparse
import os
import socket
import warnings
from typing import Any

from celery import bootsteps, signals
from celery.exceptions import SecurityWarning
from django.db import connections

from karpweb.celery import DEFAULT_QUEUE, HEAVY_QUEUE, app
from karpweb.commands import KarpwebCommand, positive_count
from karpweb.liveness import note_alive


class NoteAlive(bootsteps.StartStopStep):
    requires = ("celery.worker.components:Timer",)

    def start(self, parent: Any) -> None:
        note_alive()
        parent.timer.call_repeatedly(5, note_alive)


def keep_our_logging(**_: Any) -> None:
    """Keep Celery from setting up its own logging, by being a receiver of that signal."""


class Command(KarpwebCommand):
    help = "Carry out runs and background work."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--queue",
            action="append",
            choices=(DEFAULT_QUEUE, HEAVY_QUEUE),
            help="`default` has runs; `heavy` has assessments, prices and replays. Omitted: both",
        )
        parser.add_argument(
            "--concurrency", type=positive_count, default=8, help="threads (default 8)"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        connections.close_all()
        signals.setup_logging.connect(keep_our_logging)
        # It advises an option that this command does not have. Messages are JSON, never pickles.
        warnings.filterwarnings("ignore", "You're running the worker with super", SecurityWarning)
        app.steps["worker"].add(NoteAlive)
        worker = app.Worker(
            hostname=f"karpweb-{os.getpid()}@{socket.gethostname()}",
            queues=options["queue"] or [DEFAULT_QUEUE, HEAVY_QUEUE],
            # Runs mostly wait on the cluster, so threads serve many clusters in little memory.
            pool="threads",
            concurrency=options["concurrency"],
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
            quiet=True,
        )
        worker.start()
        raise SystemExit(worker.exitcode)
