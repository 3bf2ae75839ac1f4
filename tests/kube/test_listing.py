"""Listing a kind in pages."""

import json
from unittest.mock import Mock

import pytest

from karpweb.kube.client import Expired
from karpweb.kube.resources import list_objects


def page(name, token=""):
    metadata = {"resourceVersion": "1", "continue": token}
    return json.dumps({"metadata": metadata, "items": [{"metadata": {"name": name}}]}).encode()


def test_a_list_starts_again_when_its_token_expires():
    client = Mock()
    client.request.side_effect = [page("gone", "1"), Expired(), page("a", "2"), page("b")]
    assert [node.name for node in list_objects(client, "Node").items] == ["a", "b"]
    tokens = [call.kwargs["query"].get("continue") for call in client.request.call_args_list]
    assert tokens == [None, "1", None, "2"]


def test_it_starts_again_only_once():
    client = Mock()
    client.request.side_effect = [page("a", "1"), Expired(), page("a", "2"), Expired()]
    with pytest.raises(Expired):
        list_objects(client, "Node")
