from zoneinfo import ZoneInfo

import pytest
from django.template import Context, Template
from django.utils import timezone


def written(expression, value):
    return Template("{% load ui %}{{ value|" + expression + " }}").render(Context({"value": value}))


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("usd", 0, "$0.00"),
        ("usd", 0.1 + 0.2 - 0.3, "$0.00"),
        ("usd", 0.00001, "&lt;$0.0001"),
        ("usd", 0.0042, "$0.0042"),
        ("usd", 0.096, "$0.096"),
        ("usd", 0.5, "$0.50"),
        ("usd", 0.9999, "$1.00"),
        ("usd", -12.345678, "-$12.35"),
        ("usd", 12345.6, "$12,346"),
        ("usd_hourly", 1.5, "$1.50/h"),
        ("usd_monthly", 1, "$720.00"),
        ("percent", 0.004, "&lt;1%"),
        ("percent", 0.666, "67%"),
        ("duration", 0, "0s"),
        ("duration", 59.6, "1m"),
        ("duration", 5400, "1h 30m"),
        ("duration", 90000, "1d 1h"),
        ("cores", 3920, "3.92"),
        ("cores", 10000, "10"),
        ("bytes", 1.5 * 2**30, "1.5 GiB"),
        ("bytes", 0, "0 B"),
    ],
)
def test_figures_read_naturally(name, value, text):
    assert written(name, value) == text


@pytest.mark.parametrize("name", ["usd", "usd_hourly", "usd_monthly", "percent", "duration"])
@pytest.mark.parametrize("value", [None, ""])
def test_an_unknown_figure_is_never_zero(name, value):
    assert written(name, value) == "unknown"


@pytest.mark.parametrize("value", ["2020-07-01T22:30:00Z", 1593642600.0])
def test_times_are_in_the_viewers_zone(value):
    with timezone.override(ZoneInfo("Europe/Berlin")):
        assert ">Thu 2 Jul 2020 00:30<" in written("when", value)
