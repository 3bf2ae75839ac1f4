"""Bodies and addresses that must be refused cheaply, and with a cause."""

import gzip
import io
import json
import resource
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rest_framework.exceptions import ParseError

from karpweb.api.parsers import MAX_JSON_BYTES, MAX_JSON_DEPTH, MAX_UPLOAD_BYTES, BoundedJSONParser
from tests.harness.processes import kib_of
from tests.operations.test_launch import children_of

MIB = 1024 * 1024
DEEP = 100_000
CATALOG_HEADER = b"instance_type,vcpu,memory_mib,usd_per_hour\n"
ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 14)
)


def parse(body):
    return BoundedJSONParser().parse(io.BytesIO(body))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"a":' * (MAX_JSON_DEPTH + 1) + b"1" + b"}" * (MAX_JSON_DEPTH + 1), "nested"),
        (b"[" * DEEP, "nested"),
        (b'{"nodepool": "a", "nodepool": "b"}', "appears twice"),
        (rb'{"a": "\u0000"}', "NUL"),
        (rb'{"\ud800": 1}', "surrogates"),
        (b'{"a": 1e999}', "not finite"),
        (b'{"a": NaN}', "not finite"),
        (b'{"a": ' + b"9" * 5000 + b"}", "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b"\xff", "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_json_that_would_harm_is_refused_with_its_cause(body, cause):
    with pytest.raises(ParseError, match=cause):
        parse(body)


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.dictionaries(texts, values, max_size=3), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_ordinary_json_passes_unchanged(document, encoding):
    assert parse(json.dumps(document, ensure_ascii=False).encode(encoding)) == document


def test_errors_outside_the_views_are_json_too(api_as):
    client = api_as("admin")
    replies = {
        "not_found": client.get("/api/v1/nothing/"),
        "invalid": client.get("/api/v1/audit/?actor=%00"),
        "too_large": client.post("/api/v1/pauses/", CONTENT_LENGTH=str(MAX_UPLOAD_BYTES + 1)),
    }
    assert [reply.json()["code"] for reply in replies.values()] == list(replies)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="caps memory as only Linux can")
def test_a_server_under_a_memory_cap_refuses_every_bomb_and_carries_on(shell):
    shell.run("migrate")
    script = "from apps.clusters.services import register_cluster as r\n"
    shell.run("shell", "-c", script + "r('default', connection='simulated')")
    site = shell.serve("web", "--threads=2", OPENBLAS_NUM_THREADS="1")
    site.use_token()
    (worker,) = children_of(site.process.pid)
    used = kib_of(worker, "VmData") * 1024
    resource.prlimit(worker, resource.RLIMIT_DATA, (used + 400 * MIB,) * 2)

    def status_of_json(path, body):
        return site.post(path, data=body, headers={"Content-Type": "application/json"}).status_code

    assert status_of_json("/api/v1/pauses/", json.dumps({"reason": "x" * MAX_JSON_BYTES})) == 413
    assert status_of_json("/api/v1/policies/", "[" * DEEP) == 400
    assert status_of_json("/api/v1/pauses/", iter([b"{}"])) == 411
    for text in (ALIASES, "[" * DEEP):
        assert (
            status_of_json("/api/v1/clusters/", json.dumps({"name": "a", "kubeconfig": text}))
            == 400
        )
    inflating = gzip.compress(b" " * (16 * MIB)) * 128
    for name, content in (("a.json.gz", inflating), ("a.json", "[" * DEEP), ("a.yaml", ALIASES)):
        upload = {"data": {"kind": "file"}, "files": {"file": (name, content)}}
        reply = site.post("/api/v1/price-sources/", **upload)
        assert reply.status_code == 400 and name in reply.text, reply.text
    before_mib = kib_of(worker, "VmHWM") // 1024
    for content in (CATALOG_HEADER + b"a,1,1,1\n" * (63 * MIB // 8), b"[" + b"[]," * (21 * MIB)):
        reply = site.post("/api/v1/price-sources/", files={"file": ("big", content)})
        assert reply.status_code == 400 and "has more than" in reply.text, reply.text
    assert kib_of(worker, "VmHWM") // 1024 < before_mib + 30
    for form in ({str(number): "" for number in range(1001)}, {"login": "x" * 3 * MIB}):
        site.get("/accounts/login/")
        assert site.post("/accounts/login/", data=form).status_code == 400
    assert " ERROR " not in site.process.log()
    assert list(children_of(site.process.pid)) == [worker]
    assert "Traceback" not in site.process.log()


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as only Linux can")
@pytest.mark.parametrize("content", ["aliases", "depth", "gzip"])
def test_a_command_under_a_memory_cap_refuses_every_bomb(shell, content):
    bombs = {
        "aliases": ALIASES.encode(),
        "depth": b"a: " + b"[" * DEEP,
        "gzip": gzip.compress(b" " * (16 * MIB)) * 256,
    }
    (shell.folder / "bomb").write_bytes(bombs[content])
    shell.program = ["sh", "-c", f'ulimit -d {1024 * 1024}; exec "$@"', "-", *shell.program]
    assert "bomb" in shell.run("plan", "bomb", expect=2, OPENBLAS_NUM_THREADS="1").stderr
