from collections.abc import Iterator
from typing import Any

from django.core.management.base import CommandParser

from karpweb.commands import KarpwebCommand
from karpweb.core.policy.documents import parse_name
from karpweb.files.asg_import import ImportedGroup, import_groups
from karpweb.files.policies import add_api_version_option, as_yaml
from karpweb.terminal import as_json, printable


class Command(KarpwebCommand):
    help = (
        "Turn Auto Scaling groups with a mixed instances policy into NodePools, policies and "
        "workload annotations. Try: aws autoscaling describe-auto-scaling-groups | "
        "karpweb import-asg -"
    )
    needs_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("path", metavar="FILE", help="the reply in JSON or YAML, or - for standard input")
        add("--node-class", default="default", metavar="NAME", help="the EC2NodeClass to name")
        add(
            "--only",
            choices=["nodepool", "policy", "annotations"],
            help="print one part: for kubectl apply, karpweb apply, or kubectl patch --patch-file",
        )
        add("-o", "--output", choices=["yaml", "json"], default="yaml")
        add_api_version_option(parser)

    def handle(self, *args: Any, path: str, only: str | None, output: str, **options: Any) -> None:
        imported = import_groups(path, parse_name(options["node_class"], "--node-class"))
        for group in imported.groups:
            group.policy["apiVersion"] = options["api_version"]
        for name in imported.skipped:
            self.stderr.write(f"Skipped {printable(name)}: it has no mixed instances policy.")
        if output == "json" and only:
            self.stdout.write("\n".join(as_json(_parts(each)[only]) for each in imported.groups))
        elif output == "json":
            self.stdout.write(as_json(imported))
        else:
            self.stdout.write("---\n".join(_as_text(each, only) for each in imported.groups))


def _parts(group: ImportedGroup) -> dict[str, Any]:
    patch = {"spec": {"template": {"metadata": {"annotations": group.annotations}}}}
    return {"nodepool": group.nodepool, "policy": group.policy, "annotations": patch}


def _as_text(group: ImportedGroup, only: str | None) -> str:
    comments = "".join(f"# {printable(line)}".rstrip() + "\n" for line in _comments(group))
    return comments + as_yaml([_parts(group)[only]] if only else [group.nodepool, group.policy])


def _comments(group: ImportedGroup) -> Iterator[str]:
    yield f"From the Auto Scaling group {group.group}."
    yield ""
    yield "Annotate the pod template of each workload that ran on it:"
    yield from (f'  {key}: "{value}"' for key, value in group.annotations.items())
    yield ""
    yield "No equivalent:"
    yield from (f"  {gap.field}: {gap.advice}." for gap in group.no_equivalent)
