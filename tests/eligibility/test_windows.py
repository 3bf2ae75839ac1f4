from bisect import bisect_right
from datetime import datetime
from random import Random
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from karpweb.core.model.errors import InputError
from karpweb.core.policy import DAY, HOUR, Window
from karpweb.core.policy.documents import parse_spec
from karpweb.core.policy.windows import (
    counting_since,
    describe,
    next_openings,
    open_spans,
    window_state,
)

BERLIN = "Europe/Berlin"


def at(text):
    return datetime.fromisoformat(text).timestamp()


def windows(*written):
    return parse_spec({"windows": list(written)}).windows


def cron(action, schedule, duration, zone=BERLIN):
    return {"action": action, "schedule": schedule, "duration": duration, "timeZone": zone}


NIGHTS = cron("allow", "0 22 * * 1-5", "8h")
HOLIDAYS = {"action": "deny", "from": "2026-12-24T00:00+01:00", "until": "2026-12-27T00:00+01:00"}


@pytest.mark.parametrize(
    ("now", "is_open", "changes_at"),
    [
        ("2026-12-01T21:59:59+01:00", False, "2026-12-01T22:00+01:00"),
        ("2026-12-01T22:00:00+01:00", True, "2026-12-02T06:00+01:00"),
        ("2026-12-02T06:00:00+01:00", False, "2026-12-02T22:00+01:00"),
        ("2026-12-05T03:00:00+01:00", True, "2026-12-05T06:00+01:00"),
        ("2026-12-05T12:00:00+01:00", False, "2026-12-07T22:00+01:00"),
        ("2026-12-23T23:00:00+01:00", True, "2026-12-24T00:00+01:00"),
        ("2026-12-24T23:00:00+01:00", False, "2026-12-28T22:00+01:00"),
    ],
)
def test_deny_wins_and_time_outside_allow_is_closed(now, is_open, changes_at):
    assert window_state(windows(NIGHTS, HOLIDAYS), at(now))[:2] == (is_open, at(changes_at))


def test_with_only_deny_windows_all_other_time_is_open():
    assert window_state(windows(HOLIDAYS), at("2026-06-01T00:00Z"))[:2] == (
        True,
        at(HOLIDAYS["from"]),
    )
    assert window_state(windows(HOLIDAYS), at("2027-01-01T00:00Z"))[:2] == (True, None)


def test_a_window_keeps_its_local_hour_through_the_year():
    for offset, day in (("+01:00", "2027-01-12"), ("+02:00", "2027-07-13")):
        state = window_state(windows(NIGHTS), at(f"{day}T12:00Z"))
        assert state.changes_at == at(f"{day}T22:00{offset}")


@pytest.mark.parametrize("schedule", ["30 2 * * *", "*/30 2 * * *"])
def test_a_freeze_in_the_skipped_hour_starts_as_the_clocks_jump(schedule):
    start, end = at("2027-03-28T00:00+01:00"), at("2027-03-28T12:00+02:00")
    assert open_spans(windows(cron("deny", schedule, "20m")), start, end) == [
        (start, at("2027-03-28T03:00+02:00")),
        (at("2027-03-28T03:20+02:00"), end),
    ]


def test_a_start_in_the_repeated_hour_happens_once():
    start = at("2026-10-25T00:00+02:00")
    spans = open_spans(windows(cron("allow", "30 2 * * *", "20m")), start, start + 12 * HOUR)
    assert spans == [(at("2026-10-25T02:30+02:00"), at("2026-10-25T02:50+02:00"))]


def test_an_hourly_window_happens_in_both_repeated_hours():
    start = at("2026-10-25T00:00+02:00")
    assert (
        len(open_spans(windows(cron("allow", "0 * * * *", "5m")), start, start + 25 * HOUR)) == 25
    )


@pytest.mark.parametrize(
    "zone", [BERLIN, "America/Santiago", "America/Havana", "Australia/Lord_Howe"]
)
def test_an_unbroken_freeze_has_no_hole_on_any_day_of_the_year(zone):
    start = at("2027-01-01T00:00Z")
    assert (
        open_spans(windows(cron("deny", "* * * * *", "1m", zone)), start, start + 365 * DAY) == []
    )


@pytest.mark.parametrize("zone", ["America/Santiago", "America/Havana", "Africa/Cairo"])
def test_a_daily_start_is_kept_where_clocks_change_at_midnight(zone):
    start = datetime(2027, 1, 1, tzinfo=ZoneInfo(zone)).timestamp()
    for schedule in ("0 0 * * *", "30 23 * * *"):
        daily = windows(cron("allow", schedule, "10m", zone))
        assert len(open_spans(daily, start, start + 365 * DAY)) == 365


def test_a_window_missed_is_not_made_up():
    assert not window_state(windows(NIGHTS), at("2026-12-02T06:00:01+01:00")).is_open


def test_a_stored_schedule_that_cannot_be_read_closes_the_pool():
    broken = (Window(allow=False, schedule="0 0 * * sat-sun", duration_seconds=HOUR),)
    state = window_state(broken, at("2026-12-01T00:00Z"))
    assert not state.is_open and "cannot be read" in state.reason
    assert open_spans(broken, 10 * DAY, 11 * DAY) == []


def test_windows_are_told_in_words_with_their_next_openings():
    both = windows(NIGHTS, HOLIDAYS)
    assert describe(both[0]) == (
        "Open for 8h, starting at 22:00 on Monday through Friday (Europe/Berlin)."
    )
    starts = [start for start, _ in next_openings(both, at("2026-12-22T23:00+01:00"))]
    assert starts == [at(f"2026-12-{day}T22:00+01:00") for day in (23, 28, 29, 30, 31)]


