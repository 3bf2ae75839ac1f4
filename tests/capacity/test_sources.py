"""Price sources from the outside in: stubbed AWS, a metrics server on loopback, and files."""

import gzip
import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import StringIO

import boto3
import pytest
from botocore.stub import ANY, Stubber
from django.core.management import CommandError, call_command

from apps.capacity import prices, refreshing
from apps.clusters.services import load_catalog, register_cluster, store_catalog
from karpweb.aws import SourceError
from karpweb.aws.apis import AwsPrices
from karpweb.core.pricing.merging import merge
from tests.builders import CATALOG
from tests.capacity import replies


class Aws:
    def __init__(self):
        session = boto3.Session("stub", "stub", region_name="us-east-1")
        self.ec2, self.pricing = (Stubber(session.client(name)) for name in ("ec2", "pricing"))
        self.ec2.activate()
        self.pricing.activate()
        self.source = AwsPrices("us-east-1", self.ec2.client, self.pricing.client)

    def expect_prices(
        self, products=replies.PRODUCTS, types=replies.TYPES, spot=replies.SPOT_PRICES
    ):
        asked = {"ServiceCode": "AmazonEC2", "Filters": ANY, "MaxResults": 100}
        self.pricing.add_response("get_products", {"PriceList": [], "NextToken": "2"}, asked)
        self.pricing.add_response("get_products", products, asked | {"NextToken": "2"})
        self.pricing.add_response("get_products", {"PriceList": []}, asked)
        self.ec2.add_response("describe_instance_types", types, {"MaxResults": 100})
        self.ec2.add_response("describe_instance_type_offerings", replies.ZONES)
        linux = ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"]
        asked = {"ProductDescriptions": linux, "StartTime": ANY, "MaxResults": 1000}
        self.ec2.add_response("describe_spot_price_history", spot | {"NextToken": ""}, asked)

    def expect_reservations(self, reply=replies.RESERVATIONS):
        self.ec2.add_response("describe_capacity_reservations", reply)


@pytest.fixture
def aws(monkeypatch):
    stubs = Aws()
    monkeypatch.setattr(AwsPrices, "connect", lambda region: stubs.source)
    yield stubs
    stubs.ec2.assert_no_pending_responses()
    stubs.pricing.assert_no_pending_responses()


@pytest.fixture
def cluster(db):
    return register_cluster("default", connection="in-cluster")


