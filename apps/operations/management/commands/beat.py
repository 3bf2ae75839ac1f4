from typing import Any

from django.db import connections

from apps.operations.scheduling import run_beat
from apps.operations.supervisor import stop_on_signals
from karpweb.commands import KarpwebCommand


class Command(KarpwebCommand):
    help = "Wake workers for periodic work. With Redis, several may run and one leads."

    def handle(self, *args: Any, **options: Any) -> None:
        connections.close_all()
        run_beat(stop_on_signals())
