"""Waiting on conditions, with bounds that suit a busy machine."""

import time


def wait_until(condition, timeout=90, *, what="", interval=0.1):
    """Returns the first true value of `condition()`. `what` is a string or makes one."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            subject = what() if callable(what) else what
            raise AssertionError(f"Waited {timeout} s for {subject or condition}; last {value!r}")
        time.sleep(interval)
    return value


def stays_true(condition, seconds, *, what="", interval=0.2):
    """Fails as soon as `condition()` is false within the next `seconds`."""
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        assert condition(), f"After {elapsed:.0f} s it is no longer true that {what or condition}"
        time.sleep(interval)
