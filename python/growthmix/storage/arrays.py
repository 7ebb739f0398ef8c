"""Arrays as JSON, and the checks of a saved fit that depend on its model: shapes and index ranges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from growthmix.support.arrays import Floats, Ints

type Shape = tuple[int | None, ...]  # None is any length


class SchemaError(Exception):
    """A value contradicts the rest of the file. The message starts with the value's path."""


def require_valid(condition: object, path: str, problem: str) -> None:
    if not condition:
        raise SchemaError(f"{path} {problem}")


def encode_array(array: ArrayLike) -> Any:
    """Return nested lists, with "inf" and "-inf" for the infinities. msgspec writes NaN as null."""
    values = np.asarray(array)
    if not np.isinf(values).any():
        return values.tolist()
    cells = values.astype(object)
    cells[values == np.inf], cells[values == -np.inf] = "inf", "-inf"
    return cells.tolist()


def decode_array(_annotation: Any, value: Any) -> Floats:
    """Invert `encode_array`. This is msgspec's ``dec_hook``, and msgspec adds the path to the error."""
    try:
        return np.array(value, dtype=np.float64)
    except ValueError, TypeError, OverflowError:
        raise ValueError("Expected a number or a rectangular array of numbers") from None


def check_array(values: Floats | None, shape: Shape, path: str, *, finite: bool = True) -> Floats:
    """Return ``values``, after checking its shape and, if ``finite``, that it has no NaN or infinity."""
    values = np.asarray(values, dtype=np.float64)  # null is NaN
    if values.size == 0:  # nested lists end at the first axis of length 0
        values = values.reshape(*values.shape, *(size or 0 for size in shape[values.ndim :]))
    matches = values.ndim == len(shape) and all(
        size in (None, actual) for size, actual in zip(shape, values.shape, strict=True)
    )
    sizes = " x ".join("n" if size is None else str(size) for size in shape)
    require_valid(matches, path, f"should be {sizes} numbers" if shape else "should be a number")
    require_valid(not finite or np.isfinite(values).all(), path, "should be finite")
    return values


def check_indices(values: Sequence[int] | None, count: int, stop: int, path: str, start: int = 0) -> Ints:
    """Return ``count`` integers in ``range(start, stop)`` as an array."""
    indices = np.array(values or (), dtype=np.int64)
    valid = len(indices) == count and ((indices >= start) & (indices < stop)).all()
    require_valid(valid, path, f"should be {count} integers from {start} to {stop - 1}")
    return indices


def select_component[T](components: Sequence[object], record_type: type[T], path: str) -> T:
    """Return the only component of ``record_type``."""
    matches = [component for component in components if isinstance(component, record_type)]
    require_valid(len(matches) == 1, path, "should have each of the model's components once")
    return matches[0]
