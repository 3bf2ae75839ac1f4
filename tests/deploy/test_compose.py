"""docker-compose.yml, checked by Compose and then run as plain processes."""

import json
import secrets
import shutil
import subprocess
import sys
from functools import partial

import pytest

from tests.harness.processes import free_port
from tests.harness.tools import REPOSITORY
from tests.operations.fixtures import Site
from tests.operations.journey import complete_a_run

SECRETS = ("KARPWEB_SECRET_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD")


@pytest.fixture
def compose(program, tmp_path):
    """On a copy, so that a developer's own .env plays no part."""
    shutil.copy(REPOSITORY / "docker-compose.yml", tmp_path)

    def config(names=SECRETS):
        (tmp_path / ".env").write_text("".join(f"{n}={secrets.token_hex(32)}\n" for n in names))
        command = [program("docker-compose"), "config", "--format=json"]
        options = {"cwd": tmp_path, "env": {"HOME": str(tmp_path)}, "timeout": 120}
        return subprocess.run(command, capture_output=True, text=True, **options)

    return config


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(compose, missing):
    done = compose([name for name in SECRETS if name != missing])
    assert done.returncode and missing in done.stderr


def test_every_server_has_a_health_check_and_only_the_web_is_published_on_loopback(compose):
    services = json.loads(compose().stdout)["services"]
    assert [name for name, each in services.items() if "healthcheck" not in each] == ["setup"]
    ports = [(name, p["host_ip"]) for name, each in services.items() for p in each.get("ports", ())]
    assert ports == [("web", "127.0.0.1")]


@pytest.mark.long
def test_its_commands_pass_their_health_checks_and_complete_a_run(
    compose, shell, postgres_url, redis_url
):
    services = json.loads(compose().stdout)["services"]
    del services["postgres"], services["redis"]
    shell.env |= services["setup"]["environment"]
    shell.env |= {"KARPWEB_DATABASE_URL": postgres_url, "KARPWEB_REDIS_URL": redis_url}
    shell.run(*services.pop("setup")["command"])
    port = str(free_port())

    def here(words):
        return [
            w.replace("8000", port).replace("0.0.0.0", "127.0.0.1").replace("$$", "$")
            for w in words
        ]

    def is_healthy(name):
        kind, *words = here(services[name]["healthcheck"]["test"])
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else [sys.executable, *words[1:]]
        env = shell.env | {"KARPWEB_HEALTH_FILE": f"{name}.alive"}
        return not subprocess.run(
            command, env=env, cwd=shell.folder, capture_output=True
        ).returncode

    assert not any(map(is_healthy, services))
    running = {
        name: shell.start(*here(service["command"]), KARPWEB_HEALTH_FILE=f"{name}.alive")
        for name, service in services.items()
    }
    for name, process in running.items():
        process.wait_for(partial(is_healthy, name))
    complete_a_run(Site(shell, running["web"]))
