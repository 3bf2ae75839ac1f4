"""The base of the commands that work on this machine's database, or with `--remote` on a server."""

from argparse import ArgumentParser
from typing import Any

from karpweb.commands import KarpwebCommand


class LocalOrRemoteCommand(KarpwebCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--remote",
            action="store_true",
            help="use the karpweb at KARPWEB_URL, with KARPWEB_TOKEN, and no local database",
        )

    def execute(self, *args: Any, **options: Any) -> Any:
        self.needs_database = not options["remote"]
        return super().execute(*args, **options)
