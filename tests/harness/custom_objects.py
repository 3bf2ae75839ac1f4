"""An object of a kind that the test cluster does not usually have."""

from contextlib import contextmanager

from tests.harness.api import plural_of
from tests.harness.crds import _definition, _object
from tests.harness.mirror import tolerating_faults
from tests.harness.waiting import wait_until


@contextmanager
def custom_object(kube, item):
    """Defines the kind loosely, creates the object, and at the end removes both."""
    plural, namespace = plural_of(item["kind"]), item["metadata"].get("namespace")
    definition = _definition(*item["apiVersion"].split("/"), item["kind"], plural, _object())
    definition["spec"]["scope"] = "Namespaced" if namespace else "Cluster"
    name = kube.api.create(definition)["metadata"]["name"]
    scope = f"/namespaces/{namespace}" if namespace else ""

    def created():
        with tolerating_faults():
            return kube.api.request("POST", f"/apis/{item['apiVersion']}{scope}/{plural}", item)

    try:
        yield wait_until(created)
    finally:
        kube.api.delete("customresourcedefinitions", name)
        wait_until(lambda: not kube.api.get("customresourcedefinitions", name))
