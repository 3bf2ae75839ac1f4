"""The base of every karpweb command: exit codes, and a database that is ready."""

import argparse
import logging
import os
import sys
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.management.base import BaseCommand, CommandError, CommandParser, OutputWrapper

from karpweb.core.model.errors import InputError, KarpwebError
from karpweb.terminal import one_line, without_escapes

DJANGO_OPTIONS = {
    "--version", "--verbosity", "--settings", "--pythonpath", "--traceback", "--force-color",
    "--no-color",
}  # fmt: skip
# The tag of our own system checks.
CONFIGURATION = "configuration"

logger = logging.getLogger(__name__)


def positive_count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def check_configuration() -> None:
    """Runs our own system checks. Logs the warnings, and raises InputError for the rest."""
    if settings.SUPERVISED_SINCE:
        return  # The supervisor has checked, and has printed any warning once.
    findings = checks.run_checks(tags=[CONFIGURATION])
    for warning in (finding for finding in findings if not finding.is_serious()):
        logger.warning("%s: %s", warning.obj, warning.msg)
    if errors := [f"{finding.obj}: {finding.msg}" for finding in findings if finding.is_serious()]:
        raise InputError("; ".join(errors))


class _Output(OutputWrapper):
    def write(self, msg: str = "", *args: Any, **kwargs: Any) -> None:
        super().write(without_escapes(msg), *args, **kwargs)


class KarpwebCommand(BaseCommand):
    """Exits 2 on InputError and 1 on any other KarpwebError, without a traceback."""

    # With False, nothing reads or creates KARPWEB_DATA_DIR.
    needs_database = True
    # Django's own checks import every view, which would slow each start.
    requires_system_checks: list[str] = []
    suppressed_base_arguments = DJANGO_OPTIONS

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        return super().create_parser(prog_name, subcommand.replace("_", "-"), **kwargs)

    def say(self, line: str) -> None:
        """Flushes, since a command that serves does not exit soon."""
        self.stdout.write(line)
        self.stdout.flush()

    def report(self, message: str) -> None:
        """Writes to standard error, so that a script reads only the result."""
        self.stderr.write(f"karpweb: {one_line(message)}")

    def execute(self, *args: Any, **options: Any) -> Any:
        self.stdout = _Output(options.pop("stdout", None) or sys.stdout)
        self.stderr = _Output(options.pop("stderr", None) or sys.stderr)
        try:
            if self.needs_database:
                from karpweb.database import explained_failures, prepare_database

                check_configuration()
                prepare_database()
                with explained_failures():
                    return super().execute(*args, **options)
            return super().execute(*args, **options)
        except KarpwebError as error:
            exit_code = 2 if isinstance(error, InputError) else 1
            raise CommandError(str(error), returncode=exit_code) from error

    def run_from_argv(self, argv: list[str]) -> None:
        self._called_from_command_line = True
        options = vars(self.create_parser(argv[0], argv[1]).parse_args(argv[2:]))
        try:
            self.execute(*options.pop("args", ()), **options)
            sys.stdout.flush()
        except CommandError as error:
            if options["traceback"]:
                raise
            self.report(str(error))
            sys.exit(error.returncode)
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            # As in `karpweb plan | head`. Python would complain again as it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
