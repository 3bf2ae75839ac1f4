"""karpweb's AWS price source, through boto3, over the wire. It needs no controller."""

import os
from datetime import UTC, datetime

import pytest

from karpweb.aws.apis import AwsPrices
from tests.harness.ec2.account import Account
from tests.harness.ec2.instance_types import INSTANCE_TYPES, REGION, ZONE_IDS
from tests.harness.ec2.server import AwsServer


@pytest.fixture
def account(monkeypatch):
    with AwsServer(Account()) as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server.account


def test_the_aws_source_reads_sizes_prices_and_reservations(account):
    name = account.add_reservation("m5.xlarge", "us-east-1b", slots=2)
    source = AwsPrices.connect(REGION)

    facts = source.prices(datetime.now(UTC))

    assert facts.shapes.keys() == INSTANCE_TYPES.keys()
    assert (facts.shapes["c6g.xlarge"].vcpu, facts.shapes["c6g.xlarge"].arch) == (4, "arm64")
    prices = {(p.instance_type, p.capacity_type, p.zone): p.usd_per_hour for p in facts.prices}
    assert len(prices) == len(INSTANCE_TYPES) * (1 + len(ZONE_IDS))
    assert prices["m5.large", "on-demand", ""] == 0.096
    assert prices["m5.large", "spot", "us-east-1b"] == 0.0384
    (reservation,) = source.reservations().reservations
    assert (reservation.reservation_id, reservation.available) == (name, 2)
