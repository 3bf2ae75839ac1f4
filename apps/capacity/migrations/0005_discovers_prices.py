from typing import Any

from django.db import migrations, models


def spare_driven_clusters(apps: Any, schema_editor: Any) -> None:
    """Prices let a run replace nodes too, and an upgrade must not make karpweb evict more."""
    policies = apps.get_model("policies", "ConsolidationPolicy").objects.exclude(current=None)
    states = apps.get_model("capacity", "CatalogState").objects
    for policy in policies.exclude(cluster__connection="simulated").select_related("current"):
        if policy.current.spec.get("mode") == "drive":
            states.update_or_create(
                cluster_id=policy.cluster_id, defaults={"discovers_prices": False}
            )


class Migration(migrations.Migration):
    dependencies = [
        ("capacity", "0004_rename_unavailable_offering"),
        ("policies", "0003_pause_waits_for_writes"),
    ]

    operations = [
        migrations.AddField(
            model_name="catalogstate",
            name="discovers_prices",
            field=models.BooleanField(db_default=True, default=True),
        ),
        migrations.RunPython(spare_driven_clusters, migrations.RunPython.noop),
    ]
