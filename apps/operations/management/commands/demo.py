import argparse
import os
from typing import Any

from apps.operations import installation
from apps.operations.launch import Login, launch
from karpweb.commands import KarpwebCommand
from karpweb.listening import add_address_arguments


class Command(KarpwebCommand):
    help = "Run the whole product on a simulated cluster, until SIGTERM or Ctrl-C."
    # `launch` prepares it, once the port is ours.
    needs_database = False

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_address_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        # A line for each eviction would soon scroll the login out of sight.
        os.environ.setdefault("KARPWEB_LOG_LEVEL", "warning")

        def prepare() -> Login:
            installation.set_up_demo(self.say)
            return installation.demo_login()

        launch(options["host"], options["port"], prepare, self.say)
