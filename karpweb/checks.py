"""Running our own system checks before a command that uses the database."""

import logging

from django.conf import settings
from django.core import checks

from karpweb.core.model.errors import InputError

CONFIGURATION = "configuration"

logger = logging.getLogger(__name__)


def check_configuration() -> None:
    if settings.SUPERVISED_SINCE:
        return  # The supervisor has checked, and has printed any warning once.
    findings = checks.run_checks(tags=[CONFIGURATION])
    for warning in (finding for finding in findings if not finding.is_serious()):
        logger.warning("%s: %s", warning.obj, warning.msg)
    if errors := [f"{finding.obj}: {finding.msg}" for finding in findings if finding.is_serious()]:
        raise InputError("; ".join(errors))
