"""Binds a port, and serves a WSGI application on it with gunicorn."""

import argparse
import os
import socket
from collections.abc import Callable
from typing import Any

from gunicorn.app.base import BaseApplication

from karpweb.core.model.errors import InputError


def add_address_arguments(parser: argparse.ArgumentParser, port: int = 8000) -> None:
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="address to bind (default 127.0.0.1); empty binds all, in IPv4 and IPv6",
    )
    parser.add_argument(
        "--port", type=_port_number, default=port, help=f"default {port}; 0 picks a free one"
    )


def _port_number(text: str) -> int:
    if not (text.isdecimal() and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def listen(host: str, port: int) -> socket.socket:
    # An empty host falls back to IPv4 where the kernel has no IPv6.
    both = (not host or ":" in host) and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=both)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise InputError(f"cannot listen on {host} port {port}: {cause}") from error


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(BaseApplication):  # type: ignore[misc]
    """Serves what `load` returns on a listening socket. `options` are gunicorn's settings."""

    def __init__(self, descriptor: int, load: Callable[[], Any], **options: Any) -> None:
        self.load = load
        self._options = options | {
            "bind": f"fd://{descriptor}",
            "worker_class": "gthread",
            "timeout": 120,
            "graceful_timeout": 5,
            "loglevel": "warning",
            "control_socket_disable": True,
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)
