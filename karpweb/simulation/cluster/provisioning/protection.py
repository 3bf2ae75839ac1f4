"""Karpenter's reading of `karpenter.sh/do-not-disrupt` on a pod."""

from karpweb.core.model import keys
from karpweb.core.model.objects import Pod
from karpweb.core.policy.durations import parse_go_duration


def is_protected(pod: Pod, now: float) -> bool:
    value = pod.annotations.get(keys.DO_NOT_DISRUPT)
    if value is None or value == "true":
        return value is not None
    seconds = parse_go_duration(value) or 0.0
    return seconds > 0 and (pod.started_at is None or now < pod.started_at + seconds)
