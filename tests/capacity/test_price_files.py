import contextlib
import csv
import gzip
import json
from io import StringIO

import pytest
from django.core.management import call_command
from hypothesis import given, settings
from hypothesis import strategies as st

from karpweb.core.model.errors import InputError
from karpweb.core.pricing.catalog import PRICE_LABEL, Catalog
from karpweb.core.pricing.facts import arch_of
from karpweb.files.catalogs import parse_price_facts, read_catalog, read_catalogs, read_price_facts
from tests.builders import node
from tests.capacity import replies

HEADER = "instance_type,vcpu,memory_mib,zone,capacity_type,usd_per_hour,reservation_id,available\n"
ADVICE_HEADER = "region,instance_type,interruption_band\n"
CLEAN = HEADER + (
    "m5.large,2,8192,,on-demand,0.096,,\n"
    "m6g.8xlarge,32,131072,us-east-1a,spot,1.232,,\n"
    "m5.large,2,8192,us-east-1a,reserved,0.096,cr-1,2\n"
)


def offerings(data):
    return parse_price_facts(data.encode() if isinstance(data, str) else data, "p.csv").offerings


def test_a_catalog_gives_sizes_prices_and_reservations():
    plain, graviton, reserved = offerings(CLEAN)
    assert (plain.capacity_type, plain.zone, plain.max_pods) == ("on-demand", "", None)
    assert (graviton.arch, graviton.memory_mib, graviton.usd_per_hour) == ("arm64", 131072, 1.232)
    assert (reserved.available, reserved.added_usd_per_hour) == (2, 0)


GERMAN = CLEAN.replace(",", ";").replace("0.096", "0,096").replace("1.232", "1,232")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        GERMAN.replace("131072", "131\xa0072").encode("cp1252"),
        GERMAN.replace("131072", "131\u2019072").encode("cp1252"),
        ("価格表、三月\n" + CLEAN).encode("shift-jis"),
        CLEAN.replace("m5.large", "M5.Large").replace("us-east-1a", "US-EAST-1A"),
        CLEAN + "Total,36,147456,,,1.424,,2\n",
        gzip.compress(CLEAN.encode(), mtime=0),
        "sep=;\n" + GERMAN.replace("131072", "131.072"),
        ("Prices für März,,\n\n" + CLEAN + ",,,,,,,\n").encode("cp1252"),
        CLEAN.replace("instance_type,vcpu", "Instance Type, vCPU").replace("on-demand", "OnDemand"),
        CLEAN.replace("131072", '"131,072"').replace("0.096", "$0.096").replace(",2,", ",2.0,"),
        CLEAN.replace("\n", ",note\n") + CLEAN.replace("\n", ",note\n"),
    ],
)
def test_a_catalog_as_a_spreadsheet_saves_it_reads_the_same(saved):
    assert offerings(saved) == offerings(CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (HEADER, "no priced offering"),
        ("a,b\n1,2\n", "is not a price file"),
        (CLEAN.replace("usd_per_hour", "cost"), "usd_per_hour: this column is required"),
        (CLEAN.replace("capacity_type", "capacity_typ"), "did you mean capacity_type"),
        (CLEAN.replace("1.232", "cheap"), "line 3, usd_per_hour: 'cheap'"),
        (CLEAN.replace("1.232", "0"), "must be above 0"),
        (CLEAN.replace("1.232", "-1"), "must be above 0"),
        (CLEAN.replace("1.232", "inf"), "is not a number"),
        (CLEAN.replace("1.232,,", "1,232,,,x"), "more cells than the header"),
        (CLEAN.replace("spot", "cheap"), "is not one of on-demand, spot, reserved"),
        (CLEAN.replace("cr-1,2", "cr-1,1.5"), "not a whole number"),
        (CLEAN.replace("cr-1,2", "cr-1,"), "available: is required"),
        (CLEAN + "m5.large,2,8192,,on-demand,0.1,,\n", "also on line 2"),
        (CLEAN + "m5.xlarge,4,163", "line 5"),
        (CLEAN.replace("m6g.8xlarge", "=cmd()"), "not a valid Kubernetes label value"),
        ("instance_type;vcpu;memory_mib;usd_per_hour\nx;2;8192;1,232\n", "could be a decimal"),
        ('{"SpotPriceHistory": [{"SpotPrice": "1"}]}', r"SpotPriceHistory\[0\]: lacks"),
        ('{"InstanceTypes": [{"ProcessorInfo": 3}]}', "ProcessorInfo.*3 is not an object"),
        (json.dumps({"SpotPriceHistory": [replies.spot_price("nan", 1)]}), "SpotPrice: 'nan'"),
        (json.dumps({"SpotPriceHistory": [replies.spot_price(None, 1)]}), "lacks SpotPrice"),
        (ADVICE_HEADER, "no interruption band"),
        (ADVICE_HEADER + "us-east-1,m5.large,1\n,c5.large,2\n", "line 3, region: is required"),
        ('{"kind": "List"}', "is not a price file"),
    ],
)
def test_a_bad_file_names_the_place_and_the_cause(text, cause):
    with pytest.raises(InputError, match=f"p.csv: .*{cause}"):
        offerings(text)