@pytest.fixture
def karpenter():
    """Answers with each of `.bodies` in turn, and with 503 when there is none."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if server.bodies else 503)
            self.end_headers()
            self.wfile.write(server.bodies.pop(0).encode() if server.bodies else b"")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}/metrics"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def run(*arguments):
    call_command("prices", *arguments, stdout=(out := StringIO()))
    return out.getvalue()


def price(cluster, capacity_type="on-demand"):
    return load_catalog(cluster).find("m5.large", capacity_type, "us-east-1a").usd_per_hour


def test_aws_is_paged_and_then_asked_only_for_reservations_until_prices_are_due(cluster, aws):
    aws.expect_prices()
    aws.expect_reservations()
    assert "cr-open" in run("add", "--aws", "us-east-1")
    assert (price(cluster), price(cluster, "spot")) == (0.096, 0.04)

    source = cluster.price_sources.get()
    refreshing.refresh_if_due(source.pk)
    aws.expect_reservations({"CapacityReservations": []})
    cluster.price_sources.update(due_at=source.refreshed_at)
    refreshing.refresh_if_due(source.pk)
    assert not load_catalog(cluster).reservations and price(cluster) == 0.096


def test_prices_are_refreshed_after_the_clock_jumped_back(cluster, aws):
    aws.expect_prices()
    aws.expect_reservations()
    run("add", "--aws", "us-east-1")
    source = cluster.price_sources.get()
    tomorrow = source.refreshed_at + timedelta(days=1)
    cluster.price_sources.update(due_at=tomorrow, prices_due_at=tomorrow)
    aws.expect_prices()
    aws.expect_reservations()
    refreshing.refresh_if_due(source.pk)
    assert cluster.price_sources.get().refreshed_at > source.refreshed_at


def test_a_failed_refresh_keeps_the_last_good_prices_and_says_so(cluster, aws):
    aws.expect_prices()
    aws.expect_reservations()
    run("add", "--aws", "us-east-1")
    before = cluster.price_sources.get().refreshed_at
    aws.pricing.add_client_error("get_products", "ThrottlingException")
    aws.ec2.add_client_error("describe_capacity_reservations", "UnauthorizedOperation", "arn:aws")
    with pytest.raises(CommandError, match="could not refresh aws"):
        run("refresh")
    [source] = json.loads(run("list", "-o", "json"))["sources"]
    assert (
        source["state"] == "failing" and "GetProducts with ThrottlingException" in source["error"]
    )
    assert "arn:" not in source["error"] and cluster.price_sources.get().refreshed_at == before
    assert price(cluster) == 0.096 and len(load_catalog(cluster).reservations) == 2


@pytest.mark.parametrize(
    ("region", "asked"),
    [
        ("ca-central-1", "us-east-1"),
        ("eu-west-1", "eu-central-1"),
        ("eusc-de-east-1", "eusc-de-east-1"),
        ("eu-isoe-west-1", "eu-isoe-west-1"),
        ("cn-north-1", None),
        ("us-gov-west-1", None),
    ],
)
def test_prices_are_asked_for_within_the_regions_partition(monkeypatch, region, asked):
    regions = {}
    monkeypatch.setattr(
        boto3.Session,
        "client",
        lambda _, name, region_name, config: regions.update({name: region_name}),
    )
    if asked:
        AwsPrices.connect(region)
        assert regions == {"ec2": region, "pricing": asked}
    else:
        with pytest.raises(SourceError, match="no USD price list"):
            AwsPrices.connect(region)


def test_recorded_aws_replies(aws, shared):
    def recorded(name):
        data = (shared / "data/manifests/aws" / name).read_bytes()
        return json.loads(gzip.decompress(data) if name.endswith(".gz") else data)

    types = recorded("describe-instance-types.recorded.json.gz")["InstanceTypes"]
    aws.expect_prices(
        {"PriceList": [json.dumps(recorded("get-products.recorded-m5.large.json"))]},
        {"InstanceTypes": [each for each in types if each["InstanceType"] == "m5.large"]},
        recorded("describe-spot-price-history.recorded-m5.large.json"),
    )
    offerings, _ = merge([aws.source.prices(datetime.now(UTC))])
    found = {(each.capacity_type, each.zone): each.usd_per_hour for each in offerings}
    assert (found["on-demand", "us-east-1a"], found["spot", "us-east-1f"]) == (0.096, 0.0437)
    aws.expect_reservations(recorded("describe-capacity-reservations.docs-1.json"))
    [active] = aws.source.reservations().reservations
    assert (active.reservation_id, active.available) == ("cr-1234abcd56EXAMPLE", 1)


def test_karpenters_leader_is_found_and_its_prices_overrule_a_file(cluster, karpenter, tmp_path):
    (path := tmp_path / "old.csv").write_text(
        "instance_type,vcpu,memory_mib,max_pods,usd_per_hour\nm5.large,2,8192,29,0.2\n"
    )
    karpenter.bodies += [replies.FOLLOWER_METRICS, replies.METRICS]
    run("add", "--karpenter", karpenter.url)
    run("add", "--file", path)
    on_demand, spot = load_catalog(cluster).offerings
    assert (on_demand.usd_per_hour, on_demand.max_pods, on_demand.launchable) == (0.09, 29, True)
    assert (spot.usd_per_hour, spot.launchable) == (0.035, False)

    with pytest.raises(CommandError):
        run("refresh")
    assert "answered 503" in run() and price(cluster) == 0.09
    run("remove", "karpenter")
    assert price(cluster) == 0.2


def test_nothing_is_due_unless_it_is_configured(cluster, tmp_path):
    (path := tmp_path / "metrics.txt").write_text(replies.METRICS)
    prices.load_catalog_file(cluster, path)
    assert price(cluster) == 0.09 and not refreshing.due_sources()


def test_a_bad_file_changes_nothing(cluster, tmp_path):
    (path := tmp_path / "prices.txt").write_text(replies.METRICS)
    run("add", "--file", path)
    path.write_text("instance_type,vcpu\n")
    with pytest.raises(CommandError, match=r"prices\.txt") as caught:
        run("add", "--file", path)
    assert caught.value.returncode == 2 and price(cluster) == 0.09


def test_a_discount_on_built_in_prices_comes_and_goes(cluster):
    store_catalog(cluster, CATALOG)
    assert "m5 " in run("discount", "25", "--family", "m5")
    assert price(cluster) == 0.072
    run("discount", "0", "--family", "m5")
    assert price(cluster) == 0.096 and not load_catalog(cluster).discounts
