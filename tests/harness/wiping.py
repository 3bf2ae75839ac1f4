"""Empties a cluster between tests. Namespaces stay, since deleting one takes many seconds."""

from tests.harness.api import ApiError
from tests.harness.fields import annotations_of, labels_of, name_of
from tests.harness.mirror import tolerating_faults
from tests.harness.waiting import wait_until

# Owners come before what they would make again.
WIPED = """mutatingwebhookconfigurations horizontalpodautoscalers cronjobs jobs deployments
    statefulsets daemonsets replicasets poddisruptionbudgets resourcequotas limitranges pods
    persistentvolumeclaims persistentvolumes volumeattachments csinodes storageclasses nodeclaims
    nodes nodepools kwoknodeclasses ec2nodeclasses"""


def wipe(api):
    wait_until(lambda: not sum(_delete_all(api, plural) for plural in WIPED.split()), what="a wipe")
    _delete_all(api, "events")
    api.delete("leases", "karpweb", "kube-system")
    for namespace in api.list("namespaces"):
        labels = [key for key in labels_of(namespace) if key != "kubernetes.io/metadata.name"]
        if labels or annotations_of(namespace):
            metadata = {"annotations": None, "labels": dict.fromkeys(labels)}
            api.patch("namespaces", name_of(namespace), {"metadata": metadata})


def _delete_all(api, plural):
    try:
        items = api.list(plural)
    except ApiError as error:
        if error.status == 404:  # another provider's NodeClass
            return 0
        raise
    for namespace in {item["metadata"].get("namespace") for item in items}:
        with tolerating_faults():
            api.delete(
                plural, None, namespace, gracePeriodSeconds=0, propagationPolicy="Background"
            )
    for item in items:
        if item["metadata"].get("finalizers"):
            with tolerating_faults():
                body = {"metadata": {"finalizers": None}}
                api.patch(plural, name_of(item), body, item["metadata"].get("namespace"))
    return len(items)
