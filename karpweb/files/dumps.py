"""Reads a cluster from files: `kubectl get -o json|yaml` dumps, or a saved snapshot."""

import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import ClusterObject
from karpweb.core.model.snapshot import KINDS, Snapshot
from karpweb.core.pricing.catalog import Catalog
from karpweb.files import reading, snapshots
from karpweb.files.completeness import Evidence, missing_pods
from karpweb.files.documents import check_json_depth
from karpweb.kube.decode import ListMetadata, decode_object
from karpweb.kube.resources import RESOURCES

MAX_JSON_BYTES = 2048 * reading.MIB
MAX_YAML_BYTES = 256 * reading.MIB
MAX_FILES = 200_000
DUMP_COMMAND = (
    "kubectl get -A -o json nodes,pods,nodepools,nodeclaims,pdb,deploy,rs,sts,ds,hpa,pvc,pv,"
    "csinodes,ns"
)

_DUMP_NAME = re.compile(r".*\.(json|jsonl|ndjson|yaml|yml)(\.gz)?", re.IGNORECASE)
# What kubectl prints among the objects, which makes the file invalid.
_KUBECTL_MESSAGE = re.compile(
    rb"^(==== START logs for |Warning: |error: |Error from server|No resources found|[EW]\d{4} )",
    re.MULTILINE,
)
_GET_A_DUMP = "give the output of `kubectl get -o json` or `-o yaml`, or of `karpweb snapshot`"
_CLUSTER_INFO_DUMP = (
    "is the output of `kubectl cluster-info dump`, which has no NodePools or PodDisruptionBudgets; "
    f"use `{DUMP_COMMAND}`"
)


class _Envelope(Struct, rename="camel", gc=False):
    kind: str | None = None
    api_version: str | None = None
    items: list[Raw] | msgspec.UnsetType | None = msgspec.UNSET


class _Reply(Struct):
    metadata: ListMetadata | None = None
    message: str = ""


class _Images(Struct):
    images: list[Raw] | None = None


class _NodeImages(Struct):
    status: _Images | None = None


class _NotKubernetes(InputError):
    pass


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_split_documents = msgspec.json.Decoder(Raw).decode_lines


@dataclass
class Dump:
    """What the files held. `snapshot.taken_at` is 0 unless they held a saved snapshot."""

    snapshot: Snapshot
    catalog: Catalog | None = None
    notes: list[str] = field(default_factory=list)
    # Why we think that pods are missing, so that no node can be judged. Empty if we do not.
    missing_pods: str = ""


def read_dump(paths: Iterable[str | Path]) -> Dump:
    """Reads files, folders of them, or "-" for standard input, as one cluster."""
    given = list(dict.fromkeys(paths))
    collector = _Collector()
    for path in given:
        if str(path) != reading.STDIN and os.path.isdir(path):
            collector.add_folder(Path(path))
        else:
            collector.add_file(path)
    dump = collector.finish()
    if not dump.snapshot.nodes and collector.saved is None:
        sources = ", ".join(map(reading.source_name, given[:3])) + (", ..." if given[3:] else "")
        raise InputError(f"holds no Node{collector.contents()}; {_GET_A_DUMP}", source=sources)
    return dump


