"""A file past a limit is refused for its true cause, and without being held in memory."""

import gzip
import json
import tracemalloc

import pytest

from karpweb.core.model.errors import InputError
from karpweb.files import dumps
from karpweb.files.catalogs import read_catalog
from karpweb.files.documents import MAX_DEPTH, check_json_depth
from karpweb.files.reading import MIB

HEADER = b"instance_type,vcpu,memory_mib,usd_per_hour\n"


def peak_mib_of_refusal(read, path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read(path)
        return tracemalloc.get_traced_memory()[1] / MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("start", "unit", "cause", "most_mib"),
    [
        (HEADER, b"a,1,1,1\n", "more than 200,000 rows", 10),
        (HEADER.replace(b"\n", b"\r"), b"a,1,1,1\r", "more than 200,000 rows", 10),
        (b'{"PriceList": [', b"[],", "more than 4,000,000 values", 20),
        (b"PriceList:\n", b"- a\n", "more than 4,000,000 values", 25),
        # These are within the limits on size, so their bytes and their text are held.
        (HEADER, b",", "a row of more than", 110),
        (HEADER, b"a,1,1,0.1" + b" " * 200 + b"x\n", "line 2", 110),
    ],
    ids=["rows", "rows ending in CR", "JSON", "YAML", "one row", "a bad first row"],
)
def test_a_price_file_of_32_mib(tmp_path, start, unit, cause, most_mib):
    (path := tmp_path / "prices").write_bytes(start + unit * (32 * MIB // len(unit)))
    assert peak_mib_of_refusal(read_catalog, path, cause) < most_mib


def test_yaml_past_its_limit_is_not_read(tmp_path):
    with (path := tmp_path / "dump.yaml").open("wb") as file:
        file.write(b"apiVersion: v1\n")
        file.truncate(dumps.MAX_YAML_BYTES + 1)
    assert peak_mib_of_refusal(dumps.read_dump, [path], "256 MiB for YAML") < 10


def test_gzip_names_the_rule_that_it_breaks(tmp_path):
    (path := tmp_path / "dump.json.gz").write_bytes(gzip.compress(b" " * 20 * MIB))
    with pytest.raises(InputError, match="over 400 times its zipped size"):
        dumps.read_dump([path])


@pytest.mark.parametrize(("depth", "cause"), [(MAX_DEPTH, "no Node"), (MAX_DEPTH + 1, "nested")])
def test_a_json_dump_is_as_limited_in_depth_as_yaml(tmp_path, depth, cause):
    unused = "[" * (depth - 1) + "]" * (depth - 1)
    (path := tmp_path / "dump.json").write_text(f'{{"kind":"List","items":[],"x":{unused}}}')
    with pytest.raises(InputError, match=cause):
        dumps.read_dump([path])


@pytest.mark.parametrize("shift", range(4))
def test_brackets_in_text_are_not_nesting(shift):
    document = ["x" * shift, '"[' * 400_000, "\\", "{" * 200, {"": ""}]
    check_json_depth(json.dumps(document).encode())
    with pytest.raises(InputError, match="nested"):
        check_json_depth(b"[" * 99 + json.dumps(document).encode() + b"]" * 99)
