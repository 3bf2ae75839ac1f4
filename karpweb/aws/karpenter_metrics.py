"""The metrics endpoint of Karpenter's AWS controller, which needs no AWS credentials."""

import time
from collections.abc import Callable, Iterable, Iterator

import requests

from karpweb.aws import SourceError
from karpweb.core.model.errors import InputError
from karpweb.core.pricing import karpenter
from karpweb.core.pricing.facts import PriceFacts

MAX_BYTES = 64 * 2**20
TIMEOUT_SECONDS = (5, 20)
MAX_SECONDS = 60.0
# Only the leader publishes prices, and a Service picks a replica anew for each connection.
# With three replicas, this many attempts miss the leader once in 200,000 times.
ATTEMPTS = 30


def fetch_prices(url: str) -> PriceFacts:
    return leaders_prices(lambda: _download(url))


def leaders_prices(download: Callable[[], Iterable[bytes]]) -> PriceFacts:
    """Downloads the metrics until the leader answers, and reads its prices."""
    deadline = time.monotonic() + MAX_SECONDS
    for _ in range(ATTEMPTS):
        body = bytearray()
        for chunk in download():
            body += chunk
            if len(body) > MAX_BYTES or time.monotonic() > deadline:
                raise SourceError("Karpenter's metrics are over 64 MiB, or took over a minute.")
        if (karpenter.PREFIX + karpenter.PRICE).encode() in body:
            break
    try:
        return karpenter.read_metrics(body.decode(errors="replace"))
    except InputError as error:
        raise SourceError(f"Karpenter answered, but {error}.") from None


def _download(url: str) -> Iterator[bytes]:
    try:
        with requests.Session() as session:
            # A proxy meant for the internet cannot reach a Service.
            session.trust_env = False
            reply = session.get(url, timeout=TIMEOUT_SECONDS, stream=True, allow_redirects=False)
            if reply.status_code != requests.codes.ok:
                raise SourceError(f"Karpenter's metrics answered {reply.status_code}.")
            yield from reply.iter_content(2**14)
    except (requests.RequestException, ValueError) as error:
        raise SourceError(f"Cannot reach Karpenter's metrics: {type(error).__name__}.") from None
