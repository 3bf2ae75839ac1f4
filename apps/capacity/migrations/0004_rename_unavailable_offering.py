from django.db import migrations


class Migration(migrations.Migration):
    """Renames the model only. Its table keeps its name."""

    dependencies = [("capacity", "0003_rename_spot_summary")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Setback", "UnavailableOffering"),
                migrations.AlterModelTable("UnavailableOffering", "capacity_setback"),
            ]
        )
    ]
