"""A simulated cluster that a test can break, and edit behind its controllers' backs."""

from unittest.mock import patch

from msgspec.structs import asdict, replace

from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterForbidden
from karpweb.core.model.gateway import EvictionResult
from karpweb.core.model.objects import Namespace, Node, NodeClaim, Pod
from karpweb.simulation.cluster import conditions, gateway
from karpweb.simulation.cluster.meter import TerminationCause
from karpweb.simulation.cluster.pods import Pods
from karpweb.simulation.cluster.provisioning.machines import LAUNCH_TIMEOUT_SECONDS, Machines
from karpweb.simulation.cluster.provisioning.provisioner import Provisioner
from karpweb.simulation.replay import playing

REGISTRATION_TIMEOUT_SECONDS = 15 * 60.0


class Faults(conditions.Faults, kw_only=True):
    """Each may be switched at any moment, and affects only later events."""

    # New NodeClaims are deleted at once, as on insufficient capacity.
    no_capacity: bool = False
    # New NodeClaims stay without an instance until Karpenter gives up on them.
    never_launch: bool = False
    never_register: bool = False
    never_initialize: bool = False
    # New NodeClaims get the most expensive offering that they allow.
    launch_most_expensive: bool = False
    pods_never_ready: bool = False
    # Karpenter buys nothing for Unschedulable pods.
    no_provisioning: bool = False
    # Every write raises ClusterForbidden.
    read_only: bool = False


class _Pods(Pods):
    def _start(self, member):
        if not self._world.faults.pods_never_ready:
            super()._start(member)
        elif not member.is_gone and member.pod.deleted_at is None:
            self._update(member, phase="Running", ready=False)


class _Machines(Machines):
    def launch(self, claim, market, shapes):
        world = self._world
        if not world.faults.never_launch:
            return super().launch(claim, market, 0 if world.faults.no_capacity else shapes)
        claim = world.store.put(claim, uid=world.new_uid(), created_at=world.event_queue.now)
        claim = world.store.put(claim, launch_error="The simulated launch never answers.")
        world.event_queue.after(LAUNCH_TIMEOUT_SECONDS, self.delete_claim, claim)
        return None

    def _choose(self, market, shapes, claim):
        if self._world.faults.launch_most_expensive:
            return market.shapes[shapes.bit_length() - 1]
        return super()._choose(market, shapes, claim)

    def _register(self, host, shape):
        if not self._world.faults.never_register:
            super()._register(host, shape)
        elif host.leaving is None:
            when = host.claim.created_at + REGISTRATION_TIMEOUT_SECONDS
            self._world.event_queue.at(when, self.delete, host, TerminationCause.ABANDONED)

    def _initialize(self, host):
        if not self._world.faults.never_initialize:
            super()._initialize(host)


class _Provisioner(Provisioner):
    def _make_room(self, displaced):
        return self._world.faults.no_provisioning or super()._make_room(displaced)


def _unless_read_only(write):
    def guarded(cluster, *args, **kwargs):
        if cluster.faults.read_only and not cluster.faults.unreachable:
            raise ClusterForbidden("The simulated cluster is read-only.")
        return write(cluster, *args, **kwargs)

    return guarded


class RiggedCluster(gateway.SimulatedCluster):
    def __init__(self, snapshot, catalog, *, faults=None, **options):
        with patch.multiple(gateway, Pods=_Pods, Machines=_Machines, Provisioner=_Provisioner):
            super().__init__(snapshot, catalog, faults=faults or Faults(), **options)
        self.world.faults = self.faults
        # The pods that were evicted through the gateway.
        self.evicted = []

    update_node = _unless_read_only(gateway.SimulatedCluster.update_node)
    annotate_claim = _unless_read_only(gateway.SimulatedCluster.annotate_claim)
    annotate_pod = _unless_read_only(gateway.SimulatedCluster.annotate_pod)
    create_claim = _unless_read_only(gateway.SimulatedCluster.create_claim)
    delete_claim = _unless_read_only(gateway.SimulatedCluster.delete_claim)
    scale = _unless_read_only(gateway.SimulatedCluster.scale)
    set_policy_status = _unless_read_only(gateway.SimulatedCluster.set_policy_status)

    @_unless_read_only
    def evict(self, pod):
        before = self.world.live.pods.get(pod.key)
        result = super().evict(pod)
        if result == EvictionResult.EVICTED and before.deleted_at is None:
            self.evicted.append(before)
        return result

    def may_annotate_pods(self):
        return super().may_annotate_pods() and not self.faults.read_only

    def set_stopped(self, stopped):
        namespace = self.world.live.namespaces.get("kube-system") or Namespace(name="kube-system")
        marks = {key: it for key, it in namespace.annotations.items() if key != keys.PAUSED}
        self.put(replace(namespace, annotations=marks | ({keys.PAUSED: "true"} if stopped else {})))

    def put(self, subject):
        """Also takes a pod, a NodeClaim, or a Node that exists already."""
        if isinstance(subject, Node):
            fields = asdict(subject)
            del fields["resource_version"]
            self.machines.write_node(self.world.hosts[subject.name], **fields)
            self.world.node_edited.send()
        elif isinstance(subject, NodeClaim):
            self._write_claim(subject)
        elif isinstance(subject, Pod):
            self._put_pod(subject)
        else:
            super().put(subject)

    def _put_pod(self, pod):
        """Creates or replaces a pod just as it is given, bound or not."""
        world = self.world
        if (old := world.members.get(pod.key)) is not None:
            self.pods.forget(old)
        pod = world.store.put(pod)
        group = None if pod.is_node_bound else self.workloads._group_of(pod)
        self.pods.adopt(pod, group)
        if pod.node_name in world.hosts:
            world.fit.add_pod(pod, pod.node_name)
        if group is not None:
            group.desired = max(group.desired, len(group.members))
            world.unsettled[group] = None


def stage(scenario, variant):
    """Stages a replay on a RiggedCluster."""
    with patch.object(playing, "SimulatedCluster", RiggedCluster):
        return playing.stage(scenario, variant)
