import contextlib
import gzip
import json
import tracemalloc

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from karpweb.core.model.errors import InputError
from karpweb.files.reading import parse_documents, read_bytes, read_documents

DOCUMENT = {"name": "café", "count": 3, "items": [True, None, 1.5]}
SAVED_AS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzipped utf-16": lambda text: gzip.compress(text.encode("utf-16")),
}


def parse(text, **options):
    return parse_documents(text.encode() if isinstance(text, str) else text, "f", **options)


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize(
    "text", [json.dumps(DOCUMENT, indent="\t"), yaml.dump(DOCUMENT, allow_unicode=True)]
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, form, text):
    (tmp_path / "file").write_bytes(SAVED_AS[form](text))
    assert read_documents(tmp_path / "file") == [DOCUMENT]


@pytest.mark.parametrize(
    "text", ['{"a": 1}\n{"a": 2}', "---\na: 1\n---\n# none\n---\na: 2\n", '{"a": 1}\n---\n{"a": 2}']
)
def test_several_documents(text):
    assert parse(text) == [{"a": 1}, {"a": 2}]


def test_yaml_keeps_times_as_text_and_reads_numbers_in_decimal():
    text = (
        "at: 2026-12-01T00:00:00Z\nclock: 22:00\nn: 010\nsmall: 1e-3\noff: no\nq: '1'\n1: !!str 2"
    )
    expected = {"at": "2026-12-01T00:00:00Z", "clock": "22:00", "n": 10, "small": 0.001}
    assert parse(text) == [expected | {"off": False, "q": "1", "1": "2"}]
    assert parse("v: 1.10\nw: ~", scalars_as_text=True) == [{"v": "1.10", "w": None}]


@pytest.mark.parametrize(
    "text", ['{"a": {"x": 1, "y": 2}, "a": {"y": 2, "x": 1}}', "a: {x: 1, y: 2}\na: {y: 2, x: 1}"]
)
def test_a_key_may_be_repeated_with_the_same_value(text):
    assert parse(text) == [{"a": {"x": 1, "y": 2}}]


@pytest.mark.parametrize("form", ["[X]", "- X", "- &a LESS\n- [*a]"])
def test_nesting_is_allowed_up_to_the_limit(form):
    def nested(depth):
        inner = "[" * (depth - 2) + "]" * (depth - 2)
        return form.replace("X", f"[{inner}]").replace("LESS", inner)

    assert parse(nested(100))
    with pytest.raises(InputError, match="nested more than 100"):
        parse(nested(101))


def test_anchors_and_merges():
    text = "a: &a {x: 1, y: 1}\nb: {y: 2, <<: *a}"
    assert parse(text)[0]["b"] == {"x": 1, "y": 2}


@pytest.mark.parametrize("line", ["- {a: b}\n", "N: {a: b}\n"])
def test_yaml_is_never_held_as_a_graph_of_nodes(line):
    text = "".join(line.replace("N", str(number)) for number in range(2000))
    tracemalloc.start()
    documents = parse(text)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(documents[0]) == 2000 and peak < 4 * kept


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
ALIAS_CHAIN = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))
REFUSED = {
    "a JSON key twice": ('{"a": 1, "a": 2}', "'a' appears twice"),
    "true and 1": ('{"a": [true], "a": [1]}', "'a' appears twice"),
    "aliases of long text": (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1001}]", "aliases expand"),
    "aliases of a long key": (f"a: &a\n ? {'x' * 100_000}\nb: [{'*a,' * 1001}]", "aliases expand"),
    "a YAML key twice": ("a: 1\nb: 2\na: 3", "line 3: the key 'a' appears twice"),
    "cut JSON": ('{"a": [1, 2', "cut short"),
    "cut gzip": (gzip.compress(b"a: 1" * 100)[:-9], "cut short"),
    "deep JSON": ("[" * 100_000, "nested more than 100"),
    "less deep JSON": ("[" * 150 + "]" * 150, "nested more than 100"),
    "deep YAML": ("a: " + "[" * 100_000, "nest"),
    "deep by aliases": (ALIAS_CHAIN, "nested more than 100"),
    "many aliases": (LAUGHS, "aliases expand"),
    "a loop": ("a: &a [*a]", "no anchor"),
    "a loop before more items": ("a: &a [[*a, 1], 2]", "no anchor"),
    "an unquoted star": ("a: 1\nb: *c", "line 2: an alias has no anchor"),
    "an anchor twice": ("a: &a 1\nb: &a 2", "line 2: this anchor is defined twice"),
    "an alias as a key": ("a: &a b\nc: {*a : 1}", "a key must be plain text"),
    "a tag": ("a: !!python/name:os.getcwd ''", "tag .* is not supported"),
    "a template": ("a: {{ .Values.a }}", "unrendered template"),
    "a template in text": ("a: {{ .Values.a }}-b", "unrendered template"),
    "a tab": ("a:\n\tb: 1", "line 2"),
    "NaN": ('{"a": NaN}', "not a number"),
    "a long number": ('{"a": ' + "1" * 9000 + "}", "too long"),
    "binary": (b"a: 1\n\x89PNG", "line 2 is not UTF-8"),
    "a zip bomb": (gzip.compress(bytes(20 * 2**20)), "unzipped, it is over 400 times"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_input_is_refused_with_its_cause(case):
    text, cause = REFUSED[case]
    with pytest.raises(InputError, match=f"^f: .*{cause}"):
        parse(text)


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "big").write_bytes(bytes(11))
    for name, cause in (
        ("big", "limit of 10 bytes"),
        ("absent", "No such file"),
        ("", "directory"),
    ):
        with pytest.raises(InputError, match=f"{tmp_path / name}: .*{cause}"):
            read_bytes(tmp_path / name, max_bytes=10 if name else 2**20)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text("ab :#-\n'é", max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab:", max_size=3), inner, max_size=3)
    ),
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(VALUES)
def test_what_a_library_writes_reads_back(value):
    assert parse(yaml.dump({"v": value})) == parse(json.dumps({"v": value})) == [{"v": value}]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.binary(max_size=30) | st.text("{}[]:,-&*!?\"'a1 \n<%|", max_size=30).map(str.encode))
def test_any_bytes_give_documents_or_an_input_error(data):
    with contextlib.suppress(InputError):
        assert isinstance(parse(data), list)
