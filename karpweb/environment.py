"""Reads KARPWEB_* variables. A bad value raises InputError, which names the variable."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from karpweb.core.model.errors import InputError

PREFIX = "KARPWEB_"
DATABASE_FILE = "karpweb.sqlite3"
TRUE_WORDS, FALSE_WORDS = ("1", "true", "yes", "on"), ("0", "false", "no", "off")

# Lets a system check tell a misspelt variable from one that we read.
names_read: set[str] = set()


def text(name: str, default: str = "") -> str:
    """Reads a variable. An empty one counts as unset, since Compose and Helm pass those on."""
    names_read.add(PREFIX + name)
    return os.environ.get(PREFIX + name, "").strip() or default


def refuse(name: str, cause: str) -> InputError:
    return InputError(cause, field=PREFIX + name)


def words(name: str) -> list[str]:
    return text(name).replace(",", " ").split()


def choice(name: str, choices: Collection[str], default: str) -> str:
    value = text(name, default).lower()
    if value not in choices:
        raise refuse(name, f"{value!r} is not one of {', '.join(choices)}")
    return value


def flag(name: str, default: bool = False) -> bool:
    return choice(name, TRUE_WORDS + FALSE_WORDS, str(default)) in TRUE_WORDS


def count(name: str, default: int, *, least: int = 0, most: int = 100_000) -> int:
    value = text(name, str(default))
    if not (value.isdecimal() and len(value) < 20 and least <= int(value) <= most):
        raise refuse(name, f"{value!r} is not a whole number from {least} to {most}")
    return int(value)


def url(name: str, schemes: Collection[str]) -> str:
    """Reads a URL. It may hold a password, so errors never repeat it."""
    value = text(name)
    if not value:
        return ""
    try:
        parts = urlsplit(value)
        _ = parts.port
    except ValueError:
        cause = "is not a valid URL; percent-encode special characters in a password"
        raise refuse(name, cause) from None
    if parts.scheme not in schemes or "://" not in value:
        raise refuse(name, "must start with " + " or ".join(f"{each}://" for each in schemes))
    if parts.scheme in ("http", "https") and not parts.hostname:
        raise refuse(name, "names no host")
    return value


def redis_url() -> str:
    """With rediss://, Celery checks the server's certificate only if the URL says so."""
    address = url("REDIS_URL", ("redis", "rediss"))
    parts = urlsplit(address)
    if parts.scheme != "rediss":
        return address
    match parse_qs(parts.query).get("ssl_cert_reqs"):
        case None:
            return parts._replace(
                query=f"{parts.query}&ssl_cert_reqs=required".lstrip("&")
            ).geturl()
        case ["required" | "optional" | "none" | "CERT_REQUIRED" | "CERT_OPTIONAL" | "CERT_NONE"]:
            return address
    raise refuse("REDIS_URL", "ssl_cert_reqs must be required, optional or none")


def data_dir() -> Path:
    shared = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(os.path.expanduser(text("DATA_DIR", f"{shared}/karpweb"))).absolute()


def database(data_dir: Path) -> dict[str, Any]:
    """Django's settings for KARPWEB_DATABASE_URL, or for SQLite in the data folder."""
    address = url("DATABASE_URL", ("postgres", "postgresql"))
    if not address:
        return {
            "ENGINE": "karpweb.sqlite",
            "NAME": data_dir / DATABASE_FILE,
            "CONN_MAX_AGE": 600,
            "OPTIONS": {
                "init_command": "PRAGMA journal_mode=WAL",
                "transaction_mode": "IMMEDIATE",
                "timeout": 20,
            },
        }
    # Imported here, since it takes 50 ms and only PostgreSQL needs it.
    import environ

    parsed: dict[str, Any] = environ.Env.db_url_config(address)
    if not parsed.get("NAME"):
        raise refuse("DATABASE_URL", "names no database, as in postgres://user@host/karpweb")
    # Without these, a database that vanishes with its node would hang its clients for minutes.
    timeouts = {"connect_timeout": 5, "keepalives_idle": 15, "tcp_user_timeout": 30_000}
    return parsed | {
        "CONN_MAX_AGE": 60,
        "CONN_HEALTH_CHECKS": True,
        "OPTIONS": timeouts | parsed.get("OPTIONS", {}),
    }
