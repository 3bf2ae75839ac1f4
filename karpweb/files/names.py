"""Turns the names in a file into Kubernetes object names."""

import re
import unicodedata
from collections.abc import Container


def unique_name(text: str, taken: Container[str], *, default: str, length: int) -> str:
    """A DNS label of up to `length` characters, with a number added if it is taken."""
    text = unicodedata.normalize("NFC", text)
    stem = re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:length].rstrip("-") or default
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return name