def test_a_rare_window_is_found_years_ahead():
    leap_day = windows(cron("allow", "0 0 29 2 *", "1h", "UTC"))
    assert window_state(leap_day, at("2028-03-01T00:00Z")).changes_at == at("2032-02-29T00:00Z")


def test_removals_count_from_the_opening_even_across_a_deny():
    split = windows(cron("allow", "0 22 * * *", "8h"), cron("deny", "0 0 * * *", "1h"))
    assert counting_since(split, at("2026-12-02T03:00+01:00")) == at("2026-12-01T22:00+01:00")
    assert counting_since((), 5 * DAY) == 4 * DAY


@pytest.mark.parametrize(
    ("window", "field", "cause"),
    [
        (NIGHTS | {"schedule": "0 0 * * sat-sun"}, ".schedule", "sat,sun"),
        (NIGHTS | {"schedule": "0 0 22 * * 1"}, ".schedule", "five fields"),
        (NIGHTS | {"schedule": "61 * * * *"}, ".schedule", "minute"),
        (NIGHTS | {"schedule": "0 0 30 2 *"}, ".schedule", "never starts"),
        (NIGHTS | {"schedule": "0 0 32 2 *"}, ".schedule", "day-of-month"),
        (NIGHTS | {"schedule": "CRON_TZ=UTC 0 0 * * *"}, ".schedule", "timeZone"),
        (NIGHTS | {"schedule": 5}, ".schedule", "cron"),
        (NIGHTS | {"timeZone": "Europe/Berln"}, ".timeZone", "Europe/Berlin"),
        (NIGHTS | {"timeZone": "../../etc/passwd"}, ".timeZone", "IANA"),
        (NIGHTS | {"timezone": "UTC"}, ".timezone", "did you mean timeZone"),
        (NIGHTS | {"duration": "0s"}, ".duration", "at least"),
        (NIGHTS | {"duration": None}, ".duration", "required"),
        (NIGHTS | {"action": "block"}, ".action", "allow, deny"),
        (NIGHTS | {"from": "2026-01-01T00:00Z"}, "", "either"),
        (HOLIDAYS | {"until": "2026-12-01T00:00Z"}, ".until", "later"),
        (HOLIDAYS | {"from": "2026-12-24T00:00"}, ".from", "offset"),
        (HOLIDAYS | {"from": "24/12/2026"}, ".from", "not a time"),
        ("always", "", "mapping"),
    ],
)
def test_a_bad_window_is_refused_by_field(window, field, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        windows(NIGHTS, window)
    assert refusal.value.field == f"spec.windows[1]{field}"


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.booleans(), st.integers(0, 23), st.integers(0, 6), st.integers(1, 60)),
        min_size=1,
        max_size=4,
    ),
    st.integers(0, 24 * 200),
)
def test_the_state_agrees_with_looking_back_hour_by_hour(rules, hours):
    zone, now = ZoneInfo("Asia/Tokyo"), at("2027-01-01T00:00Z") + hours * HOUR

    def is_on(hour, weekday, length):
        past = (datetime.fromtimestamp(now - back * HOUR, zone) for back in range(length))
        return any((each.hour, each.isoweekday() % 7) == (hour, weekday) for each in past)

    allows, denies = ([is_on(*rule[1:]) for rule in rules if rule[0] == k] for k in (True, False))
    written = (
        cron("allow" if allow else "deny", f"0 {hour} * * {day}", f"{length}h", zone.key)
        for allow, hour, day, length in rules
    )
    expected = (any(allows) or not allows) and not any(denies)
    assert window_state(windows(*written), now).is_open == expected


def random_window(chance, now):
    allow = chance.random() < 0.6
    if chance.random() < 0.2:
        start = now + chance.uniform(-3, 3) * 86400
        return Window(allow=allow, start=start, end=start + chance.uniform(0.01, 4) * 86400)
    minute, hour = (
        chance.choice(["0", "30", "*/20", "*"]),
        chance.choice(["*", "0", "2", "1-3", "23"]),
    )
    return Window(
        allow=allow,
        schedule=f"{minute} {hour} * * {chance.choice(['*', '0', '1-5'])}",
        duration_seconds=chance.choice([30, 60, 1800, 8 * 3600, 2 * 86400]),
        time_zone=chance.choice(["UTC", "Europe/Berlin", "America/Havana", "Australia/Lord_Howe"]),
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_state_agrees_with_the_spans_around_changes_of_the_clocks(seed):
    chance = Random(seed)
    for _ in range(25):
        day = chance.choice(["2027-03-14", "2027-03-28", "2027-04-03", "2027-10-31", "2027-11-07"])
        start = datetime.fromisoformat(f"{day}T00:00Z").timestamp() - 86400
        windows = [random_window(chance, start) for _ in range(chance.randint(1, 4))]
        end = start + 4 * 86400
        edges = [edge for span in open_spans(windows, start - 1, end) for edge in span]
        moments = [start + chance.uniform(0, 2) * 86400 for _ in range(8)]
        for now in (*sorted(moments), *(edge for edge in edges[1:6] if edge < end)):
            state, passed = window_state(windows, now), bisect_right(edges, now)
            assert state.is_open == bool(passed % 2), (windows, now)
            if passed < len(edges) and edges[passed] < end and state.changes_at is not None:
                assert state.changes_at == edges[passed], (windows, now)
