import json
import os
import time
from argparse import ArgumentParser
from typing import Any

from apps.accounts.arguments import command_line_actor
from apps.clusters.models import Cluster
from apps.clusters.services import load_snapshot
from apps.policies.applying import Applied, apply_documents
from apps.policies.previews import preview_windows
from karpweb.commands import KarpwebCommand
from karpweb.files.policies import read_policy_documents


class Command(KarpwebCommand):
    help = "Save the policies in YAML or JSON files: all of them, or on any error none."

    def add_arguments(self, parser: ArgumentParser) -> None:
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

    def handle(
        self, *, filename: list[str], cluster: str | None, dry_run: bool, **options: Any
    ) -> None:
        documents = [each for path in filename for each in read_policy_documents(path)]
        for applied in apply_documents(
            documents, actor=command_line_actor(), cluster=cluster, dry_run=dry_run
        ):
            self.stdout.write(_headline(applied, dry_run))
            for line in (*_changes(applied), *_windows(applied)):
                self.stdout.write(f"  {line}")
            if warning := _warning(applied):
                self.stderr.write(f"karpweb: {warning}")


def _headline(applied: Applied, dry_run: bool) -> str:
    name = f"{applied.cluster}/{applied.nodepool}"
    outcome = "created" if applied.is_new else "changed" if applied.changes else "unchanged"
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


def _windows(applied: Applied) -> list[str]:
    if not applied.document.policy.windows:
        return []
    preview = preview_windows(applied.document.policy, time.time())
    form = "%a %d %b %Y %H:%M %Z"
    until = f" until {preview.changes_at:{form}}" if preview.changes_at else ""
    openings = [
        f"  {start:{form}}" + (f" to {end:{form}}" if end else " onwards")
        for start, end in preview.next_openings
    ]
    now = f"The pool is {'open' if preview.is_open else 'closed'} now{until and ','}{until}."
    heading = ["Next openings:"] if openings else []
    return [*preview.in_words, now, *heading, *openings, *preview.warnings]


def _warning(applied: Applied) -> str:
    cluster = Cluster.objects.filter(name=applied.cluster).first()
    if cluster is None:
        waits = "no cluster is registered yet; the policy takes effect once `karpweb up` has run"
        elsewhere = ". It is in this machine's database, and was not sent to KARPWEB_URL"
        return waits + (elsewhere if os.environ.get("KARPWEB_URL") else "")
    snapshot = load_snapshot(cluster)
    if snapshot is not None and applied.nodepool not in snapshot.nodepools:
        return f"cluster {cluster} has no NodePool {applied.nodepool} just now"
    return ""
