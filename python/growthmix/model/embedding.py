"""Exact solutions that express the parameters of one model in those of another."""

import numpy as np

from growthmix.support.arrays import Floats, Ints

EMBEDDING_TOLERANCE = 1e-6  # in internal units


def solve_exactly(columns: Floats, targets: Floats) -> Floats | None:
    """For each column of ``targets``, a row of coefficients that reproduces it; None if there are none."""
    coefficients = np.linalg.lstsq(columns, targets)[0]
    is_exact = np.allclose(
        columns @ coefficients, targets, rtol=EMBEDDING_TOLERANCE, atol=EMBEDDING_TOLERANCE
    )
    return np.asarray(coefficients.T) if is_exact else None


def reduce_by_group(values: Floats, group: Ints, size: int) -> Floats | None:
    """Each row's value in each group; None if the values within a group differ."""
    group_values = np.zeros((len(values), size))
    group_values[:, group] = values
    return (
        group_values
        if np.allclose(group_values[:, group], values, rtol=EMBEDDING_TOLERANCE, atol=EMBEDDING_TOLERANCE)
        else None
    )
