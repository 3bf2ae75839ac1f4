from typing import Any

from django.core.management import call_command
from django.core.management.commands import migrate

from karpweb.database import explained_failures, migration_lock


class Command(migrate.Command):
    help = "Bring the database to this release's schema. Safe to run from several places at once."

    def execute(self, *args: Any, **options: Any) -> None:
        with explained_failures(), migration_lock():
            # Django's checks import every view, which takes longer than migrating does.
            super().execute(*args, **options | {"skip_checks": True})
            call_command("createcachetable", verbosity=0)
