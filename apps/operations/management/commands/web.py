import argparse
from typing import Any

from apps.operations.webserver import WebServer, add_address_arguments, address_of
from karpweb.commands import KarpwebCommand, positive_count
from karpweb.listening import listen


class Command(KarpwebCommand):
    help = "Serve the dashboard and the REST API."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_address_arguments(parser)
        parser.add_argument("--processes", type=positive_count, default=1, help="default 1")
        parser.add_argument(
            "--threads", type=positive_count, default=8, help="per process (default 8)"
        )
        parser.add_argument("--socket-descriptor", type=int, help=argparse.SUPPRESS)

    def handle(self, *args: Any, **options: Any) -> None:
        descriptor = options["socket_descriptor"]
        if descriptor is None:
            listener = listen(options["host"], options["port"])
            self.say(f"karpweb is at {address_of(listener)}")
            descriptor = listener.detach()
        WebServer(descriptor, processes=options["processes"], threads=options["threads"]).run()
