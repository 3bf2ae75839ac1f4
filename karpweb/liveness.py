"""How a process without a port shows that it is alive, and notices that its supervisor is not."""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from karpweb import environment

# Set by `up` and `demo` for their children, to the time at which they started.
SUPERVISED_SINCE = "SUPERVISED_SINCE"
STOP_GRACE_SECONDS = 8.0


def note_alive() -> None:
    """Touches KARPWEB_HEALTH_FILE, whose age a container's health check reads."""
    if path := environment.text("HEALTH_FILE"):
        with suppress(OSError):
            Path(path).touch()


def stop_with_supervisor() -> None:
    """The supervisor holds our standard input open, so its end is seen even after SIGKILL."""

    def wait_for_end() -> None:
        while os.read(0, 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(STOP_GRACE_SECONDS)
        os._exit(1)

    if environment.text(SUPERVISED_SINCE):
        threading.Thread(target=wait_for_end, daemon=True).start()
