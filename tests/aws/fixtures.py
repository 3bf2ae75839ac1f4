"""A cluster that Karpenter's AWS provider runs, on the stand-in for EC2."""

import pytest

from tests.harness.tools import MissingTool


@pytest.fixture(scope="session")
def aws_control_plane(tmp_path_factory):
    from tests.harness import aws_karpenter

    try:
        with aws_karpenter.aws_control_plane(tmp_path_factory.mktemp("aws-karpenter")) as plane:
            yield plane
    except MissingTool as missing:
        # These tests run only when asked for, so skipping them would hide that nothing was shown.
        pytest.exit(str(missing), returncode=2)


@pytest.fixture
def aws_kube(aws_control_plane):
    from tests.harness.aws_karpenter import aws_cluster

    with aws_cluster(aws_control_plane) as cluster:
        yield cluster
        print(cluster.controller.log(6000))
