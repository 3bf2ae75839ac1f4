import json
from typing import Any

from karpweb.commands import KarpwebCommand
from karpweb.core.policy.crd import definition
from karpweb.files.policies import as_yaml


class Command(KarpwebCommand):
    help = "Print the CustomResourceDefinition of ConsolidationPolicy."
    needs_database = False

    def handle(self, **options: Any) -> None:
        # Through JSON, or YAML would write the shared parts as aliases.
        self.stdout.write(as_yaml([json.loads(json.dumps(definition()))]), ending="")
