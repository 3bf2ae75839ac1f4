from typing import Any

from django.apps import AppConfig


class CapacityConfig(AppConfig):
    name = "apps.capacity"

    def ready(self) -> None:
        from apps.runs.signals import launch_failed

        launch_failed.connect(_note_failed_launch)


def _note_failed_launch(**details: Any) -> None:
    # Imported here so that commands which never run a plan start sooner.
    from apps.capacity.unavailable_offerings import note_failed_launch

    note_failed_launch(**details)
