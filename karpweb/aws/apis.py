"""The EC2 and Pricing APIs, through boto3 and its usual search for credentials."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Self

from karpweb.aws import SourceError
from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.pricing import ec2
from karpweb.core.pricing.facts import PriceFacts, joined

MAX_PAGES = 500
# In AWS's main partition the Pricing API has three endpoints, each of which serves every region.
_PRICING_ENDPOINTS = {"eu": "eu-central-1", "ap": "ap-south-1"}


class AwsPrices:
    def __init__(self, region: str, ec2_client: Any, pricing_client: Any) -> None:
        self._region, self._ec2, self._pricing = region, ec2_client, pricing_client

    @classmethod
    def connect(cls, region: str) -> Self:
        try:
            import boto3
            from botocore.config import Config
        except ImportError:
            raise SourceError("boto3 is missing; install karpweb[aws].") from None
        retries = {"mode": "standard", "max_attempts": 5}
        config = Config(connect_timeout=5, read_timeout=30, retries=retries)
        with _translated():
            session = boto3.Session()
            endpoint = _pricing_region(session, region)
            return cls(
                region,
                session.client("ec2", region_name=region, config=config),
                session.client("pricing", region_name=endpoint, config=config),
            )

    def prices(self, now: datetime) -> PriceFacts:
        facts = joined(self._price_pages(now))
        # Spot history names no currency, so only on-demand prices show that it is USD.
        if not any(each.capacity_type == keys.ON_DEMAND for each in facts.prices):
            raise SourceError(f"AWS listed no prices in USD for {self._region}.")
        return facts

    def reservations(self) -> PriceFacts:
        pages = _pages(
            self._ec2.describe_capacity_reservations,
            Filters=[{"Name": "state", "Values": ["active"]}],
            MaxResults=1000,
        )
        return joined([PriceFacts(reservations=[]), *pages])

    def _price_pages(self, now: datetime) -> Iterator[PriceFacts]:
        for family, tenancy in ec2.TENANCY_OF_FAMILY.items():
            wanted = {"regionCode": self._region, "productFamily": family, "tenancy": tenancy}
            filters = [
                {"Type": "TERM_MATCH", "Field": field, "Value": value}
                for field, value in (wanted | ec2.PRODUCT_FILTERS).items()
            ]
            yield from _pages(
                self._pricing.get_products, ServiceCode="AmazonEC2", Filters=filters, MaxResults=100
            )
        yield from _pages(self._ec2.describe_instance_types, MaxResults=100)
        yield from _pages(
            self._ec2.describe_instance_type_offerings,
            LocationType="availability-zone",
            MaxResults=1000,
        )
        # From now on, the history is the one price that is in force in each pool.
        yield from _pages(
            self._ec2.describe_spot_price_history,
            ProductDescriptions=list(ec2.LINUX),
            StartTime=now,
            MaxResults=1000,
        )


def _pricing_region(session: Any, region: str) -> str:
    """Where to ask for the region's prices. Credentials are valid in one partition only."""
    partition = session.get_partition_for_region(region)
    if partition == "aws":
        return _PRICING_ENDPOINTS.get(region.partition("-")[0], "us-east-1")
    served: list[str] = session.get_available_regions("pricing", partition)
    if partition == "aws-cn" or not served:
        raise SourceError(f"AWS has no USD price list for {region}; use Karpenter or a file.")
    return served[0]


def _pages(call: Any, **parameters: Any) -> Iterator[PriceFacts]:
    """A page may be short or empty before the last, whose token is missing, null or empty."""
    for _ in range(MAX_PAGES):
        with _translated():
            page = call(**parameters)
            facts = ec2.read_reply(page)
        yield facts
        if not page.get("NextToken"):
            return
        parameters["NextToken"] = page["NextToken"]
    raise SourceError(f"AWS sent more than {MAX_PAGES} pages.")


@contextmanager
def _translated() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        # AWS's own message can hold an account's ARNs, and every viewer reads this one.
        code = error.response.get("Error", {}).get("Code", "an error")
        raise SourceError(f"AWS answered {error.operation_name} with {code}.") from None
    except BotoCoreError as error:
        raise SourceError(f"Cannot ask AWS: {type(error).__name__}.") from None
    except InputError as error:
        raise SourceError(f"Cannot understand AWS's reply: {error}") from None
