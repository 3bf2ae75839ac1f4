"""The clusters that `karpweb pause` and `karpweb resume` are about."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any

from apps.policies.client.server import Server
from karpweb.core.model.errors import InputError


def add_cluster_arguments(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--cluster", action="append", help="a name, or several with commas; left out, `default`"
    )
    either.add_argument("--every-cluster", action="store_true", help="all that the token can see")


def chosen_clusters(
    server: Server, options: dict[str, Any], report: Callable[[str], None]
) -> tuple[list[str], bool]:
    """Their names, and whether the command asked for several, however many there are."""
    if options["every_cluster"]:
        if not (found := list(server.results("clusters/", {}))):
            raise InputError("this token can see no cluster", field="--every-cluster")
        return [each["name"] for each in found], True
    *overridden, text = options["cluster"] or [""]
    if overridden:
        report("only the last --cluster counts; for several, separate the names with commas")
    if "," not in text:
        return [text or "default"], False
    names = [name.strip() for name in text.split(",")]
    # An unset variable in a script must not quietly stand for `default`, or for nothing.
    if "" in names:
        raise InputError("has an empty name", field="--cluster")
    return list(dict.fromkeys(names)), True
