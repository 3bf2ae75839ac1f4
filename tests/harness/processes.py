"""Child processes that can be signalled and restarted, and never outlive the tests."""

import os
import random
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

from tests.harness.waiting import wait_until

HOST = "127.0.0.1"

# Linux sends the parent-death signal when the spawning *thread* ends, so one thread spawns all.
_spawner = ThreadPoolExecutor(max_workers=1, thread_name_prefix="spawner")
_die_with_parent = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
_ports_given = set()


def free_port():
    """Below the ephemeral range, so that no outgoing connection takes it during a restart."""
    for port in random.SystemRandom().sample(range(15000, 32000), 200):
        with suppress(OSError), socket.create_server((HOST, port)):
            if port not in _ports_given:
                _ports_given.add(port)
                return port
    raise OSError("no free port on loopback")


def is_listening(port):
    with suppress(OSError), socket.create_connection((HOST, port), timeout=2):
        return True
    return False


def kib_of(pid, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


class Process:
    """A program in its own process group, with its output appended to `log_path`."""

    def __init__(self, command, log_path, **popen_options):
        self.command = [str(part) for part in command]
        self.log_path = log_path
        self._options = popen_options
        self._child = None

    @property
    def pid(self):
        return self._child.pid

    @property
    def is_running(self):
        return self._child is not None and self._child.poll() is None

    def start(self):
        if not self.is_running:
            with self.log_path.open("ab") as log:
                self._child = _spawner.submit(
                    subprocess.Popen,
                    [*_die_with_parent, *self.command],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    **self._options,
                ).result()
        return self

    def signal(self, number):
        """Signals the process and its children."""
        if self._child is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def freeze(self):
        self.signal(SIGSTOP)

    def thaw(self):
        self.signal(SIGCONT)

    def kill(self):
        if self._child is not None:
            self.signal(SIGKILL)
            self._child.wait()
            self._child = None

    def stop(self, number=SIGTERM, timeout=10):
        if self.is_running:
            self.thaw()
            self._child.send_signal(number)
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(timeout)
        self.kill()

    def restart(self):
        self.kill()
        return self.start()

    def log(self, last_characters=None):
        text = self.log_path.read_text(errors="replace") if self.log_path.exists() else ""
        return text[-last_characters:] if last_characters else text

    def wait_for(self, condition, timeout=240):
        """Like `wait_until`, but fails at once, with the log, if the process ends."""

        def check():
            assert self.is_running, f"{self.log_path.stem} ended:\n{self.log(4000)}"
            return condition()

        return wait_until(
            check, timeout, what=lambda: f"{self.log_path.stem}:\n{self.log(4000)}", interval=0.2
        )
