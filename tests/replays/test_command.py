import io
import json
import os
import subprocess
import sys

import pytest
from django.core.management import CommandError, call_command

POLICY = "apiVersion: karpweb.io/v1\nkind: ConsolidationPolicy\nmetadata: {name: web}\nspec: "
SHORT = ("--scenario", "sawtooth", "--days", "0.05", "--jobs", "1")


def replay(*arguments):
    call_command("replay", *map(str, arguments), stdout=(out := io.StringIO()))
    return out.getvalue()


def test_it_compares_files_and_names_in_processes_and_needs_no_database(tmp_path):
    (path := tmp_path / "never.yaml").write_text(POLICY + "{mode: drive, interval: null}")
    names = [str(path), "default", "karpenter-default"]
    arguments = [*SHORT[:4], "-o", "json", *(f"--policy={name}" for name in names)]
    environment = os.environ | {"KARPWEB_DATA_DIR": str(tmp_path / "data")}

    command = [sys.executable, "-m", "karpweb", "replay", *arguments, "--jobs", "2"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    results = json.loads(done.stdout)["results"]
    assert [each["policy"] for each in results] == names
    assert results[0]["evictions"] == 0 < results[2]["evictions"]
    assert results[0]["compute_cost"] > results[2]["compute_cost"]
    assert results[0]["pending_seconds"] <= results[2]["pending_seconds"]
    assert results[0]["launches"] < results[2]["launches"]
    assert results == json.loads(replay(*arguments, "--jobs", "1"))["results"]
    assert done.stderr == "" and not (tmp_path / "data").exists()


def test_a_catalog_sets_the_prices(tmp_path):
    def cost(price):
        path = tmp_path / "prices.csv"
        path.write_text(f"instance_type,vcpu,memory_mib,usd_per_hour\nbig,16,65536,{price}\n")
        text = replay(*SHORT, "--catalog", path, "--policy", "karpenter-default", "-o", "json")
        return json.loads(text)["results"][0]["compute_cost"]

    assert cost(2) == pytest.approx(2 * cost(1))


def test_a_policy_without_a_mode_is_said_to_leave_it_to_karpenter(tmp_path):
    (path := tmp_path / "p.yaml").write_text(POLICY + "{emptyAfter: 1h}")
    assert "is in observe mode" in replay(*SHORT, "--policy", path)


def test_a_sweep_of_a_trace_prints_a_policy_that_can_be_replayed(tmp_path):
    rows = "".join(f"{minute * 600},{40 if minute % 4 else 4}\n" for minute in range(13))
    (trace := tmp_path / "load.csv").write_text(f"time,replicas\n{rows}")
    text = replay("--trace", trace, "--recommend", "--jobs", "1")
    assert "karpenter-balanced:2h" in text and "On the second half" in text
    assert "as Unix seconds, and replicas from 'replicas'." in text
    (policy := tmp_path / "p.yaml").write_text(text[text.index("apiVersion") :])
    assert "observe" not in replay("--trace", trace, "--policy", policy)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--scenario", "monday"], "no scenario 'monday'"),
        ([*SHORT, "--policy", "karpenter"], "neither a file nor one of"),
        ([*SHORT, "--policy", "karpenter-default:soon"], "duration"),
        ([*SHORT, "--policy", "current"], "needs --history"),
        ([*SHORT, "--peak-pods", "5"], "needs --trace"),
        ([*SHORT, "--catalog", "absent.csv"], "absent.csv"),
        (["--scenario", "ci", "--days", "400"], "at most 31"),
    ],
)
def test_bad_input_exits_2_with_the_cause(arguments, cause):
    with pytest.raises(CommandError, match=cause) as caught:
        replay(*arguments)
    assert caught.value.returncode == 2
