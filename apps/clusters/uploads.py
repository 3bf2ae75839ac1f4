"""Checks and encrypts uploaded kubeconfigs, which must not run programs or read local files."""

import base64
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings

from karpweb.core.model.errors import ClusterError, InputError
from karpweb.files.reading import parse_documents

# Any other field could run a program, read a local file or redirect the credentials.
ALLOWED_FIELDS = {
    "cluster": {
        "server",
        "certificate-authority-data",
        "tls-server-name",
        "insecure-skip-tls-verify",
        "disable-compression",
    },
    "user": {"token", "client-certificate-data", "client-key-data"},
    "context": {"cluster", "user", "namespace"},
}
# A query or fragment would cut off the API's path, and so let the server read any URL.
_SERVER = re.compile(r"https?://[^\s?#]+")


def seal_kubeconfig(text: str, context: str) -> str:
    """Check a kubeconfig and encrypt it for the database."""
    try:
        documents = parse_documents(text.encode(errors="replace"), "kubeconfig")
    except InputError:
        # A parser's message may quote the line, and with it a credential.
        raise _refusal("is not valid YAML or JSON") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise _refusal("must be one YAML or JSON mapping")
    config: dict[str, Any] = {f"{part}s": _entries(documents[0], part) for part in ALLOWED_FIELDS}
    chosen = context or documents[0].get("current-context")
    if chosen not in [entry["name"] for entry in config["contexts"]]:
        raise _refusal("has no context of that name" if context else "has no current-context")
    _check_context(config, chosen)
    config |= {"apiVersion": "v1", "kind": "Config", "current-context": chosen}
    return _cipher().encrypt(json.dumps(config).encode()).decode()


def kubeconfig_file(sealed: str) -> Path:
    """Decrypt a kubeconfig into a file that only we can read, since the client takes a path."""
    try:
        text = _cipher().decrypt(sealed)
    except InvalidToken:
        raise ClusterError("The secret key has changed; supply the kubeconfig again.") from None
    folder = Path(settings.DATA_DIR) / "kubeconfigs"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / hashlib.sha256(text).hexdigest()
    if path.exists():
        return path
    draft = path.with_suffix(f".{os.getpid()}")
    draft.touch(mode=0o600)
    draft.write_bytes(text)
    return draft.replace(path)


def _entries(config: dict[str, Any], part: str) -> list[dict[str, Any]]:
    entries = config.get(f"{part}s")
    if not isinstance(entries, list) or not entries:
        raise _refusal(f"has no {part}s")
    checked = []
    for entry in entries:
        fields = entry.get(part) if isinstance(entry, dict) else None
        if not isinstance(fields, dict) or not isinstance(entry.get("name"), str):
            raise _refusal(f"has an entry of {part}s without a name or a {part}")
        fields = {name: value for name, value in fields.items() if name != "extensions"}
        for name, value in fields.items():
            if name not in ALLOWED_FIELDS[part] or not isinstance(value, str | bool):
                raise _refusal(
                    f"has `{name}` in a {part}, which cannot be supplied over HTTP; "
                    "use `karpweb setup` on the server"
                )
        checked.append({"name": entry["name"], part: fields})
    return checked


def _check_context(config: dict[str, Any], chosen: object) -> None:
    """Refuse a broken context now, since later only the observer's log would say what is wrong."""
    named = {
        part: {entry["name"]: entry[part] for entry in config[f"{part}s"]}
        for part in ALLOWED_FIELDS
    }
    for part in ("cluster", "user"):
        if (fields := named[part].get(named["context"][chosen].get(part))) is None:
            raise _refusal(f"has a context that names a {part} which it does not have")
        if part == "cluster" and not _SERVER.fullmatch(str(fields.get("server"))):
            raise _refusal("needs a `server` such as https://host:443, with no `?` or `#`")
        for name, value in fields.items():
            if name.endswith("-data") and not _holds_pem(value):
                raise _refusal(f"has a `{name}` that is not PEM in base64")


def _holds_pem(value: object) -> bool:
    try:
        return b"-----END " in base64.b64decode(str(value))
    except ValueError:
        return False


def _refusal(cause: str) -> InputError:
    return InputError(cause, field="kubeconfig")


def _cipher() -> Fernet:
    key = hashlib.sha256(f"kubeconfig:{settings.SECRET_KEY}".encode()).digest()
    return Fernet(base64.urlsafe_b64encode(key))
