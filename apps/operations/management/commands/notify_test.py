from typing import Any

from apps.operations import notifications
from karpweb.commands import KarpwebCommand, check_configuration
from karpweb.core.model.errors import InputError, KarpwebError


class Command(KarpwebCommand):
    help = "Send a test message to each destination in KARPWEB_NOTIFY_URLS."
    needs_database = False

    def handle(self, *args: Any, **options: Any) -> None:
        check_configuration()
        urls = list(notifications.destinations().values())
        if not urls:
            raise InputError("is not set", field="KARPWEB_NOTIFY_URLS")
        failures = 0
        for number, url in enumerate(urls, 1):
            is_sent = notifications.send(url, "karpweb: test", "Notifications reach this place.")
            failures += not is_sent
            self.say(f"{number} ({url.partition(':')[0]}): {'sent' if is_sent else 'failed'}")
        if failures:
            raise KarpwebError(f"{failures} of {len(urls)} destinations did not take the message")
