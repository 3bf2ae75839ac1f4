from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("capacity", "0005_discovers_prices"),
    ]

    operations = [
        migrations.AddField(
            model_name="unavailableoffering",
            name="nodepool",
            field=models.CharField(blank=True, db_default="", default="", max_length=253),
        ),
    ]
