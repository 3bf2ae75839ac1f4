"""The webhook's decisions, on a pod cache that the test feeds."""

import base64
import json
import threading
from collections import Counter
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.gateway import Observation
from karpweb.core.model.objects import Workload
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.core.scheduling import shares
from karpweb.core.scheduling.shares import STEERED, Share
from karpweb.kube.decode import decode_object
from karpweb.webhook.admission import REQUIRED, answer
from karpweb.webhook.pod_cache import PodCache
from tests.capacity.webhooks import Webhook
from tests.harness.certificates import write_certificate
from tests.harness.processes import free_port

OWNER = {"kind": "ReplicaSet", "name": "web", "uid": "rs", "controller": True}
ZONE = {"key": keys.ZONE, "operator": "In", "values": ["a"]}
SPOT = {"key": keys.CAPACITY_TYPE, "operator": "In", "values": ["spot"]}


def pod(percentage="90", *, owner=OWNER, annotations=None, **spec):
    asked = {keys.SPOT_PERCENTAGE: percentage} if percentage is not None else {}
    metadata = {"generateName": "web-", "ownerReferences": [owner] if owner else []}
    return {"metadata": metadata | {"annotations": asked | (annotations or {})}, "spec": spec}


def review(manifest, **request):
    return json.dumps({"request": {"uid": uuid4().hex, "object": manifest} | request}).encode()