class _Collector:
    """Gathers the objects of all the files, and the signs that some are missing."""

    def __init__(self) -> None:
        self.saved: snapshots.SnapshotFile | None = None
        self._fields: dict[str, dict[str, ClusterObject]] = {name: {} for name in KINDS.values()}
        self._kinds: Counter[str] = Counter()
        self._evidence = Evidence()
        self._skipped_files: list[str] = []
        self._conflicts: list[str] = []

    def add_folder(self, folder: Path) -> None:
        files = []
        for count, path in enumerate(folder.rglob("*")):
            if count > MAX_FILES:
                raise InputError(f"holds more than {MAX_FILES:,} files", source=str(folder))
            is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
            if _DUMP_NAME.fullmatch(path.name) and not is_hidden and path.is_file():
                files.append(path)
        if not files:
            raise InputError("holds no .json, .yaml or .yml file", source=str(folder))
        for path in sorted(files):
            self.add_file(path, may_skip=True)

    def add_file(self, path: str | Path, *, may_skip: bool = False) -> None:
        source = reading.source_name(path)
        data = reading.read_bytes(path, MAX_JSON_BYTES, _limit_of)
        with reading.errors_in(source):
            for document in _documents(data):
                try:
                    self._add(document)
                except _NotKubernetes:
                    if not may_skip:
                        raise
                    self._skipped_files.append(source)
                except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                    raise InputError(f"not a dump of a cluster: {error}") from None

    def _add(self, raw: Raw, parent: _Envelope | None = None, depth: int = 0) -> None:
        try:
            envelope = _decode_envelope(raw)
        except msgspec.ValidationError:
            if depth > 2 or bytes(memoryview(raw)[:1]) != b"[":
                raise _not_an_object(parent) from None
            for item in msgspec.json.decode(raw, type=list[Raw]):
                self._add(item, parent, depth + 1)
            return
        if not envelope.kind and parent is not None:
            # The API server leaves the kind off the items of a typed list.
            envelope.kind = (parent.kind or "").removesuffix("List")
            envelope.api_version = envelope.api_version or parent.api_version
        kind = envelope.kind or ""
        if envelope.items is not msgspec.UNSET and (kind.endswith("List") or not kind):
            self._add_list(raw, envelope, depth)
        elif kind in KINDS and _is_in_group(kind, envelope.api_version):
            self._add_object(kind, raw)
        elif kind == snapshots.KIND:
            self._add_saved(raw, envelope)
        elif kind == "Status":
            message = msgspec.json.decode(raw, type=_Reply).message
            raise InputError(f"holds an error from the API server, not objects: {message[:300]}")
        elif kind not in KINDS and (meant := _meant_kind(kind)):
            # Passing over it as a foreign kind could leave out a pod or its budget.
            raise InputError(f"{kind[:80]!r} should be spelt {meant}", field="kind")
        elif kind:
            self._kinds[f"{kind} of {envelope.api_version}" if kind in KINDS else kind] += 1
        else:
            raise _not_an_object(parent)

    def _add_list(self, raw: Raw, envelope: _Envelope, depth: int) -> None:
        if depth > 4:
            raise InputError("lists are nested too deeply")
        if envelope.kind and envelope.kind != "List":
            self._evidence.lists_pods |= envelope.kind == "PodList"
            paging = msgspec.json.decode(raw, type=_Reply).metadata
            if paging and paging.continue_token:
                self._evidence.unfinished_lists.add(envelope.kind)
            else:
                self._evidence.finished_lists.add(envelope.kind)
        for item in envelope.items or ():
            self._add(item, envelope, depth + 1)

    def _add_object(self, kind: str, raw: Raw) -> None:
        self._kinds[kind] += 1
        self._keep(KINDS[kind], decode_object(kind, raw))
        if kind == "Node" and not self._evidence.nodes_have_run_pods:
            status = msgspec.json.decode(raw, type=_NodeImages).status
            self._evidence.nodes_have_run_pods = bool(status and status.images)

    def _add_saved(self, raw: Raw, envelope: _Envelope) -> None:
        if self.saved is not None:
            raise InputError("is a second snapshot; give one at a time")
        self.saved = snapshots.decode_snapshot(raw, envelope.api_version)
        for name in self._fields:
            for each in getattr(self.saved.snapshot, name).values():
                self._keep(name, each)

    def _keep(self, field_name: str, new: ClusterObject) -> None:
        objects, key = self._fields[field_name], new.key
        old = objects.setdefault(key, new)
        if old is not new and old != new:
            self._conflicts.append(key)
            if _version(new) >= _version(old):
                objects[key] = new

    def contents(self) -> str:
        kinds = [kind[:80] for kind, _ in self._kinds.most_common(5)]
        return f", only {', '.join(kinds)}" if kinds else ""

    def finish(self) -> Dump:
        base = self.saved.snapshot if self.saved else Snapshot()
        dump = Dump(replace(base, **self._fields), self.saved.catalog if self.saved else None)
        if self._skipped_files:
            names = ", ".join(list(dict.fromkeys(self._skipped_files))[:5])
            dump.notes.append(f"Skipped what is not a Kubernetes object in {names}.")
        if self._conflicts:
            dump.notes.append(
                f"{len(self._conflicts):,} object(s), such as {self._conflicts[0]}, are given "
                "twice and differ. The later version counts."
            )
        if self.saved is None:
            dump.missing_pods, notes = missing_pods(dump.snapshot, self._evidence)
            dump.notes += notes
        lacking = {kind.removesuffix("List") for kind in self._evidence.cut_lists} & KINDS.keys()
        if dump.missing_pods:
            lacking.add("Pod")
        dump.snapshot = replace(dump.snapshot, unreadable=base.unreadable | lacking)
        return dump


