from django.db import migrations


class Migration(migrations.Migration):
    """Renames the model only. Its table keeps its name."""

    dependencies = [("capacity", "0002_survey")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("StoredSurvey", "StoredSpotSummary"),
                migrations.AlterModelTable("StoredSpotSummary", "capacity_storedsurvey"),
            ]
        )
    ]
