"""A cluster that Karpenter's own controller runs."""

import pytest

from tests.harness.tools import MissingTool


@pytest.fixture(scope="session")
def real_control_plane(tmp_path_factory):
    from tests.harness import real_karpenter

    try:
        with real_karpenter.real_control_plane(tmp_path_factory.mktemp("real-karpenter")) as plane:
            yield plane
    except MissingTool as missing:
        # These tests run only when asked for, so skipping them would hide that nothing was shown.
        pytest.exit(str(missing), returncode=2)


@pytest.fixture
def real_kube(real_control_plane):
    from tests.harness.real_karpenter import real_cluster

    with real_cluster(real_control_plane) as cluster:
        yield cluster
        print(cluster.controller.log(6000))
