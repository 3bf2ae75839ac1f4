"""The product's settings, on a scratch folder and with nothing taken from the shell."""

import atexit
import os
import shutil
import tempfile

for _name in [name for name in os.environ if name.startswith("KARPWEB_")]:
    if not _name.startswith("KARPWEB_TEST_"):
        del os.environ[_name]

_scratch = tempfile.mkdtemp(prefix="karpweb-tests-")
atexit.register(shutil.rmtree, _scratch, ignore_errors=True)
os.environ["KARPWEB_DATA_DIR"] = _scratch

from karpweb import environment  # noqa: E402
from karpweb.settings import *  # noqa: E402, F403
from karpweb.settings import DATABASES  # noqa: E402

if _address := os.environ.get("KARPWEB_TEST_DATABASE_URL"):
    os.environ["KARPWEB_DATABASE_URL"] = _address
    DATABASES["default"] = environment.database(environment.data_dir())
    del os.environ["KARPWEB_DATABASE_URL"]
else:
    # A file, because threads that share an in-memory database do not wait for each other's locks.
    DATABASES["default"]["TEST"] = {"NAME": f"{_scratch}/test.sqlite3"}
    DATABASES["default"]["OPTIONS"]["init_command"] += ";PRAGMA synchronous=OFF"
DATABASES["default"]["CONN_MAX_AGE"] = 0

PREPARE_DATABASE = False
EMBEDDED_BROKER_URL = "memory://"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# Otherwise every test client would index all static files.
WHITENOISE_AUTOREFRESH = True
