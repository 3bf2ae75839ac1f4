import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("clusters", "0004_rename_models"),
    ]

    operations = [
        # Processes of 0.1.0 read no changes. Their column stays and ages, so that during an
        # upgrade they take the cluster for stale, and not an old snapshot for a current one.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    model_name="cluster",
                    name="observed_at",
                    field=models.DateTimeField(blank=True, db_column="confirmed_at", null=True),
                ),
            ],
            database_operations=[
                migrations.AddField(
                    model_name="cluster",
                    name="confirmed_at",
                    field=models.DateTimeField(blank=True, null=True),
                ),
                migrations.RunSQL("UPDATE clusters_cluster SET confirmed_at = observed_at"),
            ],
        ),
        migrations.CreateModel(
            name="StoredChange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("base", models.CharField(max_length=32)),
                ("number", models.PositiveIntegerField()),
                ("snapshot", models.BinaryField()),
                ("summary", models.BinaryField()),
                ("pod_lists", models.BinaryField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="clusters.cluster",
                    ),
                ),
            ],
        ),
    ]