def test_a_row_without_a_price_is_unknown_and_never_free():
    facts = parse_price_facts(CLEAN.replace("1.232", "").encode(), "p.csv")
    assert len(facts.offerings) == 2 and "Line 3 has no price" in facts.notes[0]


KWOK = [
    {
        "name": "c-2x-amd64-linux",
        "resources": {"cpu": "2", "memory": "4Gi"},
        "offerings": [
            {"Price": 0.04, "Requirements": [replies.one_of("zone", "a"), replies.SPOT]},
            {"price": 0.05, "capacityType": "on-demand", "zone": "b"},
        ],
    }
]
SAMPLES = [CLEAN, replies.METRICS, *map(json.dumps, (KWOK, *replies.ALL))]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.sampled_from(SAMPLES), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(sample, data):
    start = data.draw(st.integers(0, len(sample)))
    end = start + data.draw(st.integers(0, 12))
    insert = data.draw(st.sampled_from(["", '"', "null", "[]", "1e999", "-", ",", "\0", "{}"]))
    with contextlib.suppress(InputError):
        facts = parse_price_facts((sample[:start] + insert + sample[end:]).encode(), "p")
        assert all(0 <= each.usd_per_hour <= 10_000 for each in (*facts.offerings, *facts.prices))


def facts_of(document):
    return parse_price_facts(json.dumps(document).encode(), "p.json")


