"""The base class of the observer's controllers. apps/operations/controllers.py lists them."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from django.db import Error as DatabaseFailure
from django.db import connection

from apps.clusters.models import Cluster
from karpweb.core.model.errors import KarpwebError
from karpweb.core.model.gateway import Observation
from karpweb.database import describe_failure

logger = logging.getLogger(__name__)


class Controller:
    """Acts on each observation of one cluster, in the observer's thread for that cluster."""

    # If True it is also called while `cluster.is_led_by_us` is False, as when the database is down
    # or full. It must then do only what stays safe while another observer leads.
    runs_without_database = False

    def __init__(self, cluster: Cluster) -> None:
        # The controllers of a cluster share this one instance.
        self.cluster = cluster

    @staticmethod
    def urgent_clusters(keys: Collection[int]) -> Iterable[int]:
        """Those of these clusters to observe again at once. Asked many times a second."""
        return ()

    def reconcile(self, observation: Observation) -> None:
        """Called about twice a second. After it raises, its next observation has `gap` set."""
        raise NotImplementedError

    def on_disconnect(self, cause: str) -> None:
        """Called about once a second instead of `reconcile` while the cluster cannot be read."""

    def close(self) -> None:
        """Called once, when the observer stops watching the cluster."""


@contextmanager
def surviving(activity: str, cluster: str = "") -> Iterator[None]:
    """Log a failure and go on, since the observer's loops must outlive any one fault."""
    try:
        yield
    except (DatabaseFailure, KarpwebError) as error:
        cause = str(error)
        if isinstance(error, DatabaseFailure):
            connection.close()
            cause += f". {describe_failure(error)}"
        logger.warning("%s failed: %s", activity, cause, extra={"cluster": cluster})
    except Exception:
        logger.exception("%s failed", activity, extra={"cluster": cluster})