def _limit_of(start: bytes) -> reading.Limit | None:
    cause = f"is larger than the limit of {MAX_YAML_BYTES // reading.MIB} MiB for YAML; use -o json"
    return None if reading.looks_like_json(start) else reading.Limit(MAX_YAML_BYTES, cause)


def _documents(data: bytes) -> list[Raw]:
    """Splits a file into JSON documents. Where kubectl's messages break it, the error says so."""
    if json.detect_encoding(data) != "utf-8":
        data = reading.decode_text(data).encode()
    try:
        return _as_json(data)
    except InputError:
        if (message := _KUBECTL_MESSAGE.search(data)) is None:
            raise
        if b"\n==== START logs for " in data:
            raise InputError(_CLUSTER_INFO_DUMP) from None
        line = data.count(b"\n", 0, message.start()) + 1
        cause = f"line {line} is a message from kubectl; save only its output, without `2>&1`"
        raise InputError(cause) from None


def _as_json(data: bytes) -> list[Raw]:
    if is_json := reading.looks_like_json(data):
        try:
            # For speed, valid JSON is never built into dicts: each object is decoded in place.
            documents = _split_documents(data)
        except (msgspec.DecodeError, RecursionError) as error:
            # A smaller file is parsed again below, which finds the line.
            if len(data) > 16 * reading.MIB:
                is_cut = "truncated" in str(error)
                cause = "it ends too soon; the file may be cut short" if is_cut else error
                raise InputError(f"not valid JSON: {cause}") from None
        else:
            check_json_depth(data)
            return documents
    parsed = reading.parse_documents(data, "", scalars_as_text=True)
    if not parsed:
        raise InputError("is empty; did the command that wrote it fail?")
    for document in parsed:
        # Cut YAML is still valid, but kubectl writes a list's kind after its items.
        is_list = isinstance(document, dict) and "items" in document
        if is_list and not is_json and not str(document.get("kind")).endswith("List"):
            raise InputError("the list has no `kind: List`; the file may be cut short")
    # The standard library's encoder also takes a lone surrogate, which the decoder then refuses.
    return [Raw(json.dumps(document).encode()) for document in parsed]


def _not_an_object(parent: _Envelope | None) -> InputError:
    if parent is not None:
        return InputError("an item is not a Kubernetes object: it has no `kind`", field="items")
    return _NotKubernetes(f"is not a Kubernetes object, as it has no `kind`; {_GET_A_DUMP}")


def _meant_kind(kind: str) -> str | None:
    letters = "".join(filter(str.isalpha, unicodedata.normalize("NFKC", kind[:80]))).lower()
    return next((each for each in (*KINDS, snapshots.KIND) if each.lower() == letters), None)


def _is_in_group(kind: str, api_version: str | None) -> bool:
    """Other projects reuse some kinds' names, as Longhorn does with Node."""
    group = (api_version or "").rpartition("/")[0]
    return group in ("", RESOURCES[kind].group)


def _version(subject: ClusterObject) -> tuple[int, str]:
    return len(subject.resource_version), subject.resource_version
