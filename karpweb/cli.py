"""The `karpweb` command: Django's management commands, under names with hyphens."""

import difflib
import logging
import os
import sys

from karpweb.core.model.errors import InputError
from karpweb.liveness import stop_with_supervisor
from karpweb.terminal import one_line

# What `karpweb --help` lists. Django's own commands work too.
COMMANDS = {
    "Run": {
        "demo": "try the whole product on a simulated cluster",
        "up": "run the whole product against a real cluster",
    },
    "Look": {
        "doctor": "check a cluster and our rights on it",
        "snapshot": "save a cluster and its prices to a file",
        "plan": "plan offline from a snapshot or kubectl dumps",
        "compare-spot": "compare spot strategies on a price list",
        "replay": "compare policies over simulated time",
    },
    "Control": {
        "apply": "store policies from a file",
        "import-nodepool": "turn a NodePool's disruption settings into a policy",
        "policy-schema": "print the JSON Schema of a policy file",
        "crds": "print the definition of policies as custom resources",
        "export": "print the stored policies",
        "import-asg": "turn an Auto Scaling group's purchase options into karpweb's",
        "pause": "stop consolidation for a while",
        "resume": "end a pause",
        "trigger": "start a run now",
        "release": "remove everything that karpweb put on a cluster",
    },
    "Administer": {
        "token": "create, list and revoke API tokens",
        "user": "manage local logins",
        "cluster": "list, trust and remove clusters",
        "prices": "manage a cluster's price sources",
        "catalog": "turn price files into one catalog",
        "setup": "migrate, and register a cluster without serving",
        "migrate": "bring the database to this release's schema",
        "backup": "copy the embedded database while it is in use",
        "copy-to-postgres": "copy the embedded database into an empty PostgreSQL one",
        "check": "check the configuration",
        "notify-test": "send a test notification",
    },
    "Serve one part": {
        "web": "the dashboard and the REST API",
        "worker": "runs and background work",
        "beat": "the clock that wakes workers",
        "observer": "the watch on each cluster",
        "webhook": "the spot split admission webhook",
    },
}
# These use no setting and no model, so they skip Django's start-up, which would double theirs.
STANDALONE = {
    "plan": "apps.offline",
    "pause": "apps.policies",
    "resume": "apps.policies",
    "trigger": "apps.policies",
}


def usage() -> str:
    lines = ["usage: karpweb COMMAND [--help]"]
    for group, commands in COMMANDS.items():
        lines += ["", f"{group}:"]
        lines += [f"  {name:<18}{summary}" for name, summary in commands.items()]
    return "\n".join(lines)


def main() -> None:
    # Not setdefault: the shell may be set up for another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "karpweb.settings"
    name, *arguments = sys.argv[1:] or ["help"]
    if name == "help" and arguments:
        name, arguments = arguments[0], ["--help"]
    if name in ("help", "--help", "-h"):
        print(usage())
    elif name in ("version", "--version"):
        from importlib.metadata import version

        print(f"karpweb {version('karpweb')}")
    else:
        try:
            _run(name.replace("-", "_"), arguments)
        except InputError as error:
            print(f"karpweb: {one_line(str(error))}", file=sys.stderr)
            sys.exit(2)


def _run(name: str, arguments: list[str]) -> None:
    import django
    from django.core.management import execute_from_command_line, get_commands, load_command_class

    if name in STANDALONE:
        load_command_class(STANDALONE[name], name).run_from_argv(["karpweb", name, *arguments])
        return
    stop_with_supervisor()
    django.setup()
    if name not in COMMANDS["Serve one part"]:
        # Whoever typed the command knows what it changed, and scripts read what it prints.
        logging.getLogger("karpweb.audit").disabled = True
    if name not in get_commands():
        known = [command.replace("_", "-") for command in get_commands()]
        close = difflib.get_close_matches(name, known, n=1)
        advice = f"did you mean {close[0]!r}?" if close else "see `karpweb --help`"
        raise InputError(f"unknown command {name.replace('_', '-')!r}; {advice}")
    execute_from_command_line(["karpweb", name, *arguments])
