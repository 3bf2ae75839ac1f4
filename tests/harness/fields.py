"""Reading Kubernetes objects that are held as dictionaries."""

import re
from datetime import UTC, datetime

SCALES = {"": 1, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
SCALES |= {"T": 1e12, "Ti": 2**40}


def timestamp():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def name_of(item):
    return item["metadata"]["name"]


def labels_of(item):
    return item["metadata"].get("labels") or {}


def annotations_of(item):
    return item["metadata"].get("annotations") or {}


def taints_of(node):
    return node["spec"].get("taints") or []


def node_of(pod):
    return pod["spec"].get("nodeName")


def is_deleting(item):
    return "deletionTimestamp" in item["metadata"]


def condition_of(item, kind):
    conditions = (item.get("status") or {}).get("conditions") or []
    return next((each for each in conditions if each["type"] == kind), {})


def has_condition(item, kind):
    return condition_of(item, kind).get("status") == "True"


def is_serving(pod):
    return pod is not None and has_condition(pod, "Ready") and not is_deleting(pod)


def is_daemon(pod):
    owners = pod["metadata"].get("ownerReferences", [])
    return any(owner["kind"] in ("DaemonSet", "Node") for owner in owners)


def is_tenant(pod):
    """Whether the pod needs a new place if its node goes."""
    finished = pod["status"].get("phase") in ("Succeeded", "Failed")
    return not (finished or is_daemon(pod) or is_deleting(pod))


def is_unschedulable(pod):
    return not node_of(pod) and condition_of(pod, "PodScheduled").get("reason") == "Unschedulable"


def quantity(text):
    number, suffix = re.fullmatch(r"([\d.]+(?:e\d+)?)([A-Za-z]*)", str(text)).groups()
    return float(number) * SCALES[suffix]


def seconds(duration):
    parts = re.findall(r"(\d+)([hms])", duration)
    return sum(int(count) * {"h": 3600, "m": 60, "s": 1}[unit] for count, unit in parts)


def requested(pod, resource):
    asked = (each["resources"].get("requests", {}) for each in pod["spec"]["containers"])
    return sum(quantity(requests.get(resource, 0)) for requests in asked)


def satisfies(labels, requirements):
    return all(_holds(labels.get(each["key"]), each) for each in requirements)


def _holds(value, requirement):
    values = requirement.get("values") or []
    match requirement["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    if value is None:
        return False
    excess = int(value) - int(values[0])
    outcomes = {"Gt": excess > 0, "Lt": excess < 0, "Gte": excess >= 0, "Lte": excess <= 0}
    return outcomes[requirement["operator"]]


def selects(selector, labels):
    exact = (selector.get("matchLabels") or {}).items() <= labels.items()
    return exact and satisfies(labels, selector.get("matchExpressions") or [])
