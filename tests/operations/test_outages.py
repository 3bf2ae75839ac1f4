"""What docs/operations.md promises about losing Redis or PostgreSQL, and about restoring."""

import subprocess

import pytest

PAUSE = {"duration": "5m", "reason": "deploy"}


@pytest.fixture
def site(shell, postgres_url, redis_url):
    shell.env |= {"KARPWEB_DATABASE_URL": postgres_url, "KARPWEB_REDIS_URL": redis_url}
    shell.run("migrate")
    shell.run("shell", "-c", "from apps.replays.demo import prepare_demo; prepare_demo(600)")
    site = shell.serve("web")
    site.use_token()
    return site


@pytest.mark.long
def test_the_api_outlasts_redis_and_says_so_when_postgresql_is_gone(site, postgres, redis_server):
    redis_server.stop()
    assert site.post("/api/v1/pauses/", json=PAUSE).status_code == 201
    run = {"nodepool": "default", "dry_run": True}
    assert site.post("/api/v1/runs/", json=run).status_code == 202
    assert site.is_ready()

    postgres.stop()
    reply = site.post("/api/v1/pauses/", json=PAUSE)
    assert (reply.status_code, reply.json()["code"]) == (503, "database_unavailable")
    assert site.get("/healthz").ok and not site.is_ready()
    postgres.start()
    assert site.get("/api/v1/pauses/").json()["count"] == 1


@pytest.mark.long
def test_a_postgresql_dump_restores_into_an_empty_database(site, shell, postgres, program):
    site.post("/api/v1/pauses/", json=PAUSE)
    dump, empty = shell.folder / "karpweb.dump", postgres.url(postgres.create_database())
    source = shell.env["KARPWEB_DATABASE_URL"]
    subprocess.run([program("pg_dump"), "--format=custom", f"--file={dump}", source], check=True)
    subprocess.run([program("pg_restore"), "--no-owner", f"--dbname={empty}", dump], check=True)
    shell.run("migrate", KARPWEB_DATABASE_URL=empty)
    restored = shell.serve("web", KARPWEB_DATABASE_URL=empty)
    restored.session.headers.update(site.session.headers)
    assert restored.get("/api/v1/pauses/").json()["count"] == 1
    assert restored.post("/api/v1/pauses/", json=PAUSE).status_code == 201
