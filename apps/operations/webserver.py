"""Serving the site with gunicorn."""

import argparse
import socket
from typing import Any

from django.db import connections
from django.urls import get_resolver
from gunicorn.app.base import BaseApplication

from karpweb import celery
from karpweb.listening import port_number

DEFAULT_PORT = 8000


def add_address_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="address to bind (default 127.0.0.1)")
    parser.add_argument(
        "--port",
        type=port_number,
        default=DEFAULT_PORT,
        help=f"default {DEFAULT_PORT}; 0 picks a free one",
    )


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class WebServer(BaseApplication):  # type: ignore[misc]
    def __init__(self, descriptor: int, *, processes: int, threads: int) -> None:
        self.options = {
            "bind": f"fd://{descriptor}",
            "workers": processes,
            "worker_class": "gthread",
            "threads": threads,
            "preload_app": True,
            "timeout": 120,
            "graceful_timeout": 5,
            # Longer than load balancers keep idle connections, or they would see resets.
            "keepalive": 75,
            "loglevel": "warning",
            "control_socket_disable": True,
            # KARPWEB_TRUSTED_PROXIES decides whether forwarding headers count.
            "secure_scheme_headers": {},
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        # Imported late because importing it builds the application and indexes static files.
        from karpweb.wsgi import application

        # Import every view before forking, so that no request waits for it.
        _ = get_resolver().url_patterns
        with celery.app.connection_for_write():
            pass  # Imports the broker's transport, and does not connect.
        connections.close_all()
        return application
