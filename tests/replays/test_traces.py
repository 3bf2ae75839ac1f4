import gzip
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from karpweb.core.model.errors import InputError
from karpweb.files.traces import TraceOptions, parse_trace, read_trace
from karpweb.simulation.scenarios.traces import Series, trace_scenario

T = 1_796_083_200.0
CLEAN = "timestamp,replicas\n2026-12-01T00:00:00Z,4\n2026-12-01T00:05:00Z,12\n"


def parsed(text, **options):
    data = text.encode() if isinstance(text, str) else text
    return parse_trace(data, "load.csv", TraceOptions(**options)).series


@pytest.mark.parametrize(
    ("text", "how"),
    [
        (CLEAN, "'timestamp' as dates, and replicas from 'replicas'"),
        (
            f"time,app,rps\n{T * 1000:.0f},web,4\n",
            "'time' as Unix milliseconds, workloads from 'app', and request rates from 'rps'",
        ),
        ("time,web,api\n0,1,2\n", "'time' as Unix seconds, and request rates from 'web', 'api'"),
        ("time\n0\n0.5\n", "'time' as Unix seconds, and one request from each row"),
    ],
)
def test_it_says_what_it_guessed(text, how):
    assert parse_trace(text.encode(), "load.csv").note == f"Read the trace's times from {how}."


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        ("Last im März\n" + CLEAN).encode("cp1252"),
        "Exported load\n\nTime;Replicas\n2026-12-01 01:05:00+01:00;12,0\n2026/12/01 00:00;4\n;\n",
        f"time,pods\n{T * 1000:.0f},4\n{(T + 300) * 1000:.0f},12\n",
    ],
)
def test_a_file_reads_alike_however_it_was_saved(data):
    assert parsed(data) == [Series("app", 1000, 2048, [(T, 4), (T + 300, 12)])]


def test_rows_may_name_and_size_their_workloads():
    text = "time,workload,replicas,cpu,memory\n0,Web UI,2,250m,1Gi\n0,db,1,,\n60,Web UI,3,,\n"
    assert parsed(text) == [
        Series("web-ui", 250, 1024, [(0, 2), (60, 3)]),
        Series("db", 1000, 2048, [(0, 1)]),
    ]


@pytest.mark.parametrize("typed", ["WEB", "Web", "web.", "\uff57\uff45\uff42", " web "])
def test_a_name_that_is_typed_differently_is_the_same_workload(typed):
    text = "time,workload,replicas,cpu\n0,{},12,250m\n0,db,1,\n300,web,2,\n"
    assert parsed(text.format(typed)) == parsed(text.format("web"))


def test_names_that_differ_in_punctuation_are_different_workloads():
    found = parsed("time,workload,replicas\n0,web.api,1\n60,web-api,2\n")
    assert [each.name for each in found] == ["web-api", "web-api-2"]


def test_each_column_of_a_dashboards_export_is_a_workload():
    found = parsed("Time,web,api\n0,2,5\n60,3,\n", measure="replicas")
    assert {each.name: each.replicas for each in found} == {
        "api": [(0, 5)],
        "web": [(0, 2), (60, 3)],
    }


def test_rates_are_scaled_to_the_peak_or_by_what_a_pod_serves():
    text = "timestamp,value\n0,50\n600,200\n"
    assert parsed(text)[0].replicas == [(0, 25), (600, 100)]
    assert parsed(text, rate_per_pod=10)[0].replicas == [(0, 5), (600, 20)]


def test_a_log_of_requests_is_counted_by_the_minute():
    times = [each / 10 for each in range(600)] + [60 + each / 20 for each in range(1200)]
    text = "timestamp,tokens\n" + "".join(f"{at},7\n" for at in times)
    assert parsed(text, rate_per_pod=1)[0].replicas == [(0, 10), (60, 20)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        ("timestamp,replicas\n", "no rows"),
        ("timestamp,replicas\n01/02/2026,3\n", "line 2, timestamp"),
        ("timestamp,replicas\n46369.375,3\n46370.5,4\n", "line 2, timestamp: .*day number"),
        ("time,app,pods\n0,WEB,1\n0,web,2\n", "line 3, app: 'web' and 'WEB'"),
        ("timestamp,replicas\n0,many\n", "line 2, replicas"),
        ("timestamp,replicas\n0,-1\n", "line 2, replicas"),
        ("timestamp,replicas\n0,1e9\n", "limit of 20,000 pods"),
        ("timestamp,replicas\n0,1\n9999999,1\n", "31 days"),
        ("timestamp,replicas,memory\n0,1,512\n", "give a unit"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(text, cause):
    with pytest.raises(InputError, match=f"^load.csv: .*{cause}"):
        parsed(text)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.text('0123456789,;."-:TZe \nm', max_size=40), st.sampled_from(["value", "replicas,cpu", "x"])
)
def test_any_text_is_read_or_refused(body, columns):
    with suppress(InputError):
        for series in parsed(f"time,{columns}\n{body}"):
            assert series.replicas == sorted(series.replicas)
            assert min(count for _, count in series.replicas) >= 0


@pytest.mark.parametrize(
    ("name", "hours"),
    [("nab_elb_request_count_8c0756", 336.6), ("AzureLLMInferenceTrace_conv", 1)],
)
def test_public_traces_become_scenarios(shared, name, hours):
    trace = read_trace(shared / f"data/traces/{name}.csv.gz").series
    scenario = trace_scenario(name, trace)
    assert (scenario.end - scenario.start) / 3600 == pytest.approx(hours, abs=0.1)
    assert 90 <= max(count for _, count in trace[0].replicas) <= 101


def test_an_accent_gives_one_name_however_it_is_encoded():
    rows = (f"time,workload,replicas\n0,{it},1\n600,{it},2\n" for it in ("\u00e9a", "e\u0301a"))
    assert [parse_trace(text.encode(), "t").series[0].name for text in rows] == ["a", "a"]
