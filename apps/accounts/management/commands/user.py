import argparse
import sys
from typing import Any

from apps.accounts import users
from apps.accounts.arguments import add_grant_arguments, command_line_actor, grant_from
from apps.accounts.models import User
from karpweb.commands import KarpwebCommand
from karpweb.terminal import table


class Command(KarpwebCommand):
    help = "Manage local logins."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        create = actions.add_parser("create", help="add a user and print a generated password")
        reset = actions.add_parser("password", help="enable a user and print a new password")
        delete = actions.add_parser("delete", help="delete a user")
        actions.add_parser("list", help="list users")
        for action in (create, reset, delete):
            action.add_argument("name")
        for action in (create, reset):
            action.add_argument(
                "--password-stdin", action="store_true", help="read the password instead"
            )
        add_grant_arguments(create)

    def handle(self, *args: Any, **options: Any) -> None:
        if options["action"] == "list":
            self._list()
        elif options["action"] == "delete":
            users.delete_user(users.get_user(options["name"]), actor=command_line_actor())
        else:
            self._set_password(options)

    def _list(self) -> None:
        rows = (
            (
                user.username,
                "single sign-on" if user.single_sign_on else "password",
                "active" if user.is_active else "disabled",
                "; ".join(map(str, user.granted)),
            )
            for user in User.objects.all()
        )
        self.stdout.write(table(("NAME", "LOGIN", "STATE", "ROLES"), rows))

    def _set_password(self, options: dict[str, Any]) -> None:
        name, actor, is_given = options["name"], command_line_actor(), options["password_stdin"]
        password = sys.stdin.readline().rstrip("\r\n") if is_given else users.generate_password()
        if options["action"] == "create":
            users.create_user(name, password, [grant_from(options)], actor=actor)
        else:
            users.update_user(users.get_user(name), actor=actor, password=password, is_active=True)
        if not is_given:
            self.stdout.write(password)
