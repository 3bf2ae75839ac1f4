import pytest

from tests.harness.chart import Helm


@pytest.fixture
def helm(program, tmp_path):
    return Helm(program("helm"), tmp_path)
