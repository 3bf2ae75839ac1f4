"""The failures that we expect, as opposed to bugs."""


class KarpwebError(Exception):
    """An expected failure whose message is written for the user."""


class InputError(KarpwebError):
    """Bad input: exit 2 from a command, 400 from the API."""

    def __init__(self, cause: str, *, field: str = "", source: str = "") -> None:
        super().__init__(": ".join(part for part in (source, field, cause) if part))
        self.cause, self.field, self.source = cause, field, source

    def within(self, source: str) -> "InputError":
        return InputError(self.cause, field=self.field, source=self.source or source)


class Refused(KarpwebError):
    """A valid request that the present state does not allow: 409 from the API."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class ClusterError(KarpwebError):
    """The cluster did not do what we asked. The message never holds credentials."""


class ClusterUnavailable(ClusterError):
    """A passing failure: no connection, a timeout, throttling or a server fault."""


class ClusterForbidden(ClusterError):
    """Our credentials lack the right."""


class ClusterConflict(ClusterError):
    """The object changed or went away since we read it."""


class ClusterRejected(ClusterError):
    """The cluster will never accept this request."""
