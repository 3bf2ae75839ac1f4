import json
import shutil
import textwrap
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings

from apps.capacity.services import discover_catalog
from apps.clusters.services import get_cluster
from apps.doctor.api import DoctorReportSerializer
from apps.doctor.examination import Report, examine_cluster, examine_directly
from apps.doctor.targets import ClusterCommand
from karpweb.core.model.errors import KarpwebError
from karpweb.files.catalogs import read_catalog
from karpweb.files.policies import read_policies

INDENT = " " * 9


class Command(ClusterCommand):
    help = (
        "Check Karpenter, karpweb's rights, who consolidates each NodePool, prices and other "
        "programs that move pods. Changes nothing, and exits 1 if there is a problem. With no "
        "option this checks the cluster `default`, or before installing, kubectl's current context."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--policy", metavar="FILE", help="check these, not the stored policies")
        parser.add_argument("--catalog", metavar="FILE", help="check these, not the stored prices")
        parser.add_argument("-o", "--output", choices=("table", "json"), default="table")

    def prefers_database(self) -> bool:
        database = settings.DATABASES["default"]
        return "sqlite" not in str(database["ENGINE"]) or Path(str(database["NAME"])).exists()

    def handle(self, *args: Any, output: str, **options: Any) -> None:
        catalog = read_catalog(options["catalog"]) if options["catalog"] else None
        policies = read_policies(options["policy"]) if options["policy"] else None
        if self.needs_database:
            report = examine_cluster(get_cluster(options["cluster"]), catalog, policies)
        else:
            gateway = self.direct_gateway(options)
            catalog = catalog or discover_catalog(gateway.client)[0]
            report = examine_directly(gateway, catalog, policies or {})
        if output == "json":
            self.say(json.dumps(DoctorReportSerializer(report).data, indent=2))
        else:
            self.print_table(report)
        if not report.healthy:
            count = report.counts["problem"]
            raise KarpwebError(f"{count} problem{'s' * (count > 1)} found")

    def print_table(self, report: Report) -> None:
        width = max(40, min(shutil.get_terminal_size((100, 0)).columns, 120))
        for finding in report.findings:
            text = ": ".join(filter(None, (finding.object, finding.message)))
            lines = textwrap.wrap(text, width - len(INDENT), break_on_hyphens=False)
            self.say(finding.severity.ljust(len(INDENT)) + f"\n{INDENT}".join(lines))
            if finding.command:
                self.say(f"{INDENT}$ {finding.command}")
