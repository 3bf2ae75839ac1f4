"""karpweb installed outside the checkout. Only its dependencies come from this environment."""

import shutil
import site
import subprocess
import sys
import venv
import zipfile

import pytest

from tests.harness.tools import REPOSITORY
from tests.operations.journey import complete_a_run, visit_the_pages

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def install(shell, requirement):
    folder = shell.folder / "venv"
    venv.create(folder, with_pip=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    # A path in a .pth file is only appended, so the editable install's own .pth is not read.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    del shell.env["PYTHONPATH"]
    python, where = folder / "bin/python", {"cwd": shell.folder, "env": shell.env}
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed")
    run(python, "-m", "pip", "install", *offline, requirement, **where)
    assert run(python, "-c", "import apps; print(apps.__file__)", **where).startswith(str(packages))
    shell.program = [folder / "bin/karpweb"]


def test_the_wheel_serves_the_demo(shell):
    run(
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "-t",
        "wheel",
        "-d",
        shell.folder,
        cwd=REPOSITORY,
    )
    (wheel,) = shell.folder.glob("*.whl")
    assert "karpweb/core/pricing/ec2_types.csv" in zipfile.ZipFile(wheel).namelist()
    install(shell, wheel)
    visit_the_pages(shell.serve("demo"))


@pytest.mark.long
def test_an_install_from_a_git_url_serves_the_demo_and_completes_a_run(shell):
    if not (shutil.which("git") and (REPOSITORY / ".git").exists()):
        pytest.skip("needs git and a clone")
    install(shell, f"git+{REPOSITORY.as_uri()}")
    demo = shell.serve("demo")
    visit_the_pages(demo)
    complete_a_run(demo)
