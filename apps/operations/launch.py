"""`up` and `demo`: the whole product on one machine."""

import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from django.conf import settings
from django.db import connections

from apps.operations.supervisor import Child, karpweb_command, stop_on_signals, supervise
from karpweb.commands import check_configuration
from karpweb.core.model.errors import InputError
from karpweb.database import explained_failures, prepare_database, write_failure
from karpweb.datadir import file_lock
from karpweb.listening import address_of, listen


@dataclass(frozen=True)
class Login:
    username: str
    # None when the user already has one, which we cannot read back.
    password: str | None


def launch(
    host: str, port: int, prepare: Callable[[], Login | None], say: Callable[[str], None]
) -> None:
    """Run `prepare` and then every process. Nothing is stored until port and folder are ours."""
    check_configuration()
    with listen(host, port) as listener, _sole_use_of_data_dir():
        prepare_database(migrate=True)
        if (cause := write_failure()) and not _wait_for_disk(cause, listener, say):
            return
        with explained_failures():
            login = prepare()
        connections.close_all()
        if not settings.REDIS_URL:
            from karpweb.broker import discard_messages

            discard_messages()
        # Not before now: until here a signal ends us at once, and the set-up rolls back.
        stop = stop_on_signals()
        say(_greeting(settings.PUBLIC_URL or address_of(listener), login))
        supervise(_children(listener), stop)


def _wait_for_disk(cause: str, listener: socket.socket, say: Callable[[str], None]) -> bool:
    """Run only the web server and the observer until the database can be written.

    Workers must wait, since the policies that we were started with are not stored yet.
    Returns False if we were told to stop.
    """

    def is_writable() -> bool:
        connections.close_all()
        return not write_failure()

    stop = stop_on_signals()
    say(f"karpweb is at {address_of(listener)}\n{cause} Meanwhile karpweb only adds holds.")
    children = [child for child in _children(listener) if child.name in ("web", "observer")]
    supervise(children, stop, until=is_writable)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return not stop.is_set()


@contextmanager
def _sole_use_of_data_dir() -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(file_lock(settings.DATA_DIR / "supervisor.lock", wait=False))
        except BlockingIOError:
            cause = f"another `karpweb up` or `karpweb demo` is using {settings.DATA_DIR}"
            raise InputError(cause, field="KARPWEB_DATA_DIR") from None
        yield


def _children(listener: socket.socket) -> list[Child]:
    # We keep the socket, so requests wait, rather than fail, while the web server restarts.
    descriptor = listener.fileno()
    return [
        Child("web", karpweb_command("web", f"--socket-descriptor={descriptor}"), [descriptor]),
        Child("observer", karpweb_command("observer")),
        Child("worker", karpweb_command("worker", "--queue=default")),
        Child("heavy worker", karpweb_command("worker", "--queue=heavy", "--concurrency=4")),
        Child("beat", karpweb_command("beat")),
    ]


def _greeting(address: str, login: Login | None) -> str:
    if login is None:
        return f"karpweb is at {address}"
    password = login.password or f"unchanged; `karpweb user password {login.username}` resets it"
    return (
        f"karpweb is at {address}\n"
        f"  Username: {login.username}\n"
        f"  Password: {password}\n"
        f"  Data:     {settings.DATA_DIR}\n"
        "Press Ctrl-C to stop."
    )
