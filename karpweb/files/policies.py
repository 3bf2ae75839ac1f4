"""Policy files."""

from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from karpweb.core.model.errors import InputError
from karpweb.core.policy import ApiVersion, Policy
from karpweb.core.policy.documents import PolicyDocument, dump_document, parse_document
from karpweb.files.reading import MIB, errors_in, read_documents, source_name

MAX_POLICY_BYTES = 4 * MIB
_SUFFIXES = (".yaml", ".yml", ".json")


def read_policies(path: str | Path) -> dict[str, Policy]:
    """Reads the policies of one cluster, by NodePool name."""
    policies: dict[str, Policy] = {}
    for document in read_policy_documents(path):
        if document.nodepool in policies:
            cause = f"NodePool {document.nodepool} has policies for several clusters; keep one"
            raise InputError(cause, field="metadata.cluster", source=source_name(path))
        policies[document.nodepool] = document.policy
    return policies


def read_policy_documents(path: str | Path) -> list[PolicyDocument]:
    """Reads a file, standard input, or the YAML and JSON files in a folder."""
    documents: dict[tuple[str | None, str], PolicyDocument] = {}
    for source, mapping in manifests_in(path):
        with errors_in(source):
            document = parse_document(mapping)
        if documents.setdefault((document.cluster, document.nodepool), document) is not document:
            cause = f"a second policy for NodePool {document.nodepool}"
            raise InputError(cause, field="metadata.name", source=source)
    if not documents:
        raise InputError("holds no ConsolidationPolicy", source=source_name(path))
    return list(documents.values())


def manifests_in(path: str | Path) -> Iterator[tuple[str, Any]]:
    """Yields each document's name for errors, and the document. Lists are unwrapped."""
    files: list[str | Path] = [path]
    if str(path) != "-" and Path(path).is_dir():
        files = [each for each in sorted(Path(path).iterdir()) if _is_manifest(each)]
    for file in files:
        items = [item for each in read_documents(file, MAX_POLICY_BYTES) for item in _items(each)]
        for number, item in enumerate(items, 1):
            yield source_name(file) + (f", document {number}" if len(items) > 1 else ""), item


def policies_as_yaml(documents: Iterable[PolicyDocument]) -> str:
    return as_yaml(dump_document(document) for document in documents)


def as_yaml(documents: Iterable[Any]) -> str:
    return yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True)


def add_api_version_option(parser: ArgumentParser) -> None:
    """Adds `--api-version` to a command that prints policies."""
    parser.add_argument(
        "--api-version",
        type=lambda text: text if "/" in text else f"karpweb.io/{text}",
        choices=[version.value for version in ApiVersion],
        default="v1",
        metavar="{v1,v2}",
        help="the version of the policies, which decides their defaults; left out, v1",
    )


def _is_manifest(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file()


def _items(document: Any) -> list[Any]:
    if isinstance(document, dict) and str(document.get("kind")).endswith("List"):
        document = document.get("items") or []
    return document if isinstance(document, list) else [document]
