from argparse import ArgumentParser
from typing import Any

from apps.policies.applying import export_documents
from karpweb.commands import KarpwebCommand
from karpweb.files.policies import policies_as_yaml


class Command(KarpwebCommand):
    help = "Print a cluster's policies as YAML, with every value resolved."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--cluster", help="left out, `default`")
        parser.add_argument(
            "--with-revisions",
            action="store_true",
            help="add metadata.revision, so that `apply` refuses to overwrite a later edit",
        )

    def handle(self, *, cluster: str | None, with_revisions: bool, **options: Any) -> None:
        documents = export_documents(cluster, with_revisions=with_revisions)
        if documents:
            self.stdout.write(policies_as_yaml(documents), ending="")
        else:
            self.stderr.write("karpweb: the cluster has no policies")
