"""The `karpweb` command: Django's management commands, under names with hyphens."""

import os
import sys

from karpweb.core.errors import InputError


def main() -> None:
    # Not setdefault: the shell may be set up for another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "karpweb.settings"
    arguments = sys.argv[1:]
    if arguments and not arguments[0].startswith("-"):
        arguments[0] = arguments[0].replace("-", "_")
    try:
        from django.core.management import execute_from_command_line

        execute_from_command_line(["karpweb", *arguments])
    except InputError as error:
        print(f"karpweb: {error}", file=sys.stderr)
        sys.exit(2)
