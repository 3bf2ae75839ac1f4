import argparse
from typing import Any

from apps.accounts.arguments import add_grant_arguments, command_line_actor, grant_from
from apps.accounts.models import Token
from apps.accounts.tokens import DEFAULT_LIFETIME, create_token, parse_lifetime, revoke_token
from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError
from karpweb.terminal import table


class Command(KarpwebCommand):
    help = "Create, list and revoke API tokens."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        create = actions.add_parser("create", help="print a new token, which is not shown again")
        create.add_argument("name")
        add_grant_arguments(create)
        create.add_argument(
            "--expires-in",
            default=f"{DEFAULT_LIFETIME.days}d",
            help="a duration, or `never` (default %(default)s)",
        )
        actions.add_parser("list", help="list tokens")
        revoke = actions.add_parser("revoke", help="revoke tokens at once")
        which = revoke.add_mutually_exclusive_group(required=True)
        which.add_argument("name", nargs="?", help="every token of this name")
        which.add_argument("--id", type=int, help="one token, by the id that `list` shows")

    def handle(self, *args: Any, **options: Any) -> None:
        getattr(self, f"_{options['action']}")(options)

    def _create(self, options: dict[str, Any]) -> None:
        _, secret = create_token(
            options["name"],
            grant_from(options),
            actor=command_line_actor(),
            lifetime=parse_lifetime(options["expires_in"]),
        )
        self.stdout.write(secret)

    def _list(self, options: dict[str, Any]) -> None:
        rows = (
            (t.pk, t.name, t.grant, t.state, t.expires_at.date() if t.expires_at else "never")
            for t in Token.objects.order_by("id")
        )
        self.stdout.write(table(("ID", "NAME", "ROLE", "STATE", "EXPIRES"), rows))

    def _revoke(self, options: dict[str, Any]) -> None:
        wanted = {"pk": options["id"]} if options["name"] is None else {"name": options["name"]}
        tokens = Token.objects.filter(**wanted)
        if not tokens:
            raise InputError("there is no such token; see `karpweb token list`")
        for token in tokens:
            revoke_token(token, actor=command_line_actor())
            self.stdout.write(f"Revoked token {token.pk} ({token.name}).")
