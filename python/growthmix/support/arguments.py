"""Checks on the arguments of public calls. The options of a model have their own, in `formula.options`."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np

from growthmix.support.errors import GrowthMixError
from growthmix.support.text import format_list, suggest_name


def is_integer_in_range(value: Any, minimum: int, maximum: int | None = None) -> bool:
    """Whether ``value`` is an integer (not a bool) or an integer-valued float, within inclusive bounds."""
    is_integer = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    return (
        is_integer
        and not isinstance(value, bool)
        and int(value) >= minimum
        and (maximum is None or int(value) <= maximum)
    )


def check_integer(name: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    if not is_integer_in_range(value, minimum, maximum):
        limit = "" if maximum is None else f" to {maximum:,}"
        raise GrowthMixError(f"{name} must be a whole number from {minimum}{limit}, not {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise GrowthMixError(
            f"{name} must be one of {format_list(choices)}, not {value!r}.{suggest_name(str(value), choices)}"
        )


def check_boolean(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise GrowthMixError(f"{name} must be True or False, not {value!r}.")
