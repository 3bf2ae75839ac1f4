"""A TLS certificate that may be replaced on disk at any time."""

import logging
import ssl
import threading
from pathlib import Path

from karpweb.core.model.errors import InputError

logger = logging.getLogger(__name__)


class RotatingCertificate:
    def __init__(self, certificate: Path, key: Path) -> None:
        self.certificate, self.key = certificate, key
        self._lock = threading.Lock()
        self._content = self._read()
        self._context = self._load()

    def context(self) -> ssl.SSLContext:
        """For a new connection. While only one file has been replaced, the old pair serves."""
        with self._lock:
            try:
                content = self._read()
                if content != self._content:
                    self._content = content
                    self._context = self._load()
                    logger.info("Loaded a new certificate")
            except InputError as error:
                logger.warning("Keeping the previous certificate: %s", error)
            return self._context

    def _read(self) -> tuple[bytes, bytes]:
        try:
            return self.certificate.read_bytes(), self.key.read_bytes()
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}", source=error.filename) from None

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            # Without a password, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError:
            cause = "are not a certificate and its unencrypted key, in PEM"
            raise InputError(cause, source=f"{self.certificate} and {self.key}") from None
        return context
