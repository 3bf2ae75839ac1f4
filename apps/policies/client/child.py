"""Running the user's command as a shell would."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
TICK_SECONDS = 0.1


def run_child(command: Sequence[str], tick: Callable[[], None]) -> int:
    """Its exit code, or 128 plus the signal that ended it. `tick` is called while it runs."""
    with subprocess.Popen(command) as child:

        def pass_on(number: int) -> None:
            # A terminal has sent Ctrl-C to the child too, and many tools take a second as "abort".
            if number != signal.SIGINT or not _is_in_foreground():
                child.send_signal(number)

        with on_ending_signals(pass_on):
            while child.returncode is None:
                tick()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(TICK_SECONDS)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


@contextmanager
def on_ending_signals(handle: Callable[[int], None]) -> Iterator[None]:
    earlier = {
        number: signal.signal(number, lambda received, _: handle(received))
        for number in ENDING_SIGNALS
        # As under nohup.
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
