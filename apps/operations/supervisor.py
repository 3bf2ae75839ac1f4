"""Keeping karpweb's processes running on one machine."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from karpweb.environment import PREFIX
from karpweb.liveness import STOP_GRACE_SECONDS, SUPERVISED_SINCE

MAX_RESTART_DELAY_SECONDS = 30.0
# A child that lasted this long was healthy, so its next restart is prompt again.
SETTLED_SECONDS = 20.0

logger = logging.getLogger(__name__)


def stop_on_signals() -> threading.Event:
    stop = threading.Event()

    def request_stop(*_: object) -> None:
        # Setting it here could deadlock with the interrupted thread's own wait.
        threading.Thread(target=stop.set).start()

    signal.signal(signal.SIGTERM, request_stop)
    signal.signal(signal.SIGINT, request_stop)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, request_stop)
    return stop


@dataclass
class Child:
    name: str
    command: Sequence[str]
    descriptors: Sequence[int] = ()
    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0.0
    restart_at: float = 0.0
    restart_delay_seconds: float = 0.0

    def keep_running(self, environment: dict[str, str]) -> None:
        now = time.monotonic()
        if self.process and self.process.poll() is not None:
            settled = now - self.started_at > SETTLED_SECONDS
            delay = 0.5 if settled else 2 * self.restart_delay_seconds + 0.5
            self.restart_delay_seconds = min(delay, MAX_RESTART_DELAY_SECONDS)
            self.restart_at = now + self.restart_delay_seconds
            logger.warning("The %s ended (%d); restarting it", self.name, self.process.returncode)
            self.kill()
        if self.process is None and now >= self.restart_at:
            self.started_at = now
            # In its own session, so that Ctrl-C reaches only us and we stop things in order.
            self.process = subprocess.Popen(
                self.command,
                env=environment,
                stdin=subprocess.PIPE,
                pass_fds=self.descriptors,
                start_new_session=True,
            )

    def kill(self) -> None:
        """Ends the child and whatever it started."""
        if self.process and self.process.stdin:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process.stdin.close()
        self.process = None


def karpweb_command(*arguments: str) -> list[str]:
    # -P: a folder named `apps` in the working directory must not shadow ours.
    return [sys.executable, "-P", "-m", "karpweb", *arguments]


def supervise(
    children: Sequence[Child], stop: threading.Event, until: Callable[[], bool] = lambda: False
) -> None:
    """Restarts each child that ends, until `stop` is set or `until` holds; then ends them all."""
    environment = os.environ | {PREFIX + SUPERVISED_SINCE: str(int(time.time()))}
    try:
        while not (stop.is_set() or until()):
            for child in children:
                child.keep_running(environment)
            stop.wait(0.2)
    finally:
        _stop_all(children)


def _stop_all(children: Sequence[Child]) -> None:
    running = [child.process for child in children if child.process]
    for process in running:
        process.terminate()
    deadline = time.monotonic() + STOP_GRACE_SECONDS
    for process in running:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
    for child in children:
        child.kill()
