import signal
from typing import Any

from apps.clusters.observer import Observer
from apps.operations.controllers import CONTROLLERS
from karpweb.commands import KarpwebCommand


class Command(KarpwebCommand):
    help = "Watch the clusters, record their history and keep their holds in step."

    def handle(self, *args: Any, **options: Any) -> None:
        observer = Observer(CONTROLLERS)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: observer.stopping.set())
        observer.run()
