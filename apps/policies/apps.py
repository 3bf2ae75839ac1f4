from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_save


class PoliciesConfig(AppConfig):
    name = "apps.policies"

    def ready(self) -> None:
        # A signal, because the clusters app sits below this one and cannot call it.
        post_save.connect(_on_cluster_saved, sender="clusters.Cluster")


def _on_cluster_saved(instance: Any, created: bool, raw: bool, **_: Any) -> None:
    if created and not raw:
        from apps.policies.applying import adopt_waiting_policies

        adopt_waiting_policies(instance)
