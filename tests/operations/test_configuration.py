import json
import logging
import os
import re
import runpy

import pytest

from apps.operations.checks import check_settings
from karpweb import environment
from karpweb.core.model.errors import InputError
from karpweb.logs import JsonFormatter, TextFormatter
from tests.harness.tools import REPOSITORY

CHECKED = ("PUBLIC_URL", "DEBUG", "OIDC_", "NOTIFY_")
OIDC = {
    "OIDC_ISSUER": "https://id.example.com",
    "OIDC_CLIENT_ID": "karpweb",
    "OIDC_GROUP_ROLES": '{"sre": "admin"}',
}


@pytest.fixture
def load(monkeypatch, settings):
    """Reads the settings afresh from these variables, and puts the checked ones in force."""

    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setitem(os.environ, f"KARPWEB_{name}", value)
        loaded = runpy.run_module("karpweb.settings", run_name="settings_under_test")
        for name in filter(lambda name: name.startswith(CHECKED), loaded):
            setattr(settings, name, loaded[name])
        return loaded

    return read


pytestmark = pytest.mark.filterwarnings("ignore:'karpweb.settings' found in sys.modules")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", "mysql://user:hunter2@db/karpweb"),
        ("DATABASE_URL", "postgres://user:hunter2@db"),
        ("DATABASE_URL", "postgres://user:hunter2/x@db/karpweb"),
        ("REDIS_URL", "redis:6379"),
        ("REDIS_URL", "rediss://:hunter2@redis?ssl_cert_reqs=yes"),
        ("PUBLIC_URL", "karpweb.example.com"),
        ("DEBUG", "maybe"),
        ("TRUSTED_PROXIES", "-1"),
        ("SESSION_HOURS", "0"),
        ("LOG_FORMAT", "xml"),
    ],
)
def test_a_malformed_variable_is_named_and_its_password_is_not(load, name, value):
    with pytest.raises(InputError, match=f"^KARPWEB_{name}: ") as raised:
        load(**{name: value})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("variables", "culprit"),
    [
        ({"SECRET_KEY": "changeme"}, "SECRET_KEY"),
        ({"PUBLIC_URL": "https://example.com/karpweb"}, "PUBLIC_URL"),
        ({"PUBLIC_URL": "https://example.com", "DEBUG": "1"}, "DEBUG"),
        (OIDC | {"OIDC_CLIENT_ID": ""}, "OIDC_CLIENT_ID"),
        (OIDC | {"OIDC_ISSUER": "http://id.example.com"}, "OIDC_ISSUER"),
        (OIDC | {"OIDC_GROUP_ROLES": ""}, "OIDC_GROUP_ROLES"),
        ({"NOTIFY_URLS": "nonsense://hunter2"}, "NOTIFY_URLS"),
        ({"NOTIFY_EVENTS": "run_fialed"}, "NOTIFY_EVENTS"),
    ],
)
def test_a_check_names_a_setting_that_cannot_work(load, variables, culprit):
    load(**variables)
    (finding,) = check_settings()
    assert (finding.obj, finding.is_serious()) == (f"KARPWEB_{culprit}", True)
    assert "hunter2" not in finding.msg


def test_a_misspelt_variable_is_pointed_out_and_those_of_others_are_not(load):
    load(DATABSE_URL="x", URL="x", PORT_80_TCP="x", WEBHOOK_SERVICE_HOST="x", **OIDC)
    (finding,) = check_settings()
    assert finding.msg.endswith("did you mean KARPWEB_DATABASE_URL?")


def test_an_https_address_secures_cookies_and_admits_its_host(load):
    loaded = load(PUBLIC_URL="https://karpweb.example.com/", DATABASE_URL="")
    assert loaded["SESSION_COOKIE_SECURE"] and "karpweb.example.com" in loaded["ALLOWED_HOSTS"]
    assert loaded["CSRF_TRUSTED_ORIGINS"] == ["https://karpweb.example.com"]


def test_each_folder_gets_a_key_of_its_own_that_lasts(load, tmp_path):
    first, again, other = (str(load(DATA_DIR=str(tmp_path / name))["SECRET_KEY"]) for name in "aab")
    assert first == again != other


def test_every_variable_is_in_the_manual():
    documented = set(re.findall(r"KARPWEB_\w+", (REPOSITORY / "docs/configuration.md").read_text()))
    assert environment.names_read - documented == {"KARPWEB_SUPERVISED_SINCE"}


def test_a_log_record_is_one_line_with_its_fields():
    record = logging.makeLogRecord({"msg": "reason %s", "args": ("a\nb\x1b",), "cluster": "prod"})
    assert TextFormatter().format(record).endswith(r"reason a\nb\x1b cluster=prod")
    line = json.loads(JsonFormatter().format(record))
    assert (line["message"], line["cluster"]) == ("reason a\nb\x1b", "prod")
