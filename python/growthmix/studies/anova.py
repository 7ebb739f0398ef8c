"""A split-plot analysis of variance, with the analysis as a within-replication factor.

It uses unweighted cell means, so it equals the classical analysis if no fit is missing, and is approximate
otherwise.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
lazy from scipy.special import fdtrc

from growthmix.support.arrays import Floats


def compute_split_plot_anova(values: Floats, names: Sequence[str], order: int) -> pd.DataFrame:
    """Return a row for each main effect and each interaction of up to ``order`` factors.

    ``values`` has an axis for each of ``names``, the last of which is the analysis, and then one for the
    replications. It is NaN for missing fits.
    """
    means, sizes = np.nanmean(values, axis=-1), np.isfinite(values).sum(axis=-1)
    harmonic_size = 1 / np.mean(1 / sizes)
    variance, covariance, df = _estimate_error_covariance(values - means[..., None])
    analysis_count = means.shape[-1]
    error_terms = {
        False: (variance + (analysis_count - 1) * covariance, df),
        True: (variance - covariance, df * (analysis_count - 1)),
    }
    between_cell_squares = harmonic_size * float(((means - means.mean()) ** 2).sum())
    total_squares = between_cell_squares + variance * means.size * (harmonic_size - 1)
    varying_axes, rows = [axis for axis, size in enumerate(means.shape) if size > 1], {}
    for axes in (axes for size in range(1, order + 1) for axes in combinations(varying_axes, size)):
        effect = means.mean(axis=tuple(set(range(means.ndim)) - set(axes)), keepdims=True)
        for axis in axes:
            effect = effect - effect.mean(axis=axis, keepdims=True)
        squares = harmonic_size * means.size * np.mean(effect**2)
        effect_df, (error, error_df) = (
            math.prod(means.shape[a] - 1 for a in axes),
            error_terms[means.ndim - 1 in axes],
        )
        with np.errstate(all="ignore"):
            f = squares / effect_df / error
            rows[":".join(names[axis] for axis in axes)] = (
                *(effect_df, error_df, f, fdtrc(effect_df, error_df, f)),
                *(
                    squares / total_squares,
                    squares / (squares + error * error_df),
                    squares / between_cell_squares,
                ),
            )
    columns = ["df", "error_df", "F", "p", "eta2", "partial_eta2", "eta2_cells"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("effect")


def _estimate_error_covariance(residuals: Floats) -> tuple[float, float, float]:
    """Return the within-cell variance, the mean covariance of two analyses, and the df per analysis."""
    table = residuals.reshape(-1, *residuals.shape[-2:])  # condition, analysis, replication
    present, table = np.isfinite(table).astype(np.float64), np.nan_to_num(table)
    products = np.einsum("car,cbr->ab", table, table)
    df = np.maximum(np.einsum("car,cbr->cab", present, present) - 1, 0).sum(axis=0)
    diagonal_sum, diagonal_df = float(np.trace(products)), float(np.trace(df))
    off_diagonal_df = df.sum() - diagonal_df
    covariance = (products.sum() - diagonal_sum) / off_diagonal_df if off_diagonal_df else 0.0
    return diagonal_sum / diagonal_df if diagonal_df else np.nan, covariance, diagonal_df / len(df)
