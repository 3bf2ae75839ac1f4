"""Users' text cannot drive the terminal of whoever runs a command."""

import json

import pytest

from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import Refused
from karpweb.terminal import as_json

TEXT = "Köln\n\x1b[31m\x9b2J\rdone"


class Echo(KarpwebCommand):
    needs_database = False

    def handle(self, **options):
        self.stdout.write(as_json(TEXT))
        self.say(TEXT)
        self.report(TEXT)
        raise Refused("paused", TEXT)


def test_no_escape_is_printed_and_json_keeps_its_meaning(capsys):
    with pytest.raises(SystemExit):
        Echo().run_from_argv(["karpweb", "echo"])
    out, err = capsys.readouterr()
    assert not {"\x1b", "\x9b", "\r"} & set(out + err)
    assert json.loads(out.splitlines()[0]) == TEXT
    assert err.splitlines() == [r"karpweb: Köln\n\x1b[31m\x9b2J\rdone"] * 2
