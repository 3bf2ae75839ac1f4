"""A TCP relay in front of a port on loopback, to break connections as networks do."""

import select
import socket
import threading
from contextlib import suppress

from tests.harness.processes import HOST


class Relay:
    def __init__(self, target_port, *, as_proxy=False):
        """With `as_proxy` it answers CONNECT first, whose address it ignores."""
        self._as_proxy = as_proxy
        self._target = (HOST, target_port)
        self._listener = socket.create_server((HOST, 0))
        self._open, self._silenced = set(), set()
        self.port = self._listener.getsockname()[1]
        #: New connections are closed at once.
        self.refuses = False
        #: New connections stay open and carry nothing.
        self.swallows = False
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_connections(self):
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def silence_connections(self):
        """Those open now stay open, and carry nothing more."""
        self._silenced |= set(self._open)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop_connections()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        if self.swallows:
            self._silenced.add(client)
        self._open.add(client)
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            if self._as_proxy and client.recv(2**16).startswith(b"CONNECT "):
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while not self.refuses and client not in self._silenced:
                source = select.select([client, server], [], [])[0][0]
                if client in self._silenced or not (data := source.recv(2**16)):
                    break
                (server if source is client else client).sendall(data)
            while client in self._silenced and client.recv(2**16):
                pass
        self._open.discard(client)
