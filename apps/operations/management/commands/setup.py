import argparse
from typing import Any

from apps.clusters.models import DEFAULT_CLUSTER
from apps.operations import installation
from karpweb.commands import KarpwebCommand, check_configuration
from karpweb.core.model.errors import InputError
from karpweb.database import explained_failures, migration_lock, prepare_database

REAL_CLUSTER_OPTIONS = ("kubeconfig", "context", "catalog", "policy", "in_cluster")


class Command(KarpwebCommand):
    help = "Migrate the database and register a cluster, without serving. Safe to repeat."
    needs_database = False

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--cluster", default=DEFAULT_CLUSTER, help="its name in karpweb")
        installation.add_cluster_arguments(parser)
        parser.add_argument("--simulated", action="store_true", help="use the demo's cluster")
        parser.add_argument("--check", action="store_true", help="only check files and settings")

    def handle(self, *args: Any, **options: Any) -> None:
        is_real = options["cluster"] != DEFAULT_CLUSTER or any(
            map(options.get, REAL_CLUSTER_OPTIONS)
        )
        if options["simulated"] and is_real:
            raise InputError("takes no other option", field="--simulated")
        setup = None if options["simulated"] else installation.read_setup(options)
        check_configuration()
        if options["check"]:
            return
        prepare_database(migrate=True)
        # Every replica of a Helm install runs this at once.
        with explained_failures(), migration_lock():
            if setup:
                installation.set_up_cluster(setup, self.say)
            else:
                installation.set_up_demo(self.say)
        self.say(f"Cluster {options['cluster']} is set up.")
