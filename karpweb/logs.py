"""Formats log lines as text or JSON. Whatever a call passes as `extra` becomes a field."""

import json
import logging
import os
from datetime import UTC, datetime

from karpweb.terminal import one_line

STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}
# Django and Celery attach these. They can hold headers and task arguments.
OMITTED_ATTRIBUTES = {"request", "data"}


def lower_refusals(record: logging.LogRecord) -> bool:
    """Django logs a request that it refuses, such as too large a form, as if it were a crash."""
    if record.name.startswith("django.security."):
        record.levelno, record.levelname, record.exc_info = logging.WARNING, "WARNING", None
    return True


def fields_of(record: logging.LogRecord) -> dict[str, object]:
    return {
        name: value
        for name, value in vars(record).items()
        if name not in STANDARD_ATTRIBUTES and name not in OMITTED_ATTRIBUTES
    }


def time_of(record: logging.LogRecord) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = fields_of(record) | {
            "time": time_of(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": os.getpid(),
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in fields_of(record).items() if value)
        line = f"{time_of(record)} {record.levelname} {record.name}: {record.getMessage()}{fields}"
        # A pause's reason must not be able to forge a line or drive the terminal.
        line = one_line(line)
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line
