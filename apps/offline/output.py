"""Standard output for files that other programs read."""

import io
import sys


def write_utf8() -> None:
    """Makes standard output UTF-8, since a redirect on Windows would use a code page."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
