from argparse import ArgumentParser
from typing import Any

from apps.policies.client.clusters import add_cluster_arguments, chosen_clusters
from apps.policies.client.server import Json, Server
from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError


class Command(KarpwebCommand):
    help = (
        "End the pauses with these ids, or without ids, all that this token made. "
        "Needs KARPWEB_URL and KARPWEB_TOKEN."
    )
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("ids", nargs="*", type=int, metavar="ID")
        parser.add_argument("--nodepool", help="only the pauses made for this pool")
        add_cluster_arguments(parser)
        parser.add_argument("--all", action="store_true", dest="everyones", help="others' too")

    def handle(
        self, *, ids: list[int], nodepool: str | None, everyones: bool, **options: Any
    ) -> None:
        if ids and (nodepool or everyones):
            raise InputError("give either ids, or --nodepool and --all")
        server = Server()
        if ids:
            ending = [server.call("GET", f"pauses/{each}/") for each in ids]
            scopes = [(pause["cluster"], pause["nodepool"]) for pause in ending]
        else:
            scopes = [(name, nodepool) for name in chosen_clusters(server, options, self.report)[0]]
            found = _pauses(server, scopes, {"mine": not everyones})
            ending = [pause for pause in found if nodepool in (None, pause["nodepool"])]
        for pause in ending:
            server.call("DELETE", f"pauses/{pause['id']}/")
            self.stdout.write(f"Ended pause {pause['id']}.")
        if not ending:
            self.stdout.write("There is no pause to end." if everyones else "You have no pause.")
        for pause in _pauses(server, scopes, {}):
            pool = f"NodePool {pause['nodepool']} of " if pause["nodepool"] else ""
            self.stdout.write(
                f"Pause {pause['id']} of {pause['owner']} still covers {pool}cluster "
                f"{pause['cluster']} until {pause['expires_at']}."
            )


def _pauses(server: Server, scopes: list[tuple[str, str | None]], query: Json) -> list[Json]:
    """The active pauses that cover any of these clusters and pools, each once."""
    queries = (query | {"cluster": cluster, "nodepool": pool} for cluster, pool in scopes)
    found = (pause for each in queries for pause in server.results("pauses/", each))
    return list({pause["id"]: pause for pause in found}.values())
