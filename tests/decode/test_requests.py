import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from karpweb.core.model.errors import InputError
from karpweb.kube.decode.values import parse_resources
from tests.decode.manifests import condition, container, decoded

GIB = 2**30


def requests(spec, status=None):
    return dict(decoded("Pod", spec, status).spec.requests)


@pytest.mark.parametrize(
    ("name", "quantity", "amount"),
    [
        ("cpu", "250m", 250),
        ("cpu", "2", 2000),
        ("cpu", "0.1", 100),
        ("cpu", ".5", 500),
        ("cpu", "1.", 1000),
        ("cpu", "+1", 1000),
        ("cpu", "100u", 1),
        ("cpu", "1500000n", 2),
        ("cpu", "1e-1", 100),
        ("memory", "1.5Gi", 3 * GIB // 2),
        ("memory", "129M", 129_000_000),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E3", 1000),
        ("memory", "1E", 10**18),
        ("memory", "1k", 1000),
        ("memory", "1288490188800m", 1288490189),
        ("memory", "100Ei", 2**63 - 1),
    ],
)
def test_quantities(name, quantity, amount):
    assert parse_resources({name: quantity}) == {name: amount}


@pytest.mark.parametrize("quantity", ["", "1K", "1GB", "NaN", "1_000", "-1", "1e999", "1,5", "٣"])
def test_a_bad_quantity_names_its_pod(quantity):
    with pytest.raises(InputError, match=r"Pod thing: .* is not a quantity"):
        requests({"containers": [container(cpu=quantity)]})


def test_a_sidecar_adds_to_the_init_containers_that_start_after_it():
    sidecar, init = container("proxy", cpu="500m", sidecar=True), container("setup", cpu="1")
    app = [container(cpu="200m")]
    assert requests({"initContainers": [sidecar, init], "containers": app}) == {"cpu": 1500}
    assert requests({"initContainers": [init, sidecar], "containers": app}) == {"cpu": 1000}


def test_each_resource_takes_its_own_peak_and_overhead_comes_on_top():
    spec = {
        "initContainers": [container("setup", cpu="2", memory="1Gi")],
        "containers": [container(cpu="1", memory="2Gi"), container("log", memory="1Gi")],
        "overhead": {"cpu": "250m"},
    }
    assert requests(spec) == {"cpu": 2250, "memory": 3 * GIB}


def test_fractions_of_a_byte_are_summed_before_they_are_rounded():
    halves = [container("a", memory="1500m"), container("b", memory="1500m")]
    assert requests({"containers": halves}) == {"memory": 3}


def test_a_limit_stands_in_for_a_missing_request_but_not_for_a_zero():
    limits = {"cpu": "2", "memory": "1Gi", "nvidia.com/gpu": "1"}
    spec = {"template": {"spec": {"containers": [container(limits=limits, cpu="0")]}}}
    assert dict(decoded("DaemonSet", spec).template.requests) == {
        "memory": GIB,
        "nvidia.com/gpu": 1,
    }


def test_pod_level_requests_replace_only_what_they_name():
    app = [container(cpu="1", memory="1Gi")]
    spec = {"resources": {"requests": {"cpu": "3"}}, "containers": app, "overhead": {"cpu": "1"}}
    assert requests(spec) == {"cpu": 4000, "memory": GIB}


def test_a_pod_level_limit_stands_in_only_where_no_container_asks():
    limits = {"limits": {"cpu": "4", "memory": "2Gi"}}
    spec = {"resources": limits, "containers": [container(cpu="1")]}
    assert requests(spec) == {"cpu": 1000, "memory": 2 * GIB}


@pytest.mark.parametrize(
    ("asked", "more", "expected"),
    [
        ("1", {}, 2000),
        ("3", {}, 3000),
        ("64", {"conditions": [condition("PodResizePending", reason="Deferred")]}, 64000),
        ("64", {"conditions": [condition("PodResizePending", reason="Infeasible")]}, 2000),
        ("64", {"resize": "Infeasible"}, 2000),
    ],
)
def test_a_resize_counts_the_larger_side_unless_it_is_infeasible(asked, more, expected):
    status = {"containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "2"}}}]}
    assert requests({"containers": [container(cpu=asked)]}, status | more) == {"cpu": expected}


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 4000), st.booleans()), max_size=5),
    st.lists(st.integers(1, 4000), min_size=1, max_size=4),
)
def test_requests_are_the_peak_over_the_pods_start_up(inits, apps):
    running, peak = [], 0
    for cpu, stays in [*inits, *((cpu, True) for cpu in apps)]:
        running.append(cpu)
        peak = max(peak, sum(running))
        if not stays:
            running.pop()
    spec = {
        "initContainers": [
            container(f"i{n}", cpu=f"{cpu}m", sidecar=stays) for n, (cpu, stays) in enumerate(inits)
        ],
        "containers": [container(f"c{n}", cpu=f"{cpu}m") for n, cpu in enumerate(apps)],
    }
    assert requests(spec) == {"cpu": peak}
