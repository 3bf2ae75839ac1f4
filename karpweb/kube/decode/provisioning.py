"""NodeOverlays, CapacityBuffers and their PodTemplates, CronJobs, and Karpenter's feature gates."""

import re
from typing import Any

import msgspec

from karpweb.core.model import provisioning
from karpweb.core.model.errors import InputError
from karpweb.kube.decode import common
from karpweb.kube.decode.common import Condition, Expression, Manifest, Wire
from karpweb.kube.decode.pod_specs import pod_spec
from karpweb.kube.decode.values import parse_resources
from karpweb.kube.decode.workloads import ScaleTarget, Template

_PRICE = re.compile(r"[0-9]+(\.[0-9]+)?")
_ADJUSTMENT = re.compile(r"[+-]([0-9]+|[0-9]*\.[0-9]+)%?")
_GATE = re.compile(r"\s*([A-Za-z]+)\s*=\s*(?:(1|t|true)|0|f|false)\s*", re.IGNORECASE)


class Verdict(Condition, frozen=True):
    observed_generation: int = 0


class Status(Wire, frozen=True):
    conditions: tuple[Verdict, ...] = ()
    replicas: int = 0


class OverlaySpec(Wire, frozen=True):
    requirements: tuple[Expression, ...] = ()
    price: str = ""
    price_adjustment: str = ""
    capacity: dict[str, str | int] = {}
    weight: int = 0


class NodeOverlay(Manifest, frozen=True):
    spec: OverlaySpec = OverlaySpec()
    status: Status = Status()


class BufferSpec(Wire, frozen=True):
    pod_template_ref: ScaleTarget | None = None
    scalable_ref: ScaleTarget = ScaleTarget()
    replicas: int = 0
    percentage: int = 0


class CapacityBuffer(Manifest, frozen=True):
    spec: BufferSpec = BufferSpec()
    status: Status = Status()


class PodTemplate(Manifest, frozen=True):
    template: Template = Template()


class JobSpec(Wire, frozen=True):
    parallelism: int = 1
    completions: int | None = None
    template: Template = Template()


class JobTemplate(Wire, frozen=True):
    spec: JobSpec = JobSpec()


class CronJobSpec(Wire, frozen=True):
    schedule: str = ""
    time_zone: str = "UTC"
    suspend: bool = False
    job_template: JobTemplate = JobTemplate()


class CronJob(Manifest, frozen=True):
    spec: CronJobSpec = CronJobSpec()


def node_overlay(wire: NodeOverlay) -> provisioning.NodeOverlay:
    spec = wire.spec
    if spec.price and (spec.price_adjustment or not _PRICE.fullmatch(spec.price)):
        raise InputError("must be such as 0.25, with no priceAdjustment", field="spec.price")
    if spec.price_adjustment and not _ADJUSTMENT.fullmatch(spec.price_adjustment):
        raise InputError("must be such as +0.5 or -10%", field="spec.priceAdjustment")
    capacity = parse_resources({name: str(amount) for name, amount in spec.capacity.items()})
    return provisioning.NodeOverlay(
        **common.identity(wire.metadata),
        requirements=common.requirements(spec.requirements),
        price=spec.price or spec.price_adjustment,
        capacity=tuple(sorted(capacity.items())),
        weight=spec.weight,
        is_valid=_verdict(wire, "ValidationSucceeded"),
    )


def capacity_buffer(wire: CapacityBuffer) -> provisioning.CapacityBuffer:
    fields, spec = common.identity(wire.metadata, namespaced=True), wire.spec
    template, workload = spec.pod_template_ref, spec.scalable_ref
    source = template.name if template else f"{workload.kind}/{workload.name}"
    if (is_ready := _verdict(wire, "ReadyForProvisioning")) is None:
        # Karpenter has yet to see this generation, so either count may hold.
        fields |= {"replicas": max(spec.replicas, wire.status.replicas)}
        fields |= {"percentage": spec.percentage}
    elif is_ready:
        fields |= {"replicas": wire.status.replicas}
    return provisioning.CapacityBuffer(**fields, source=f"{fields['namespace']}/{source}")


def pod_template(wire: PodTemplate) -> provisioning.PodTemplate:
    template = wire.template
    return provisioning.PodTemplate(
        **common.identity(wire.metadata, namespaced=True),
        template=pod_spec(template.spec, is_template=True) if template.spec else None,
        template_labels=common.shared_labels(template.metadata.labels),
    )


def cron_job(wire: CronJob) -> provisioning.CronJob:
    job = wire.spec.job_template.spec
    return provisioning.CronJob(
        **common.identity(wire.metadata, namespaced=True),
        schedule="" if wire.spec.suspend else wire.spec.schedule,
        time_zone=wire.spec.time_zone,
        parallelism=min(job.parallelism, job.completions or job.parallelism),
        template=pod_spec(job.template.spec, is_template=True) if job.template.spec else None,
    )


def enabled_gates(deployment: Any) -> tuple[str, ...] | None:
    """The feature gates that Karpenter's Deployment turns on. None if it does not list them."""
    try:
        manifest = deployment if isinstance(deployment, dict) else msgspec.json.decode(deployment)
        for container in manifest["spec"]["template"]["spec"]["containers"]:
            words = " ".join([*(container.get("command") or ()), *(container.get("args") or ())])
            variables = {each["name"]: each.get("value") for each in container.get("env") or ()}
            flag = re.search(r"-feature-gates[= ](\S+)", words)
            if text := flag[1] if flag else variables.get("FEATURE_GATES"):
                gates = [_GATE.fullmatch(each) for each in text.split(",") if each]
                return tuple(gate[1] for gate in gates if gate and gate[2]) if all(gates) else None
    except (LookupError, TypeError, AttributeError):
        pass  # An edited dump may hold anything here.
    return None


def _verdict(wire: NodeOverlay | CapacityBuffer, name: str) -> bool | None:
    for each in wire.status.conditions:
        is_outdated = 0 < each.observed_generation < wire.metadata.generation
        if each.type == name and each.status != "Unknown" and not is_outdated:
            return each.is_true
    return None
