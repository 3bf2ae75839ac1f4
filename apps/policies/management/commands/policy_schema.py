import json
from typing import Any

from karpweb.commands import KarpwebCommand
from karpweb.core.policy.schema import json_schema


class Command(KarpwebCommand):
    help = "Print the JSON Schema of a policy file."
    needs_database = False

    def handle(self, **options: Any) -> None:
        self.stdout.write(json.dumps(json_schema(), indent=2))
