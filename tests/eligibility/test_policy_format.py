import codecs
import contextlib
import json

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from karpweb.core.model.errors import InputError
from karpweb.core.policy import Policy
from karpweb.core.policy.documents import dump_spec, parse_spec, parse_stored_spec
from karpweb.core.policy.durations import format_duration, parse_duration, parse_go_duration
from karpweb.core.policy.schema import FIELDS, json_schema
from karpweb.files.policies import policies_as_yaml, read_policies, read_policy_documents

FILE = """\
apiVersion: karpweb.io/v1
kind: ConsolidationPolicy
metadata: {name: default, cluster: default}
spec:
  mode: drive
  approval: false
  windows:
    - {action: allow, schedule: "0 22 * * 1-5", duration: 8h, timeZone: Europe/Berlin}
    - {action: deny, from: "2026-12-24T00:00:00+01:00", until: "2026-12-27T00:00:00+01:00"}
  underutilizedAfter: 1h30m
  utilizationThreshold: 65
  evictionCost: 0.002
  maxEvictionsPerRun: null
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "policy.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_policies(path)

    return read


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("2d", 172_800),
        ("1.5h", 5400),
        ("1h 30m", 5400),
        (0, 0),
        ("10 minutes", 600),
        ("1w", 604_800),
        ("500ms", 0.5),
        (" 8H ", 28_800),
        ("1h0m0s", 3600),
    ],
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text",
    [30, "30", "-5m", "5x", "h", "", "1h30", "1M", True, None, [], "1e9s", "9" * 99, "11000d"],
)
def test_a_doubtful_duration_is_refused(text):
    with pytest.raises(InputError):
        parse_duration(text)


def test_go_durations_have_no_days_or_spaces():
    texts = ("1h30m", "1.5s", "2d", "1h 5m", "-1h", "5", "true")
    assert list(map(parse_go_duration, texts)) == [5400, 1.5, None, None, None, None, None]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**11))
def test_a_written_duration_reads_back(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000


def test_every_value_of_a_policy_has_a_field():
    assert {field.attribute for field in FIELDS} == set(Policy.__struct_fields__) - {
        "fault",
        "api_version",
    }
    assert parse_spec(dump_spec(Policy())) == parse_spec({}) == Policy()


def test_null_turns_limits_off_and_timers_to_zero():
    names = ("emptyAfter", "utilizationThreshold", "maxEvictionsPerRun", "launchCost", "windows")
    spec = dump_spec(parse_spec(dict.fromkeys(names)))
    assert [spec[name] for name in names] == ["0s", None, None, 0, []]


@pytest.mark.parametrize(
    "resaved",
    [
        FILE.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + FILE.encode(),
        FILE.encode("utf-16"),
        f"# nights\n---\n{FILE}---\n",
        FILE.rstrip(),
        FILE.replace('+01:00"', "+01:00").replace('"2026', "2026"),
        FILE.replace(": 65", ": 65%").replace("1h30m", "90m").replace("0.002", "2e-3"),
        FILE.replace(": 65", ': "65"').replace("false", "no").replace("null", "~"),
        json.dumps(yaml.safe_load(FILE)),
        yaml.safe_dump(yaml.safe_load(FILE)),
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(FILE)]}),
    ],
    ids=lambda _: "",
)
def test_a_resaved_file_reads_the_same(read, resaved):
    assert read(resaved) == read(FILE)
    assert read(resaved)["default"].underutilized_after_seconds == 5400


def test_an_exported_file_reads_the_same_and_meets_the_schema(read, tmp_path):
    original = read(FILE)
    exported = policies_as_yaml(read_policy_documents(tmp_path / "policy.yaml"))
    assert read(exported) == original
    assert "2026-12-24T00:00:00+01:00" in exported
    for text in (FILE, exported):
        jsonschema.validate(yaml.safe_load(text), json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(FILE + "  emptyAftr: 5m\n"), json_schema())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FILE + "  emptyAftr: 5m\n", "spec.emptyAftr: unknown field; did you mean emptyAfter"),
        (FILE + "  min_node_age: 5m\n", "did you mean minNodeAge"),
        (FILE + "  consolidateAfter: 5m\n", "emptyAfter and underutilizedAfter"),
        (FILE + "emptyAfter: 5m\n", "indent it under spec"),
        (FILE + "  emptyAfter: 300\n", "spec.emptyAfter: 300 needs a unit"),
        (FILE + "  mode: gate\n", "twice"),
        (FILE + "  drainTimeout: null\n", "cannot be off"),
        (FILE + "  maxConcurrentNodes: 1.5\n", "whole number"),
        (FILE.replace(": 65", ": 0.65"), "write 65%"),
        (FILE.replace(": 65", ": 165"), "from 0 to 100"),
        (FILE.replace("0.002", ".nan"), "spec.evictionCost"),
        (FILE.replace("drive", "driv"), "observe, gate, drive"),
        (FILE.replace("name: default, ", ""), "metadata.name: is required"),
        (FILE.replace("ConsolidationPolicy", "NodePool"), "import-nodepool"),
        (FILE.replace("/v1", "/v3"), "apiVersion"),
        (f"{FILE}---\n{FILE}", "document 2: metadata.name: a second policy"),
        ("", "holds no ConsolidationPolicy"),
        ("just words", "mapping"),
    ],
    ids=lambda value: value[:30] if len(value) < 70 else "",
)
def test_a_bad_file_is_refused_with_its_name_field_and_cause(read, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(content)
    assert "policy.yaml" in str(refusal.value)


def test_a_stored_spec_that_cannot_be_read_keeps_its_mode_and_says_why():
    stored = parse_stored_spec({"mode": "gate", "windows": [{"action": "deny"}], "later": 1})
    assert stored.mode == "gate" and "windows[0].schedule" in stored.fault


WORDS = st.sampled_from(["5m", "allow", "* * * * *", "65%", "UTC", "2026-01-01", "evict", "1e999"])
KEYS = st.sampled_from(["action", "schedule", "duration", "timeZone", "from", "until"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from([field.name for field in FIELDS]), VALUES)
def test_any_value_is_refused_or_survives_being_stored(name, value):
    policy = Policy()
    with contextlib.suppress(InputError):
        policy = parse_spec({name: value})
    assert parse_spec(json.loads(json.dumps(dump_spec(policy)))) == policy
