import sqlite3
from contextlib import closing

import pytest

# Every row of every table as the models read it, and then a new row, which needs a free id.
DESCRIBE = """
import hashlib, json
from django.apps import apps
from apps.accounts import audit
for model in apps.get_models(include_auto_created=True):
    rows = list(model._base_manager.values_list())
    plain = lambda v: bytes(v).hex() if isinstance(v, bytes | memoryview) else str(v)
    text = "".join(sorted(json.dumps(row, default=plain, sort_keys=True) for row in rows))
    print(model._meta.label, len(rows), hashlib.sha256(text.encode()).hexdigest())
audit.record("tests", "user.create", "someone")
"""


def test_it_says_which_database_is_missing(shell):
    assert "KARPWEB_DATABASE_URL: must name" in shell.run("copy-to-postgres", expect=2).stderr
    unused = {"KARPWEB_DATABASE_URL": "postgres://127.0.0.1:1/karpweb"}
    assert "there is no database at" in shell.run("copy-to-postgres", expect=2, **unused).stderr


@pytest.mark.long
def test_every_row_of_the_demo_arrives_unchanged_or_none_does(shell, postgres_url):
    def change(statement):
        with closing(sqlite3.connect(shell.data_dir / "karpweb.sqlite3")) as database, database:
            database.execute(statement)

    def refusal():
        return shell.run("copy-to-postgres", expect=2, **postgres).stderr

    postgres = {"KARPWEB_DATABASE_URL": postgres_url}
    shell.run("setup", "--simulated")
    shell.run("user", "create", "sam", "--role", "admin")

    change("INSERT INTO django_migrations (app, name, applied) VALUES ('runs', 'later', 0)")
    assert "of another release" in refusal()
    change("DELETE FROM django_migrations WHERE name = 'later'")
    change("UPDATE clusters_cluster SET observer = hex(zeroblob(99))")
    assert "value too long" in (error := refusal()) and "clusters_cluster" in error
    change("UPDATE clusters_cluster SET observer = ''")

    shell.run("copy-to-postgres", **postgres)
    copied = shell.run("shell", "-v0", "-c", DESCRIBE, **postgres).stdout
    assert copied.splitlines() == shell.run("shell", "-v0", "-c", DESCRIBE).stdout.splitlines()
    assert "runs.Eviction" in copied and "runs.Eviction 0" not in copied
    assert "already has karpweb's data" in refusal()
