"""Karpenter's prices, found through the API server. It needs no database."""

from functools import partial

from karpweb.aws import SourceError
from karpweb.aws.karpenter_metrics import leaders_prices
from karpweb.core.model.errors import ClusterError, ClusterForbidden
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.pricing.facts import PriceFacts
from karpweb.core.pricing.merging import merge
from karpweb.core.pricing.notes import TRY_LIST_PRICES
from karpweb.kube.client import KubeClient, NotFound
from karpweb.kube.karpenter_service import find_services, read_metrics


def discover_prices(client: KubeClient) -> PriceFacts:
    """The prices of the first of Karpenter's Services that has any. Its note names the Service."""
    try:
        services = find_services(client)
    except ClusterError as error:
        raise SourceError(f"Cannot look for Karpenter's Service: {error}.") from None
    causes = []
    for service in services:
        try:
            facts = leaders_prices(partial(read_metrics, client, service))
        except NotFound:
            continue
        except ClusterForbidden:
            right = f"`get services/proxy` on {service.name}:{service.port} in {service.namespace}"
            causes.append(f"Reading Karpenter's prices needs the right {right}.")
        except ClusterError as error:
            causes.append(f"The API server cannot reach the Service {service}: {error}.")
        except SourceError as error:
            causes.append(f"Service {service}: {error}")
        else:
            facts.notes.append(f"Prices are Karpenter's, from the Service {service}.")
            return facts
    absent = "Karpenter's Service was not found. EKS Auto Mode has none."
    raise SourceError(causes[0] if causes else absent)


def discover_catalog(client: KubeClient) -> tuple[Catalog, list[str]]:
    """Karpenter's prices, or an empty catalog, with notes on where they are from or why not."""
    try:
        facts = discover_prices(client)
    except SourceError as error:
        return Catalog(), [no_prices_found(error)]
    offerings, notes = merge([facts])
    return Catalog(offerings=offerings), facts.notes + notes


def no_prices_found(error: SourceError) -> str:
    return f"No prices were found. {error} {TRY_LIST_PRICES}"
