import json
import os
import time
from argparse import ArgumentParser
from typing import Any

from apps.accounts.arguments import command_line_actor
from apps.policies.applying import NOT_REGISTERED, Applied, apply_documents, cluster_name
from apps.policies.client.commands import LocalOrRemoteCommand
from apps.policies.client.server import Server
from apps.policies.previews import preview_windows
from apps.policies.revisions import FieldChange
from karpweb.core.policy import Policy
from karpweb.core.policy.documents import PolicyDocument, dump_document
from karpweb.files.policies import read_policy_documents

_NOT_SENT = ". It is in this machine's database, and was not sent to KARPWEB_URL; see --remote"


class Command(LocalOrRemoteCommand):
    help = "Save the policies in YAML or JSON files: all of them, or on any error none."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "-f",
            "--filename",
            action="append",
            required=True,
            metavar="PATH",
            help="a file, a folder, or - for standard input; may be repeated",
        )
        parser.add_argument("--cluster", help="for policies that name none; else `default`")
        parser.add_argument("--dry-run", action="store_true", help="show the changes only")
        parser.add_argument(
            "--prune",
            action="store_true",
            help="delete the other policies of the clusters that the files are for",
        )

    def handle(
        self,
        *,
        filename: list[str],
        cluster: str | None,
        dry_run: bool,
        prune: bool,
        **options: Any,
    ) -> None:
        documents = [each for path in filename for each in read_policy_documents(path)]
        asked: dict[str, Any] = {"cluster": cluster, "dry_run": dry_run, "prune": prune}
        if options["remote"]:
            results = _apply_remotely(documents, asked)
        else:
            results = apply_documents(documents, actor=command_line_actor(), **asked)
        policies = {(cluster_name(it, cluster), it.nodepool): it.policy for it in documents}
        for applied in results:
            self.stdout.write(_headline(applied, dry_run))
            policy = policies.get((applied.cluster, applied.nodepool))
            for line in (*_changes(applied), *(_windows(policy) if policy else ())):
                self.stdout.write(f"  {line}")
            if applied.warning:
                is_astray = applied.warning == NOT_REGISTERED and not options["remote"]
                hint = _NOT_SENT if is_astray and os.environ.get("KARPWEB_URL") else ""
                self.stderr.write(f"karpweb: {applied.warning}{hint}")


def _apply_remotely(documents: list[PolicyDocument], asked: dict[str, Any]) -> list[Applied]:
    body = {"documents": [dump_document(each) for each in documents], **asked}
    results = Server().call("POST", "apply/", body=body)["results"]
    return [
        Applied(**each | {"changes": [FieldChange(**change) for change in each["changes"]]})
        for each in results
    ]


def _headline(applied: Applied, dry_run: bool) -> str:
    name = f"{applied.cluster}/{applied.nodepool}"
    outcome = "created" if applied.is_new else "changed" if applied.changes else "unchanged"
    outcome = "pruned" if applied.is_pruned else outcome
    if dry_run:
        return f"{name} would be {outcome} (dry run)"
    return f"{name} {outcome}" + (f" (revision {applied.revision})" if applied.revision else "")


def _changes(applied: Applied) -> list[str]:
    lines = []
    for field, before, after in applied.changes:
        if not applied.is_new:
            lines.append(f"- {field}: {_written(before)}")
        lines.append(f"+ {field}: {_written(after)}")
    return lines


def _written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _windows(policy: Policy) -> list[str]:
    preview = preview_windows(policy, time.time())
    if not policy.windows:
        return preview.warnings
    form = "%a %d %b %Y %H:%M %Z"
    until = f" until {preview.changes_at:{form}}" if preview.changes_at else ""
    openings = [
        f"  {start:{form}}" + (f" to {end:{form}}" if end else " onwards")
        for start, end in preview.next_openings
    ]
    now = f"The pool is {'open' if preview.is_open else 'closed'} now{until and ','}{until}."
    heading = ["Next openings:"] if openings else []
    return [*preview.in_words, now, *heading, *openings, *preview.warnings]
