"""Karpenter's own controller with its AWS provider, on the stand-in for EC2."""

import os
from contextlib import contextmanager

from tests.harness import manifests
from tests.harness.cluster import Kube
from tests.harness.ec2.account import IMAGES, Account
from tests.harness.ec2.instance_types import write_price_list
from tests.harness.ec2.server import CLUSTER, AwsServer
from tests.harness.fields import condition_of
from tests.harness.mirror import Controller
from tests.harness.real_karpenter import (
    control_plane_with,
    definitions_in,
    executable,
    running_controller,
)
from tests.harness.waiting import wait_until

NODE_CLASS = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
KINDS = {"NodePool", "NodeClaim", "NodeOverlay", "EC2NodeClass"}


def controller_path():
    return executable("KARPWEB_TEST_KARPENTER_AWS", "AWS")


def aws_control_plane(folder):
    variable = "KARPWEB_TEST_KARPENTER_AWS_CRDS"
    definitions = os.environ.get(variable) or controller_path().parent / "pkg/apis/crds"
    return control_plane_with(folder, definitions_in(definitions, KINDS, variable))


class AwsKube(Kube):
    """A `Kube` whose pools use EC2NodeClasses. `ec2` is the account."""

    def __init__(self, control_plane):
        super().__init__(control_plane, stand_in=False)
        self.ec2 = Account()
        self.catalog_path = write_price_list(control_plane.folder / "catalog.csv")
        self.parts.append(_NodeRegistrar(control_plane.api_as("kubelet"), self.mirror, self.ec2))

    def add_node_class(self, **spec):
        """AL2023 by default. An AMI by id and a given profile keep SSM and IAM out of it."""
        discovered = [{"tags": {"karpenter.sh/discovery": CLUSTER}}]
        defaults = {
            "amiFamily": "AL2023",
            "amiSelectorTerms": [{"id": name} for name in IMAGES],
            "instanceProfile": "nodes",
            "subnetSelectorTerms": discovered,
            "securityGroupSelectorTerms": discovered,
        }
        kind, name = NODE_CLASS["kind"], NODE_CLASS["name"]
        self.api.apply(manifests.manifest("karpenter.k8s.aws/v1", kind, name, spec=defaults | spec))

    def add_pool(self, name="default", **options):
        wait_until(self._is_class_ready, what=lambda: self.controller.log(3000))
        spec = {"nodeClassRef": NODE_CLASS} | options.pop("template_spec", {})
        return super().add_pool(name, template_spec=spec, **options)

    def _is_class_ready(self):
        """Karpenter deletes a claim whose NodeClass has a status that is out of date."""
        node_class = self.api.get("ec2nodeclasses", NODE_CLASS["name"])
        ready, generation = condition_of(node_class, "Ready"), node_class["metadata"]["generation"]
        return ready.get("status") == "True" and ready["observedGeneration"] == generation

    def _requests_of(self, labels):
        return {}


class _NodeRegistrar(Controller):
    """Creates each instance's Node, with the size that the provider has worked out for it."""

    def __init__(self, api, mirror, account):
        super().__init__(api, mirror)
        self._account, self._registered = account, set()

    def reconcile(self):
        for claim in self.mirror.all("nodeclaims"):
            status = claim.get("status", {})
            name = status.get("providerID", "").rpartition("/")[2]
            if name in self._account.instances and name not in self._registered:
                taint = {"key": "karpenter.sh/unregistered", "effect": "NoExecute"}
                node = {
                    "metadata": {"labels": {"kubernetes.io/hostname": name}},
                    "spec": {"providerID": status["providerID"], "taints": [taint]},
                    "status": {key: status[key] for key in ("capacity", "allocatable")},
                }
                self.api.create(manifests.manifest("v1", "Node", name, **node))
                self._registered.add(name)


@contextmanager
def aws_cluster(control_plane):
    """An empty `AwsKube` with `aws`, the server, and `controller`, a freshly started Karpenter."""
    with AwsKube(control_plane) as kube, AwsServer(kube.ec2) as kube.aws:
        environment = kube.aws.environment | {
            "CLUSTER_NAME": CLUSTER,
            "CLUSTER_ENDPOINT": control_plane.server,
            # Built-in on-demand prices, and no calls to IAM.
            "ISOLATED_VPC": "true",
            "DISABLE_DRY_RUN": "true",
        }
        with running_controller(kube, controller_path(), environment):
            yield kube
