"""The alert rules, evaluated by Prometheus's own engine."""

import subprocess

import pytest
import yaml

from tests.harness.chart import CHART

pytestmark = pytest.mark.long

RULES = CHART / "files/alerts.yaml"
POOL = 'cluster="prod",nodepool="web"'
# By alert: its metric and labels, a calm value, a troubled one, and minutes of that until it fires.
CASES = {
    "KarpwebDown": ("karpweb_info", "", "1", "stale", 5),
    "KarpwebDatabaseUnwritable": ("karpweb_database_writable", "", 1, 0, 1),
    "KarpwebWorkersSilent": ("karpweb_worker_heartbeat_age_seconds", 'queue="heavy"', 300, 301, 2),
    "KarpwebStateStale": ("karpweb_cluster_stale", 'cluster="prod"', 0, 1, 5),
    "KarpwebDrainStuck": ("karpweb_run_stalled_seconds", POOL, 1200, 1201, 2),
    "KarpwebBreakerTripped": ("karpweb_breaker_tripped", POOL, 0, 1, 0),
    "KarpwebPolicyBlocksPool": ("karpweb_policy_blocks_pool", POOL, 0, 1, 60),
    "KarpwebRotationBlocked": ("karpweb_rotation_blocked_seconds", POOL, 86400, 86401, 15),
    "KarpwebRotationLate": ("karpweb_rotation_late", POOL, 0, 1, 60),
    "KarpwebDriftDeadlinePassed": ("karpweb_rotation_nodes_past_deadline", POOL, 0, 1, 0),
    "KarpwebPauseNotHolding": ("karpweb_pause_not_holding_seconds", 'cluster="prod"', 120, 121, 0),
    "KarpwebSpotShareDrift": (
        "karpweb_spot_share_drift_pods", 'cluster="prod",workload="shop/Deployment/web"', 0, 1, 120,
    ),
    "KarpwebReservationIdle": (
        "karpweb_reservation_idle_usd_per_hour", 'cluster="prod",reservation="cr-1"', 0, 0.2, 360,
    ),
}  # fmt: skip
CALM_MINUTES = 400


def rule_test(rule):
    """Two web processes report the same values, and one alert must come of them."""
    metric, labels, calm, troubled, minutes = CASES[rule["alert"]]
    values = " ".join(map(str, [calm] * CALM_MINUTES + [troubled] * (minutes + 1)))
    series = [f'{metric}{{pod="{pod}",{labels}}}' for pod in ("a", "b")]
    firing = f'alertname="{rule["alert"]}",alertstate="firing"'
    alert = f'ALERTS{{{firing},severity="{rule["labels"]["severity"]}",{labels}}}'

    def at(minute, expected):
        return {"expr": f"ALERTS{{{firing}}}", "eval_time": f"{minute}m", "exp_samples": expected}

    due = CALM_MINUTES + minutes
    return {
        "interval": "1m",
        "input_series": [{"series": each, "values": values} for each in series],
        "promql_expr_test": [
            at(CALM_MINUTES - 1, []),
            at(due - 1, []),
            at(due, [{"labels": alert, "value": 1}]),
        ],
    }


def test_each_alert_fires_once_and_only_after_its_wait(program, tmp_path):
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    tests = {"rule_files": [str(RULES)], "tests": [rule_test(rule) for rule in group["rules"]]}
    (path := tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    for arguments in (("check", "rules", "--lint-fatal", RULES), ("test", "rules", path)):
        done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
