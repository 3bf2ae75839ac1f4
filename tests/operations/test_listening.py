import socket

import pytest

from karpweb.listening import listen
from tests.harness.processes import HOST, is_listening


@pytest.mark.parametrize("has_ipv6", [True, False])
def test_an_empty_host_serves_ipv4_with_or_without_ipv6(monkeypatch, has_ipv6):
    if has_ipv6 and not socket.has_dualstack_ipv6():
        pytest.skip("needs IPv6")
    create = socket.create_server

    def on_loopback(address, *, family, **options):
        """Only a socket of both families can bind an IPv4 address in IPv6's form."""
        host = f"::ffff:{HOST}" if family == socket.AF_INET6 else HOST
        return create((host, address[1]), family=family, **options)

    monkeypatch.setattr(socket, "create_server", on_loopback)
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: has_ipv6)
    with listen("", 0) as listener:
        assert listener.family == (socket.AF_INET6 if has_ipv6 else socket.AF_INET)
        assert is_listening(listener.getsockname()[1])
