from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from apps.policies.applying import export_documents
from apps.policies.client.commands import LocalOrRemoteCommand
from apps.policies.client.server import Server
from karpweb.core.policy.documents import PolicyDocument, dump_resource, parse_spec
from karpweb.files.policies import as_yaml, policies_as_yaml


class Command(LocalOrRemoteCommand):
    help = "Print a cluster's policies as YAML, with every value resolved."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--cluster", help="left out, `default`")
        form = parser.add_mutually_exclusive_group()
        form.add_argument(
            "--with-revisions",
            action="store_true",
            help="add metadata.revision, so that `apply` refuses to overwrite a later edit",
        )
        form.add_argument(
            "--as-resources", action="store_true", help="write them for `kubectl apply`"
        )

    def handle(self, *, cluster: str | None, with_revisions: bool, **options: Any) -> None:
        documents = list(
            _remote_documents(cluster) if options["remote"] else export_documents(cluster)
        )
        if not with_revisions:
            documents = [each._replace(revision=None) for each in documents]
        if not documents:
            self.stderr.write("karpweb: the cluster has no policies")
        elif options["as_resources"]:
            self.stdout.write(
                as_yaml(dump_resource(it.nodepool, it.policy) for it in documents), ending=""
            )
        else:
            self.stdout.write(policies_as_yaml(documents), ending="")


def _remote_documents(cluster: str | None) -> Iterator[PolicyDocument]:
    for each in Server().results("policies/", {"cluster": cluster}):
        policy = parse_spec(each["spec"], each["apiVersion"])
        yield PolicyDocument(each["nodepool"], each["cluster"], policy, each["revision"])
