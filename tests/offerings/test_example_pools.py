"""The AWS provider's example NodePools, and the same on EKS Auto Mode, with one oversized node.

What a pool allows is judged from a table of types that karpweb does not read.
"""

import csv
import json
import operator

import pytest
import yaml

from tests.offerings.dumps import AUTO, AWS, ZONE, launches, planned, running

COLUMNS = {
    "instance-category": "category",
    "instance-cpu": "vcpu",
    "instance-family": "family",
    "instance-generation": "generation",
    "instance-local-nvme": "local_nvme_gb",
    "instance-memory": "memory_mib",
    "instance-size": "size",
    "instance-type": "name",
    "arch": "arch",
}


def allows(rules, row, **chosen):
    for rule in rules:
        name, values = rule["key"].rpartition("/")[2], rule.get("values")
        value = row[COLUMNS[name]] if name in COLUMNS else chosen[name.replace("-", "_")]
        value = None if value in ("", "0") else value
        if compare := {"Gt": operator.gt, "Lt": operator.lt}.get(rule["operator"]):
            is_met = value is not None and compare(int(value), int(values[0]))
        elif rule["operator"] == "Exists":
            is_met = value is not None
        else:
            is_met = (value in values) == (rule["operator"] == "In")
        if not is_met:
            return False
    return True


def examples(shared, group):
    for path in sorted((shared / "data/manifests/nodepools").glob("v1*/*.yaml")):
        documents = [each for each in yaml.safe_load_all(path.read_text()) if each]
        for pool in (each for each in documents if each["kind"] == "NodePool"):
            if group == AWS:
                yield path, pool, [each for each in documents if each["kind"] == "EC2NodeClass"]
            elif "windows" not in path.name and path.parent.name == "v1":
                text = json.dumps(pool).replace(AWS, AUTO).replace("EC2NodeClass", "NodeClass")
                yield path, json.loads(text), []


@pytest.mark.long
@pytest.mark.parametrize("group", [AWS, AUTO])
def test_each_example_pool_gets_an_allowed_smaller_node(shared, tmp_path, group):
    with (shared / "data/ec2/instance_types.csv").open() as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    # As Karpenter's metrics give them: only CPUs and memory. Spot and Windows prices are made up.
    prices = "instance_type,vcpu,memory_mib,capacity_type,os,usd_per_hour\n" + "".join(
        f"{name},{row['vcpu']},{row['memory_mib']},{kind},{os},{float(usd) * factor:.5f}\n"
        for name, row in rows.items()
        if (usd := row["od_usd_hr_us_east_1"])
        for kind, os, factor in (
            ("on-demand", "linux", 1),
            ("spot", "linux", 0.4),
            ("on-demand", "windows", 2),
        )
    )
    count = 0
    for path, pool, classes in examples(shared, group):
        rules = pool["spec"]["template"]["spec"]["requirements"]
        stated = {rule["key"].rpartition("/")[2]: rule.get("values") for rule in rules}
        chosen = {
            "os": stated.get("os", ["linux"])[0],
            "capacity_type": stated.get("capacity-type", ["on-demand"])[0],
        }
        large = (it for it in rows.values() if it["od_usd_hr_us_east_1"] and int(it["vcpu"]) <= 32)
        big = max(
            (row for row in large if row["category"] in "cmr" and allows(rules, row, **chosen)),
            key=lambda row: int(row["vcpu"]),
        )
        labels = {
            "karpenter.sh/nodepool": pool["metadata"]["name"],
            "karpenter.sh/capacity-type": chosen["capacity_type"],
            "kubernetes.io/os": chosen["os"],
            "kubernetes.io/arch": big["arch"],
            ZONE: "us-east-1a",
        }
        room = {"cpu": f"{big['alloc_cpu_milli']}m", "memory": f"{big['alloc_memory_mib']}Mi"}
        node = running(big["name"], labels=labels, room=room, asks={"memory": "512Mi"})
        plan = planned(tmp_path, [pool, *classes, *node], prices)
        assert len(launches(plan)) == 1, (path, plan["nodes"])
        options = launches(plan)[0]["options"]
        for option in options:
            row, kind = rows[option["instance_type"]], option["capacity_type"]
            assert allows(rules, row, os=chosen["os"], capacity_type=kind), (path, option)
        assert int(rows[options[0]["instance_type"]]["vcpu"]) < int(big["vcpu"]), path
        for rule in (each for each in rules if "minValues" in each):
            column = COLUMNS[rule["key"].rpartition("/")[2]]
            assert len({rows[it["instance_type"]][column] for it in options}) >= rule["minValues"]
        count += 1
    print(f"{count} pools")
    assert count >= 15
