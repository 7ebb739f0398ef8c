"""A small simulated long data set, for tests of the step from a frame to a design."""

import numpy as np
import pandas as pd

from growthmix.data.design import build_design
from growthmix.formula import parse


def simulate_visits(n=40, times=(0, 1, 2, 3)):
    """Balanced data: ``x`` and ``g`` belong to the subject, and ``w`` varies over time."""
    generator, size = np.random.default_rng(5), len(times)
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(1, n + 1), size),
            "time": np.tile(times, n),
            "y": generator.normal(10, 2, n * size),
            "x": np.repeat(generator.normal(size=n), size),
            "w": generator.normal(size=n * size),
            "g": np.repeat(np.resize(["b", "a", "c"], n), size),
        }
    )


def build_test_design(formula, data, **options):
    return build_design(parse(formula, **options), data)


def replace_cells(data, column, rows, value):
    """A copy with some cells replaced."""
    copy = data.astype({column: object if isinstance(value, str) else float})
    copy.loc[rows, column] = value
    return copy


def assert_designs_equal(first, second):
    for name in ("y", "X", "Z", "G", "row_offsets", "time", "occasion"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name)
