import pytest
from deep_sea import solved_at


@pytest.mark.parametrize(
    ("misses", "size", "expected"), [(0, 10, 1), (90, 10, 101), (1009, 10, 1122), (1020, 10, None), (9000, 20, None)]
)
def test_a_size_is_solved_when_a_tenth_of_all_episodes_succeed_in_time(misses, size, expected):
    assert solved_at([-0.004] * misses + [0.99] * 2000, size) == expected
