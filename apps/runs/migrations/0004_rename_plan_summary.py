from django.db import migrations


class Migration(migrations.Migration):
    """Renames the model only. Its table keeps its name."""

    dependencies = [("runs", "0003_stored_advice")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("StoredFindings", "StoredPlanSummary"),
                migrations.AlterModelTable("StoredPlanSummary", "runs_storedfindings"),
            ]
        )
    ]
