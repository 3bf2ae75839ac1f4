"""Addresses of pages, which stay on the cluster that the viewer chose."""

from urllib.parse import urlencode

from django.urls import reverse

from apps.clusters.models import DEFAULT_CLUSTER


def page_url(view: str, cluster: str, /, *args: object, **query: object) -> str:
    pairs = {"cluster": cluster, **query}
    if pairs["cluster"] == DEFAULT_CLUSTER:
        del pairs["cluster"]
    given = {key: value for key, value in pairs.items() if value not in (None, "")}
    text = urlencode(given, doseq=True)
    return reverse(view, args=args) + (f"?{text}" if text else "")
