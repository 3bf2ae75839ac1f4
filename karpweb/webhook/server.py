"""One gunicorn worker with many threads, since all admissions must share one pod cache."""

import logging
import threading
import time

from karpweb.core.model.errors import ClusterError
from karpweb.kube.client import KubeClient
from karpweb.kube.gateway import KubeGateway
from karpweb.kube.watch import KubeWatch
from karpweb.listening import Server
from karpweb.webhook.application import Application
from karpweb.webhook.certificates import RotatingCertificate
from karpweb.webhook.pod_cache import PodCache
from karpweb.webhook.reconciler import Reconciler

logger = logging.getLogger(__name__)

KINDS = ("Node", "ReplicaSet", "StatefulSet", "Pod")
POLL_SECONDS = 0.02
GATHER_SECONDS = 0.001
RECONCILE_SECONDS = 0.5
THREADS = 64


def serve(
    descriptor: int,
    certificate: RotatingCertificate,
    client: KubeClient,
    fallback_seconds: float | None,
) -> None:
    def load() -> Application:
        """Runs in the worker, after the fork, which threads would not survive."""
        cache = PodCache()
        reconciler = Reconciler(KubeGateway(client), cache, fallback_seconds)
        threading.Thread(target=_follow, args=(client, cache), daemon=True).start()
        threading.Thread(target=_reconcile_forever, args=(reconciler,), daemon=True).start()
        return Application(cache)

    Server(
        descriptor,
        load,
        workers=1,
        threads=THREADS,
        certfile=str(certificate.certificate),
        keyfile=str(certificate.key),
        ssl_context=lambda _config, _default: certificate.context(),
        # The API server keeps idle connections for 90 seconds, and must be the one to close.
        keepalive=120,
    ).run()


def _follow(client: KubeClient, cache: PodCache) -> None:
    watch, complaint, has_missed = KubeWatch(client, KINDS), "", False
    while True:
        try:
            cache.update_wanted.wait(POLL_SECONDS)
            cache.update_wanted.clear()
            observation = watch.poll(GATHER_SECONDS)
            cache.observe(observation._replace(gap=True) if has_missed else observation)
            has_missed, hidden = False, sorted(observation.snapshot.unreadable)
            trouble = f"no right to list and watch {', '.join(hidden)}" if hidden else ""
        except ClusterError as error:
            trouble = str(error)
            time.sleep(RECONCILE_SECONDS)
        except Exception:
            logger.exception("Following the cluster failed")
            has_missed, trouble = True, complaint
            time.sleep(RECONCILE_SECONDS)
        if trouble and trouble != complaint:
            logger.warning("Cannot read the cluster: %s", trouble)
        elif complaint and not trouble:
            logger.info("Reading the cluster again")
        complaint = trouble


def _reconcile_forever(reconciler: Reconciler) -> None:
    while True:
        time.sleep(RECONCILE_SECONDS)
        try:
            reconciler.reconcile(time.time())
        except Exception:
            logger.exception("Reconciling pods failed")
