"""PostgreSQL and Redis on loopback."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import redis

from tests.harness.processes import HOST, Process, free_port
from tests.harness.tools import MissingTool, locate


class Postgres:
    def __init__(self):
        programs = Path(locate("postgres")).resolve().parent
        # Not under pytest's temporary folder, which only its owner may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="karpweb-postgres-"))
        self._port, self._password = free_port(), secrets.token_hex(16)
        self._numbers = itertools.count(1)
        options = {"cwd": self._folder, "env": {"PATH": os.defpath}} | self._unprivileged()
        self._initialize(programs / "initdb", options)
        settings = [f"listen_addresses={HOST}", f"port={self._port}", "unix_socket_directories="]
        settings += ["fsync=off", "shared_buffers=32MB", "max_connections=200"]
        command = [programs / "postgres", "-D", "data", *(f"--{each}" for each in settings)]
        self.process = Process(command, self._folder / "postgres.log", **options)

    def _unprivileged(self):
        """PostgreSQL refuses to run as root."""
        if os.geteuid() != 0:
            return {}
        nobody = pwd.getpwnam("nobody")
        os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _initialize(self, initdb, options):
        (self._folder / "password").write_text(self._password)
        (self._folder / "password").chmod(0o644)
        flags = "-D data -U karpweb -A scram-sha-256 --pwfile=password -E UTF8 --no-locale -N"
        try:
            subprocess.run([initdb, *flags.split()], capture_output=True, check=True, **options)
        except PermissionError:
            shutil.rmtree(self._folder)
            raise MissingTool(
                f"PostgreSQL refuses root, and the user nobody cannot reach {initdb}. Run the"
                " tests as an ordinary user, or install PostgreSQL for the whole system."
            ) from None

    def url(self, database="postgres"):
        return f"postgres://karpweb:{self._password}@{HOST}:{self._port}/{database}"

    def create_database(self, template="template1"):
        """Returns the name of a new database."""
        name = f"karpweb_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
            # Otherwise a crash takes the copied sequences back to values already handed out.
            connection.execute("CHECKPOINT")
        return name

    def _answers(self):
        try:
            psycopg.connect(self.url(), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True

    def start(self):
        self.process.start().wait_for(self._answers)
        return self

    def stop(self):
        """An immediate shutdown: connections drop and the next start is a crash recovery."""
        self.process.stop(signal.SIGQUIT)

    def restart(self):
        self.stop()
        self.start()

    def destroy(self):
        self.stop()
        shutil.rmtree(self._folder)


class Redis:
    """Keeps nothing on disk, so a restart loses every message."""

    def __init__(self, folder):
        port, password = free_port(), secrets.token_hex(16)
        self.url = f"redis://:{password}@{HOST}:{port}/0"
        command = [locate("redis-server"), "--bind", HOST, "--port", port, "--save", ""]
        self.process = Process(
            [*command, "--requirepass", password], folder / "redis.log", cwd=folder
        )

    def _answers(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.RedisError:
            return False

    def flush(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def start(self):
        self.process.start().wait_for(self._answers)
        return self

    def stop(self):
        self.process.kill()

    def restart(self):
        self.stop()
        self.start()
