"""System checks of settings that are well formed one by one, and may still be wrong."""

import difflib
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning, register

from apps.accounts.group_roles import parse_group_roles
from apps.operations import notifications
from karpweb import environment
from karpweb.commands import CONFIGURATION
from karpweb.core.model.errors import InputError

MIN_SECRET_KEY_LENGTH = 32
LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Those of the REST clients and the tests, and what Kubernetes injects for a Service of our name.
OTHERS_VARIABLES = re.compile(r"KARPWEB_(URL|TOKEN|TEST_.*|(.*_)?(PORT|SERVICE)(_.*)?)")


@register(CONFIGURATION)
def check_settings(**_: Any) -> list[CheckMessage]:
    return [*_names(), *_secret_key(), *_address(), *_single_sign_on(), *_notifications()]


def _error(name: str, cause: str) -> Error:
    return Error(cause, obj=environment.PREFIX + name)


def _names() -> Iterator[CheckMessage]:
    for name in sorted(os.environ.keys() - environment.names_read):
        if name.startswith(environment.PREFIX) and not OTHERS_VARIABLES.fullmatch(name):
            close = difflib.get_close_matches(name, environment.names_read, n=1, cutoff=0.8)
            advice = f"; did you mean {close[0]}?" if close else ""
            yield Warning(f"is not a setting{advice}", obj=name)


def _secret_key() -> Iterator[CheckMessage]:
    key = environment.text("SECRET_KEY")
    if key and (len(key) < MIN_SECRET_KEY_LENGTH or len(set(key)) < 5):
        cause = f"must be at least {MIN_SECRET_KEY_LENGTH} random characters: openssl rand -hex 32"
        yield _error("SECRET_KEY", cause)
    if not key and environment.text("DATABASE_URL"):
        cause = "is not set, so only processes that share KARPWEB_DATA_DIR share a key"
        yield Warning(cause, obj="KARPWEB_SECRET_KEY")


def _address() -> Iterator[CheckMessage]:
    public = urlsplit(settings.PUBLIC_URL)
    if public.path or public.query or public.fragment or public.username:
        yield _error("PUBLIC_URL", "must be only a scheme, a host and a port")
    if public.scheme == "http" and public.hostname not in LOOPBACK:
        yield Warning("is not https, so passwords travel in the clear", obj="KARPWEB_PUBLIC_URL")
    if settings.DEBUG and settings.PUBLIC_URL and public.hostname not in LOOPBACK:
        yield _error("DEBUG", "shows internals to anyone, so it cannot be on with a public address")


def _single_sign_on() -> Iterator[CheckMessage]:
    if not (settings.OIDC_ISSUER or settings.OIDC_CLIENT_ID or settings.OIDC_GROUP_ROLES):
        return
    for name in ("OIDC_ISSUER", "OIDC_CLIENT_ID"):
        if not getattr(settings, name):
            yield _error(name, "is needed for single sign-on")
    issuer = urlsplit(settings.OIDC_ISSUER)
    # An ID token is trusted because it comes straight from the issuer over TLS.
    if issuer.scheme == "http" and issuer.hostname not in LOOPBACK:
        yield _error("OIDC_ISSUER", "must start with https://")
    try:
        parse_group_roles(settings.OIDC_GROUP_ROLES)
    except InputError as error:
        yield _error("OIDC_GROUP_ROLES", str(error))


def _notifications() -> Iterator[CheckMessage]:
    for number, url in enumerate(settings.NOTIFY_URLS.split(), 1):
        if not notifications.is_understood(url):
            yield _error("NOTIFY_URLS", f"URL number {number} is not one that apprise understands")
    for event in settings.NOTIFY_EVENTS:
        if event not in notifications.EVENTS:
            yield _error(
                "NOTIFY_EVENTS", f"{event!r} is not one of {', '.join(notifications.EVENTS)}"
            )
