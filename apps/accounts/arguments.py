"""What the `token` and `user` commands share."""

import argparse
import getpass
from typing import Any

from apps.accounts.roles import Grant, Role, make_grant


def add_grant_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--role", required=True, choices=Role.values)
    for limit, subject in (("--cluster", "cluster"), ("--nodepool", "NodePool")):
        parser.add_argument(
            limit, action="append", default=[], help=f"limit the role to this {subject}; repeatable"
        )


def grant_from(options: dict[str, Any]) -> Grant:
    return make_grant(options["role"], options["cluster"], options["nodepool"])


def command_line_actor() -> str:
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli:unknown"
