"""Public functions reject invalid arguments with consistent messages."""

import pytest

import growthmix as gm


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": -1}, "n must be a whole number from 1 to 10,000,000, not -1"),
        ({"n": 10**12}, "from 1 to 10,000,000"),
        ({"n": True}, "not True"),
        ({"seed": 0.5}, "seed must be a whole number from 0, not 0.5"),
    ],
)
def test_invalid_integers_are_rejected(arguments, message):
    with pytest.raises(gm.GrowthMixError, match=message):
        gm.example_data(**arguments)


def test_integral_float_is_accepted():
    assert gm.example_data(1e2).equals(gm.example_data(100))
