from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("clusters", "0002_outlines"),
    ]

    operations = [
        migrations.AddField(
            model_name="cluster",
            name="other_installation",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
    ]
