"""Stored, assessed clusters for the pages to show."""

import html
import re
import time

from django.utils import timezone

from apps.clusters.models import Cluster
from apps.clusters.services import register_cluster, store_catalog, store_snapshot
from apps.policies.services import save_policy
from apps.runs.advice import advise_if_due
from apps.runs.assessment import assess_if_due
from apps.runs.models import Assessment, StoredAdvice
from karpweb.core.model import keys
from karpweb.core.model.snapshot import Snapshot
from tests import builders as make

# The builders' objects are older than this, whatever the date is when the tests run.
LONG_AGO = 1_700_000_000.0
XLARGE = 0.192


def shop():
    """Six nodes. A PDB keeps a and b, an annotation b and c; d is full; e and f can go."""
    protected = {keys.DO_NOT_DISRUPT: "true"}
    return [
        [make.node(name) for name in "abcdef"],
        make.deployment("db", "ab"),
        make.pdb("db", allowed=0),
        make.deployment("encoder", "bc", namespace="media", annotations=protected),
        make.deployment("big", "d", pod_spec=make.spec(cpu=3900)),
        make.deployment("web", "ef"),
    ]


def staged(*parts, name="default", catalog=make.CATALOG, policy=make.UNHINDERED, assessed=True):
    cluster = register_cluster(name, connection=Cluster.Connection.SIMULATED)
    store_catalog(cluster, catalog)
    store_snapshot(cluster, aged(make.cluster(*(parts or shop()))))
    if policy:
        save_policy(cluster, "default", policy, actor="setup")
    if assessed:
        assess(cluster)
    return cluster


def aged(snapshot):
    objects = [change.new for change in snapshot.changes_since(Snapshot())]
    return Snapshot.of(map(_born_long_ago, objects), time.time())


def _born_long_ago(each):
    times = ("created_at", "started_at")
    return make.replace(each, **{t: LONG_AGO for t in times if getattr(each, t, 0) == make.BORN})


def assess(cluster):
    Assessment.objects.filter(cluster=cluster).update(due_at=timezone.now())
    assess_if_due(cluster, lambda *_: None)
    StoredAdvice.objects.filter(cluster=cluster).delete()
    advise_if_due(cluster)


def words(response):
    """The page's main part as someone would read it."""
    markup = response.content.decode()
    main = markup[markup.index("<main") : markup.index("</main>")]
    inline = re.sub(r"</?(strong|time|code|a)\b[^>]*>", "", main)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", inline)).split())
