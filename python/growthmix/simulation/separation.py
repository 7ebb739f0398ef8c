"""Distances between two classes. A singular covariance matrix raises ``LinAlgError``."""

import numpy as np

from growthmix.data.design import Design
from growthmix.model.model import Model
from growthmix.model.moments import batch_rows_by_length, create_moments
from growthmix.support.arrays import Floats
from growthmix.support.errors import GrowthMixError

_MAX_COVARIANCE_ENTRIES = 200_000  # in total; larger designs are subsampled by subject
_MAX_VISITS = 1_000  # per subject; longer series are subsampled


def compute_outcome_distance(
    model: Model, phi: Floats, design: Design, a: int, b: int, include_covariance: bool = False
) -> float:
    """Return the Mahalanobis distance of the curves of classes a and b, as a weighted RMS over subjects.

    With ``include_covariance`` it is the square root of 8 times the Bhattacharyya distance, which is the
    same for equal covariances and increases as they differ.
    """
    step = max(1, int((np.diff(design.row_offsets) ** 2).sum()) // _MAX_COVARIANCE_ENTRIES)
    design = design.select_subjects(np.arange(0, design.n_subjects, step))
    moments, squares = create_moments(model, phi, design), np.zeros(design.n_subjects)
    difference = np.subtract(*moments.compute_means().T[[a, b]])
    for subjects, all_rows in batch_rows_by_length(design.row_offsets):
        rows = all_rows[:, :: -(-all_rows.shape[1] // _MAX_VISITS)]
        first, second = moments.compute_covariance(a, rows), moments.compute_covariance(b, rows)
        pooled = (first + second) / 2
        squares[subjects] = np.vecdot(
            difference[rows], np.linalg.solve(pooled, difference[rows][..., None])[..., 0]
        )
        if include_covariance:
            squares[subjects] += [4, -2, -2] @ np.linalg.slogdet(np.array([pooled, first, second]))[1]
    return float(np.sqrt(max(np.average(squares, weights=design.relative_weights), 0)))


def compute_effect_distance(model: Model, phi: Floats, a: int, b: int) -> float:
    """The Mahalanobis distance between two classes' means of the growth factors."""
    coding, rows = model.coding, model.to_user_rows(phi)[[a, b]]
    if not coding.z_names or not set(coding.z_names) <= set(coding.x_names):
        raise GrowthMixError(
            "of='effects' needs random effects that are also fixed terms. Use of='outcomes'."
        )
    difference = (rows[0] - rows[1])[[coding.x_names.index(name) for name in coding.z_names]]
    return float(
        np.sqrt(
            difference @ np.linalg.solve(model.layout.get_random_covariance(rows).mean(axis=0), difference)
        )
    )
