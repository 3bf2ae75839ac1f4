import argparse
from typing import Any

from django.db import connections
from django.urls import get_resolver

from karpweb import celery
from karpweb.commands import KarpwebCommand, positive_count
from karpweb.listening import Server, add_address_arguments, address_of, listen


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
        Server(
            descriptor,
            _load_site,
            workers=options["processes"],
            threads=options["threads"],
            preload_app=True,
            # Longer than load balancers keep idle connections, or they would see resets.
            keepalive=75,
            # KARPWEB_TRUSTED_PROXIES decides whether forwarding headers count.
            secure_scheme_headers={},
        ).run()


def _load_site() -> Any:
    # Imported late because importing it builds the application and indexes static files.
    from karpweb.wsgi import application

    # Import every view before forking, so that no request waits for it.
    _ = get_resolver().url_patterns
    with celery.app.connection_for_write():
        pass  # Imports the broker's transport, and does not connect.
    connections.close_all()
    return application
