import pytest

from karpweb.core.model import money


@pytest.mark.parametrize(
    ("amounts", "less", "wanted"),
    [
        ([], [], 0),
        ([0.1] * 10, [], 1),
        ([1, 0], [0.25, 0], 0.75),
        ([1, None], [], None),
        ([1], [None], None),
    ],
)
def test_a_total_is_unknown_if_any_part_is(amounts, less, wanted):
    assert money.total(iter(amounts), iter(less)) == wanted
