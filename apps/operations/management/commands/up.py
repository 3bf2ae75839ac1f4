import argparse
from typing import Any

from apps.operations import installation
from apps.operations.launch import Login, launch
from karpweb.commands import KarpwebCommand
from karpweb.listening import add_address_arguments


class Command(KarpwebCommand):
    help = "Run web, workers, beat and observer against a real cluster, until SIGTERM or Ctrl-C."
    # `launch` prepares it, once the files have been read and the port is ours.
    needs_database = False

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        installation.add_cluster_arguments(parser)
        add_address_arguments(parser)
        parser.add_argument(
            "--no-admin", action="store_true", help="make no login, so that no password is logged"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        setup = installation.read_setup(options)

        def prepare() -> Login | None:
            installation.set_up_cluster(setup, self.say)
            installation.report_prices(setup.name, self.say)
            return None if options["no_admin"] else installation.admin_login()

        launch(options["host"], options["port"], prepare, self.say)
