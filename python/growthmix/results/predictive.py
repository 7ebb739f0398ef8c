"""WAIC, and leave-one-subject-out cross-validation by Pareto-smoothed importance sampling.

The definitions are those of Vehtari, Gelman and Gabry (2017) and Vehtari et al. (2024).
"""

import numpy as np
import pandas as pd
lazy from scipy.special import exprel, logsumexp, softmax

from growthmix.support.arrays import Floats

MAX_PARETO_K = 0.7


def compute_pointwise_elpd(loglik: Floats) -> pd.DataFrame:
    """Each subject's WAIC and LOO terms, from log-likelihoods of shape (subjects, draws)."""
    lppd = logsumexp(loglik, axis=1) - np.log(loglik.shape[1])
    descending = -np.sort(-loglik, axis=1)
    log_weights, shape = _smooth_weights(descending[:, -1:] - descending)
    loo = logsumexp(log_weights + descending, axis=1) - logsumexp(log_weights, axis=1)
    penalty = loglik.var(axis=1)
    columns = {"elpd_waic": lppd - penalty, "p_waic": penalty, "elpd_loo": loo, "p_loo": lppd - loo}
    return pd.DataFrame(columns | {"pareto_k": shape})


def _smooth_weights(log_weights: Floats) -> tuple[Floats, Floats]:
    """Replace the largest ``log_weights`` (ascending, maximum 0) by a Pareto tail; also return its shape."""
    draw_count = log_weights.shape[1]
    n = int(np.ceil(min(draw_count / 5, 3 * np.sqrt(draw_count))))
    if n < 5:
        return log_weights, np.full(len(log_weights), np.inf)
    cutoff = np.exp(log_weights[:, -n - 1 : -n])
    excess = np.exp(log_weights[:, -n:]) - cutoff
    has_tail = excess[:, int(n / 4 + 0.5) - 1] > 0
    shape = np.where(excess[:, -1] > 0, np.inf, 0)  # 0 where the likelihood is constant
    shape[has_tail], scale = _fit_pareto(excess[has_tail])
    exponential = -np.log1p(-(np.arange(n) + 0.5) / n)
    quantiles = scale[:, None] * exponential * exprel(shape[has_tail, None] * exponential)
    log_weights[has_tail, -n:] = np.minimum(np.log(quantiles + cutoff[has_tail]), 0)
    return log_weights, shape


def _fit_pareto(x: Floats) -> tuple[Floats, Floats]:
    """Zhang and Stephens's (2009) shape and scale for each sorted row, the shape shrunk towards 0.5."""
    n = x.shape[1]
    grid_size = 30 + int(np.sqrt(n))
    grid = (1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))) / (
        3 * x[:, [int(n / 4 + 0.5) - 1]]
    ) + 1 / x[:, -1:]
    shapes = np.column_stack([np.log1p(-b[:, None] * x).mean(axis=1) for b in grid.T])
    b = (softmax(n * (np.log(-grid / shapes) - shapes - 1), axis=1) * grid).sum(axis=1)
    shape = np.log1p(-b[:, None] * x).mean(axis=1)
    return (n * shape + 5) / (n + 10), -shape / b
