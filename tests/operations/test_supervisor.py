import os
import signal
import sys
import threading
from contextlib import contextmanager

from apps.operations import supervisor
from apps.operations.supervisor import Child, supervise


def child(tmp_path, name, prologue=""):
    """Appends its process id to a file, and then idles until its supervisor goes."""
    script = f"import os, signal, sys\n{prologue}\n"
    script += "with open(sys.argv[1], 'a') as file: print(os.getpid(), file=file)\nsys.stdin.read()"
    (tmp_path / name).touch()
    return Child(name, [sys.executable, "-c", script, str(tmp_path / name)])


def pids(path):
    return [int(line) for line in path.read_text().split()]


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@contextmanager
def supervised(*children):
    stop = threading.Event()
    thread = threading.Thread(target=supervise, args=(children, stop))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_a_dead_child_is_replaced_and_the_others_are_left_alone(tmp_path, wait_until):
    with supervised(child(tmp_path, "a"), child(tmp_path, "b")):
        wait_until(lambda: pids(tmp_path / "a") and pids(tmp_path / "b"))
        os.kill(pids(tmp_path / "a")[0], signal.SIGKILL)
        wait_until(lambda: len(pids(tmp_path / "a")) == 2)
        assert len(pids(tmp_path / "b")) == 1
    assert not any(map(is_alive, pids(tmp_path / "a") + pids(tmp_path / "b")))


def test_a_child_that_ignores_sigterm_is_killed(tmp_path, wait_until, monkeypatch):
    monkeypatch.setattr(supervisor, "STOP_GRACE_SECONDS", 0.2)
    with supervised(child(tmp_path, "a", "signal.signal(signal.SIGTERM, signal.SIG_IGN)")):
        (pid,) = wait_until(lambda: pids(tmp_path / "a"))
    assert not is_alive(pid)


def test_a_child_that_keeps_failing_is_restarted_ever_more_slowly(wait_until):
    failing = Child("a", [sys.executable, "-c", "raise SystemExit(1)"])
    with supervised(failing):
        wait_until(lambda: failing.restart_delay_seconds > 1)
    assert failing.process is None
