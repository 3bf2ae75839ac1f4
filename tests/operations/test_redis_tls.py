"""rediss://, against a real Redis whose certificate is its own authority."""

import pytest
from kombu import Connection
from kombu.exceptions import OperationalError

from karpweb import environment
from tests.harness.certificates import write_certificate
from tests.harness.processes import HOST, Process, free_port, is_listening


@pytest.fixture(scope="module")
def server(program, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("redis-tls"), free_port()
    write_certificate(folder / "tls.crt", folder / "tls.key")
    flags = f"""--bind {HOST} --port 0 --tls-port {port} --tls-auth-clients no
        --tls-cert-file tls.crt --tls-key-file tls.key"""
    process = Process([program("redis-server"), *flags.split()], folder / "redis.log", cwd=folder)
    process.start().wait_for(lambda: is_listening(port))
    yield port, folder / "tls.crt"
    process.kill()


def test_the_certificate_and_its_name_are_checked_unless_the_url_says_not_to(server, monkeypatch):
    port, authority = server

    def connects(host, query=""):
        monkeypatch.setenv("KARPWEB_REDIS_URL", f"rediss://{host}:{port}/0{query}")
        try:
            with Connection(environment.redis_url()) as connection:
                return connection.ensure_connection(max_retries=0).default_channel.client.ping()
        except OperationalError as error:
            if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise
            return False

    assert not connects(HOST)
    assert connects(HOST, f"?ssl_ca_certs={authority}")
    assert not connects("localhost", f"?ssl_ca_certs={authority}")
    assert connects(HOST, "?ssl_cert_reqs=none")
