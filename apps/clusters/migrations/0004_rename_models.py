from django.db import migrations


class Migration(migrations.Migration):
    """Renames two models. Their tables keep their names."""

    dependencies = [("clusters", "0003_other_installation")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("EvictionGate", "EvictionLock"),
                migrations.AlterModelTable("EvictionLock", "clusters_evictiongate"),
                migrations.RenameModel("StoredOutline", "StoredSummary"),
                migrations.AlterModelTable("StoredSummary", "clusters_storedoutline"),
                migrations.AlterModelOptions(
                    "StoredSummary", {"verbose_name_plural": "stored summaries"}
                ),
            ]
        )
    ]
