from argparse import ArgumentParser
from typing import Any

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
        parser.add_argument("--cluster", help="left out, `default`")
        parser.add_argument("--all", action="store_true", dest="everyones", help="others' too")

    def handle(
        self,
        *,
        ids: list[int],
        nodepool: str | None,
        cluster: str | None,
        everyones: bool,
        **options: Any,
    ) -> None:
        if ids and (nodepool or everyones):
            raise InputError("give either ids, or --nodepool and --all")
        server, scope = Server(), {"cluster": cluster, "nodepool": nodepool}
        if ids:
            ending = [server.call("GET", f"pauses/{each}/") for each in ids]
            scope = {name: ending[0][name] for name in scope}
        else:
            found = _pauses(server, scope | {"mine": not everyones})
            ending = [pause for pause in found if nodepool in (None, pause["nodepool"])]
        for pause in ending:
            server.call("DELETE", f"pauses/{pause['id']}/")
            self.stdout.write(f"Ended pause {pause['id']}.")
        if not ending:
            self.stdout.write("There is no pause to end." if everyones else "You have no pause.")
        for pause in _pauses(server, scope):
            what = f"NodePool {pause['nodepool']}" if pause["nodepool"] else "the cluster"
            self.stdout.write(
                f"Pause {pause['id']} of {pause['owner']} still covers {what} "
                f"until {pause['expires_at']}."
            )


def _pauses(server: Server, query: Json) -> list[Json]:
    found: list[Json] = []
    page, has_more = 1, True
    while has_more:
        reply = server.call("GET", "pauses/", query=query | {"page": page})
        found += reply["results"]
        page, has_more = page + 1, bool(reply["next"])
    return found
