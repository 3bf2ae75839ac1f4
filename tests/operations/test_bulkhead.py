import pytest

from karpweb.bulkhead import Bulkhead


def test_a_full_key_turns_work_away_and_leaves_other_keys_alone():
    bulkhead = Bulkhead()
    with bulkhead.admit("slow", most=1) as first:
        for _ in range(2):
            with bulkhead.admit("slow", most=1) as second:
                assert first and not second
        with bulkhead.admit("other", most=1) as other:
            assert other


def test_a_failure_gives_its_place_back():
    bulkhead = Bulkhead()
    with pytest.raises(TimeoutError), bulkhead.admit("slow", most=1):
        raise TimeoutError
    with bulkhead.admit("slow", most=1) as again:
        assert again