def edits(value):
    """For each field at any depth: the value with that field null, and with it left out."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield value | {key: None}, {k: v for k, v in value.items() if k != key}
            yield from ((value | {key: a}, value | {key: b}) for a, b in edits(child))
    elif isinstance(value, list) and value:
        yield from (([a, *value[1:]], [b, *value[1:]]) for a, b in edits(value[0]))


GPU_TYPE = replies.TYPES["InstanceTypes"][0] | {
    "Hypervisor": "nitro",
    "GpuInfo": {"Gpus": [{"Name": "T4", "Count": 1, "MemoryInfo": {"SizeInMiB": 16384}}]},
    "InstanceStorageInfo": {"NvmeSupport": "required", "TotalSizeInGB": 125},
}
RESERVATION = replies.capacity_reservation("cr-1", Tenancy="default", InstancePlatform="Linux/UNIX")


@pytest.mark.parametrize(
    ("key", "item"),
    [
        ("InstanceTypes", GPU_TYPE),
        ("CapacityReservations", RESERVATION),
        ("SpotPriceHistory", replies.spot_price("0.03", 1)),
        ("PriceList", json.loads(replies.product("0.096", operatingSystem="Linux"))),
        ("spot_advisor", replies.ADVICE["spot_advisor"]),
    ],
)
def test_a_null_in_a_reply_reads_as_an_absent_field(key, item):
    def outcome(edited):
        try:
            return facts_of({key: edited if key == "spot_advisor" else [edited]})
        except InputError as error:
            return str(error)

    for with_null, without in edits(item):
        assert outcome(with_null) == outcome(without)


def test_a_reply_as_the_go_sdk_writes_it():
    item = GPU_TYPE | {"GpuInfo": None, "NetworkInfo": None, "Hypervisor": ""}
    shape = facts_of({"InstanceTypes": [item], "NextToken": None}).shapes["m5.large"]
    assert (shape.vcpu, shape.gpu_count, shape.max_pods) == (2, 0, None)
    assert shape.labels == (("karpenter.k8s.aws/instance-local-nvme", "125"),)
    assert facts_of({"CapacityReservations": None}).reservations == []


def test_names_outside_ec2_keep_their_case():
    assert (
        offerings(HEADER + "Standard_D2s_v3,2,8192,,,0.1,,")[0].instance_type == "Standard_D2s_v3"
    )


def test_kwoks_list_in_both_of_its_forms():
    spot, on_demand = offerings(json.dumps(KWOK))
    assert (spot.capacity_type, spot.zone, on_demand.zone) == ("spot", "a", "b")
    assert (spot.alloc_cpu_milli, spot.alloc_memory_mib, spot.max_pods) == (1900, 4086, 110)


def test_a_nodes_own_price_label_stands_in():
    assert Catalog().price_of(node("a", labels={PRICE_LABEL: "0.25"})) == 0.25
    assert Catalog().price_of(node("a", labels={PRICE_LABEL: "0.000000"})) is None


def test_saved_replies_join_into_one_catalog(tmp_path):
    for index, reply in enumerate(replies.ALL):
        (tmp_path / f"{index}.json").write_text(json.dumps(reply))
    catalog, notes = read_catalogs([tmp_path])
    assert catalog.find("m5.large", "on-demand", "us-east-1a").alloc_memory_mib == 6903
    assert catalog.find("m5.large", "on-demand", "us-east-1b") is None
    spot = catalog.find("m5.large", "spot", "us-east-1a")
    assert (spot.usd_per_hour, spot.interruption_band) == (0.04, 2)
    assert {name: each.targeted for name, each in catalog.reservations.items()} == {
        "cr-open": False,
        "cr-block": True,
    }
    assert notes == ["Reservation cr-windows was left out, because it is for 'Windows'."]

    call_command(
        "catalog", tmp_path, "--discount", "m5=25", stdout=(out := StringIO()), stderr=StringIO()
    )
    (tmp_path / "joined.csv").write_text(out.getvalue())
    joined = read_catalog(tmp_path / "joined.csv")
    assert joined.find("m5.large", "on-demand", "us-east-1a").usd_per_hour == 0.072
    assert joined.reservations["cr-block"].ends_at == catalog.reservations["cr-block"].ends_at


def test_prices_without_sizes_say_what_is_missing(tmp_path):
    (path := tmp_path / "spot.json").write_text(json.dumps(replies.SPOT_PRICES))
    with pytest.raises(InputError, match="describe-instance-types"):
        read_catalog(path)


def test_the_public_data_reads_and_our_sizes_are_karpenters(shared):
    data = shared / "data"
    assert len(read_catalog(data / "ec2/catalog.csv").offerings) > 2000
    assert len(read_catalog(data / "manifests/kwok/instance_types.json").offerings) == 144 * 8
    assert read_price_facts(data / "ec2/spot_advisor_2025-06.csv.gz").bands["us-east-1"]
    shapes = read_price_facts(
        data / "manifests/aws/describe-instance-types.recorded.json.gz"
    ).shapes
    rows = list(csv.DictReader((data / "ec2/instance_types.csv").read_text().splitlines()))
    assert all(arch_of(row["name"]) == row["arch"] for row in rows)
    both = [row for row in rows if row["name"] in shapes]
    assert len(both) > 800
    for field in ("max_pods", "alloc_cpu_milli", "alloc_memory_mib"):
        assert all(getattr(shapes[row["name"]], field) == int(row[field]) for row in both)
