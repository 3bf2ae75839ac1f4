"""The OpenAPI schema is exact: generated requests meet no 5xx and no reply outside it."""
# ruff: noqa: F811

import io
import re
from traceback import format_exception

import pytest
import schemathesis
from django.core.management import call_command
from django.core.signals import request_finished, request_started
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks
from schemathesis.errors import FailureGroup

from tests.routes.test_roles import CHANGES
from tests.routes.world import seeded, world  # noqa: F401

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)


def test_the_schema_is_valid_and_nothing_in_it_is_guessed():
    call_command("spectacular", "--validate", "--fail-on-warn", stdout=io.StringIO())


@pytest.fixture
def operations(world, client, settings):
    settings.DEBUG_PROPAGATE_EXCEPTIONS = True
    schema = schemathesis.openapi.from_dict(client.get("/api/v1/schema/?format=json").json())
    schema.app = get_wsgi_application()
    # As Django's own test client does, to keep the connection that holds the test's transaction.
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    yield [result.ok() for result in schema.get_all_operations()]
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


def make_plausible(case, world):
    """Random names would stop every request at "no such cluster"."""
    pattern = re.sub(r"\{\w+\}", "{}", case.path)
    for before, name in re.findall(r"([\w-]+)/\{(\w+)\}", case.path):
        case.path_parameters[name] = str(world.samples[before])
    real = {"cluster": "default", "nodepool": "default"}
    if pattern.endswith("/workload/"):
        case.query["name"] = world.workload
    for name in real.keys() & case.query.keys():
        case.query[name] = real[name]
    if isinstance(case.body, dict):
        valid = CHANGES[f"{case.method.upper()} {pattern}"].body
        # One generated field at a time among valid ones, so that it is reached.
        generated = [(name, value) for name, value in case.body.items() if name not in real]
        case.body = valid | dict(generated[-1:])


def exercise(operation, world, headers, examples):
    """Returns the statuses that came back."""
    statuses = []
    cases = st.one_of(operation.as_strategy(mode) for mode in GenerationMode)

    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.sampled_from([True, True, False]))
    def run(case, is_plausible):
        if is_plausible:
            make_plausible(case, world)
        with world.undone():
            reply = case.call(headers=headers)
        statuses.append(reply.status_code)
        case.validate_response(reply, checks=[getattr(checks, name) for name in CHECKS])

    run()
    return statuses


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("examples", [4, pytest.param(50, marks=pytest.mark.long)])
def test_generated_requests_get_replies_that_the_schema_describes(
    operations, world, api_as, examples
):
    headers, faults = {"Authorization": f"Bearer {api_as('admin').secret}"}, []
    statuses = {}
    for operation in operations:
        try:
            statuses[operation.label] = exercise(operation, world, headers, examples)
        except (Exception, FailureGroup) as fault:
            faults.append(f"{operation.label}: {''.join(format_exception(fault))[-1500:]}")
    assert not faults, "\n\n".join(faults)
    never_reached = [label for label, seen in statuses.items() if min(seen) >= 400]
    print(f"{sum(map(len, statuses.values()))} requests; no success from {never_reached}")
    assert len(never_reached) < len(operations) / 4
