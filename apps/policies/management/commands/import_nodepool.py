from argparse import ArgumentParser
from typing import Any

from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError
from karpweb.core.policy import Mode
from karpweb.core.policy.documents import parse_name
from karpweb.core.policy.schema import KIND
from karpweb.files.nodepool_import import ImportedPolicy, import_nodepools
from karpweb.files.policies import add_api_version_option, as_yaml


class Command(KarpwebCommand):
    help = "Print a first policy for each NodePool (v1, v1beta1) or Provisioner in the files."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, a folder, or -")
        parser.add_argument("--mode", choices=[each.value for each in Mode], default="observe")
        parser.add_argument("--cluster", help="written as metadata.cluster")
        add_api_version_option(parser)

    def handle(self, *, paths: list[str], mode: str, cluster: str | None, **options: Any) -> None:
        place = {"cluster": parse_name(cluster, "--cluster")} if cluster else {}
        by_name: dict[str, ImportedPolicy] = {}
        for path in paths:
            for pool in import_nodepools(path):
                if by_name.setdefault(pool.nodepool, pool) is not pool:
                    cause = f"a second pool is named {pool.nodepool}; import them one at a time"
                    raise InputError(cause, field="metadata.name", source=path)
        texts = (_as_text(pool, mode, place, options["api_version"]) for pool in by_name.values())
        self.stdout.write("---\n".join(texts), ending="")


def _as_text(pool: ImportedPolicy, mode: str, place: dict[str, str], api_version: str) -> str:
    document = {
        "apiVersion": api_version,
        "kind": KIND,
        "metadata": {"name": pool.nodepool, **place},
        "spec": {"mode": mode, **pool.spec},
    }
    return "".join(f"# {note}\n" for note in pool.notes) + as_yaml([document])
