"""What the `token` and `user` commands share."""

import argparse
import getpass
from collections.abc import Iterable, Sequence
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


def as_columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    table = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