def required(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


class Replica:
    def __init__(self, replicas=None):
        self.now, self.snapshot = 0.0, Snapshot()
        self.cache = PodCache(lambda: self.now)
        if replicas is not None:
            self.scale(replicas)

    def scale(self, replicas, **fields):
        names = {"kind": "ReplicaSet", "namespace": "default", "name": "web", "uid": "rs"}
        self.hear(None, Workload(replicas=replicas, **names, **fields))

    def hear(self, old, new):
        self.snapshot = self.snapshot.changed([Change(old, new)])
        self.cache.observe(Observation(self.snapshot, [Change(old, new)], False))

    def respond(self, manifest, patience=0, **request):
        return json.loads(answer(review(manifest, **request), self.cache, patience))["response"]

    def admit(self, manifest, patience=0, **request):
        admitted = json.loads(json.dumps(manifest))
        for step in json.loads(
            base64.b64decode(self.respond(manifest, patience, **request)["patch"])
        ):
            _, part, field = step["path"].split("/")
            admitted[part][field] = step["value"]
        admitted["metadata"]["name"] = uuid4().hex
        return admitted

    def create(self, manifest, patience=0):
        created = decode_object("Pod", self.admit(manifest, patience))
        self.hear(None, created)
        return created


def target(admitted):
    return admitted["metadata"]["annotations"][STEERED]


def test_a_burst_that_the_watch_has_not_shown_is_still_exact():
    replica = Replica()
    admitted = [replica.admit(pod()) for _ in range(50)]
    assert Counter(map(target, admitted)) == {"spot": 45, "on-demand": 5}
    costs = [int(each["metadata"]["annotations"][keys.DELETION_COST]) for each in admitted]
    assert costs == list(range(0, -50, -1))


def test_our_requirement_joins_each_of_the_pods_own_terms():
    terms = [{"matchExpressions": [ZONE]}, {}]
    own = required(*terms) | {"podAffinity": {}}
    admitted = Replica().admit(pod("0", affinity=own, annotations={keys.DELETION_COST: "7"}))
    ours = SPOT | {"values": ["on-demand", "reserved"]}
    expected = required({"matchExpressions": [ZONE, ours]}, {}) | {"podAffinity": {}}
    assert admitted["spec"]["affinity"] == expected
    assert admitted["metadata"]["annotations"][keys.DELETION_COST] == "7"


@pytest.mark.parametrize(
    ("manifest", "warning"),
    [
        (pod("lots"), "spot-percentage: 'lots'"),
        (pod(annotations={keys.ON_DEMAND_BASE: "-1"}), "on-demand-base"),
        (pod(annotations={keys.SPOT_FALLBACK_AFTER: "soon"}), "spot-fallback-after"),
        (pod(nodeSelector={keys.CAPACITY_TYPE: "spot"}), "its own rule"),
        (pod(affinity=required({"matchExpressions": [SPOT]})), "its own rule"),
        (pod(nodeName="a"), "names its node"),
        (pod(owner=None), "needs a Deployment"),
        (pod(owner=OWNER | {"kind": "DaemonSet"}), "needs a Deployment"),
        (pod(affinity="none"), "affinity"),
    ],
)
def test_a_pod_that_we_cannot_steer_is_admitted_unchanged_with_a_warning(manifest, warning):
    response = Replica().respond(manifest)
    assert response["allowed"] and "patch" not in response
    assert warning in response["warnings"][0]


def test_other_requests_pass_in_silence():
    replica = Replica()
    responses = [
        replica.respond(pod(None)),
        replica.respond(pod(), operation="UPDATE"),
        replica.respond(None, operation="DELETE"),
        replica.respond(replica.admit(pod())),
    ]
    assert all(response.keys() == {"uid", "allowed"} for response in responses)


def test_dry_runs_and_lapsed_promises_hold_no_slot():
    replica = Replica(10)
    assert {target(replica.admit(pod(), dryRun=True)) for _ in range(3)} == {"on-demand"}
    assert target(replica.admit(pod())) == "on-demand"
    replica.scale(10, creation_failing=True)
    replica.now += 3
    assert target(replica.admit(pod())) == "on-demand"


def test_a_replacement_that_outruns_the_news_of_the_deletion_waits_for_it():
    replica = Replica(10)
    pods = [replica.create(pod()) for _ in range(10)]
    news = threading.Timer(0.05, replica.hear, (pods[-1], replace(pods[-1], deleted_at=1.0)))
    news.start()
    assert target(replica.admit(pod(), patience=3)) == "spot"
    news.join()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.integers(0, 100), st.integers(0, 4), st.lists(st.integers(0, 25), max_size=6), st.randoms()
)
def test_the_share_holds_through_any_scaling_and_evictions(percentage, base, sizes, random):
    replica, pods = Replica(), []
    manifest = pod(str(percentage), annotations={keys.ON_DEMAND_BASE: str(base)})
    for size in sizes:
        replica.scale(size)
        pods.sort(key=shares.slot_of)
        leaving = pods[size:] + [each for each in pods[:size] if random.random() < 0.3]
        for each in leaving:
            pods.remove(each)
            replica.hear(each, None)
        pods += [replica.create(manifest) for _ in range(size - len(pods))]
        on_demand = sum(each.annotations[STEERED] == "on-demand" for each in pods)
        assert on_demand == Share(percentage, base).on_demand_of(size)
        assert sorted(map(shares.slot_of, pods)) == list(range(size))


def test_the_server_fails_open_and_rotates_its_certificate_without_a_cluster(tmp_path):
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    write_certificate(certificate, key)
    kubeconfig = {
        "current-context": "none",
        "contexts": [{"name": "none", "context": {"cluster": "none"}}],
        "clusters": [{"name": "none", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    webhook = Webhook(tmp_path, tmp_path / "kubeconfig", certificate, key)
    try:
        webhook.start_and_wait("/healthz")
        assert webhook.request("GET", "/readyz")[0] == 503
        status, body = webhook.request("POST", "/mutate", review(pod()))
        assert status == 200 and "patch" in json.loads(body)["response"]
        assert webhook.request("POST", "/mutate", b"{")[0] == 400
        assert webhook.request("POST", "/mutate", b" " * (4 * 2**20 + 1))[0] == 413

        write_certificate(tmp_path / "new.crt", tmp_path / "new.key")
        (tmp_path / "new.key").replace(key)
        assert webhook.answers("/healthz"), "half a rotation must keep the old pair"
        (tmp_path / "new.crt").replace(certificate)
        assert webhook.answers("/healthz"), "the client now trusts only the new certificate"
    finally:
        webhook.kill()
