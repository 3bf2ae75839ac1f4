"""The fixtures that all tests share. Each tests/*/fixtures.py is loaded too."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness import waiting
from tests.harness.tools import REPOSITORY, TOOLS, MissingTool, locate

pytest.register_assert_rewrite("tests.live.faults")
pytest_plugins = [
    f"tests.{path.parent.name}.fixtures"
    for path in sorted(Path(__file__).parent.glob("*/fixtures.py"))
]

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["KUBECONFIG"] = os.devnull
os.environ["PATH"] += f"{os.pathsep}{TOOLS / 'bin'}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "control_plane" in item.fixturenames:
            item.add_marker(pytest.mark.live)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (stack := getattr(item, "funcargs", {}).get("stack")):
        report.sections.append(("karpweb's logs", stack.logs()))
    return report


@contextmanager
def skipping_without_tools():
    try:
        yield
    except MissingTool as missing:
        if os.environ.get("CI") == "true":
            pytest.fail(str(missing), pytrace=False)
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def program():
    """`program("helm")` is its path. Without it the test is skipped, or fails under CI=true."""

    def path_of(name):
        with skipping_without_tools():
            return locate(name)

    return path_of


@pytest.fixture(scope="session")
def shared():
    """The folder of real prices, traces and manifests that may lie beside the checkout."""
    folder = Path(os.environ.get("KARPWEB_TEST_SHARED", REPOSITORY.parent / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("needs the reference data in ../shared, which is not part of the repository")
    return folder


@pytest.fixture(scope="session")
def wait_until():
    return waiting.wait_until


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    from tests.harness.control_plane import ControlPlane

    with skipping_without_tools():
        plane = ControlPlane(tmp_path_factory.mktemp("control-plane"))
    try:
        yield plane.start()
    finally:
        plane.stop()


@pytest.fixture
def kube(control_plane):
    from tests.harness.cluster import Kube

    with Kube(control_plane) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgres():
    from tests.harness.servers import Postgres

    with skipping_without_tools():
        server = Postgres()
    try:
        yield server.start()
    finally:
        server.destroy()


@pytest.fixture
def postgres_url(postgres):
    """A new, empty database."""
    return postgres.url(postgres.start().create_database())


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    from tests.harness.servers import Redis

    with skipping_without_tools():
        server = Redis(tmp_path_factory.mktemp("redis"))
    try:
        yield server.start()
    finally:
        server.stop()


@pytest.fixture
def redis_url(redis_server):
    """An empty Redis."""
    redis_server.start().flush()
    return redis_server.url


@pytest.fixture(scope="session")
def stack_template(tmp_path_factory, postgres, redis_server):
    from tests.harness.stack import Template

    return Template(tmp_path_factory.mktemp("template"), postgres.start(), redis_server.start())


@pytest.fixture
def stack(tmp_path, stack_template, kube):
    from tests.harness.stack import Stack

    karpweb = Stack(tmp_path, stack_template, kube)
    yield karpweb
    karpweb.stop()
