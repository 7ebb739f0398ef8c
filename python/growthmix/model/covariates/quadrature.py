"""The points at which a subject's missing covariates are evaluated, and their weights.

The nodes are centred on the initial estimate of the covariate model and never move. The integrand includes
the covariates' density, so the integral is valid at any parameters near that estimate.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
lazy from scipy.stats import qmc

from growthmix.data.covariate_coding import CovariateValues
from growthmix.model.covariates.distribution import CovariateDistribution, CovariatePattern
from growthmix.support.arrays import Bools, Floats

# Gauss-Hermite nodes on each axis, for 1, 2, ... dimensions. A logistic integrand is smooth. One that
# includes the outcome's density has a peak, which is narrow if the outcome predicts the covariate well.
SMOOTH_ORDERS, PEAKED_ORDERS = (15, 11, 7, 5), (121, 31, 11, 6)
SOBOL_COUNT = 1024  # in more dimensions
_MIN_WEIGHT = 1e-10


class QuadratureRule(NamedTuple):
    """Standard normal ``nodes`` (count, dimension), and their weights, which add up to about 1."""

    nodes: Floats
    weights: Floats


class PatternNodes(NamedTuple):
    """Complete ``data``, as rows [cell][point][subject], and the ``log_weights`` (cells, subjects)."""

    data: CovariateValues
    log_weights: Floats


@cache
def create_rule(dimension: int, orders: tuple[int, ...], sobol_count: int) -> QuadratureRule:
    """A product rule up to ``len(orders)`` dimensions; else ``sobol_count`` points, or if 0 two per axis."""
    if dimension == 0:
        return QuadratureRule(np.zeros((1, 0)), np.ones(1))
    if dimension <= len(orders):
        nodes, weights = np.polynomial.hermite_e.hermegauss(orders[dimension - 1])
        indices = np.indices([len(nodes)] * dimension).reshape(dimension, -1).T
        products = (weights / weights.sum())[indices].prod(axis=1)
        return QuadratureRule(nodes[indices[products > _MIN_WEIGHT]], products[products > _MIN_WEIGHT])
    half = np.eye(dimension)
    if sobol_count:
        half = qmc.MultivariateNormalQMC(np.zeros(dimension), rng=np.random.default_rng(0)).random(
            sobol_count // 2
        )
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T  # the covariance is exact
    return QuadratureRule(np.vstack([half, -half]), np.full(2 * len(half), 0.5 / len(half)))


def list_interpolation_points(dimension: int) -> Floats:
    """The points (count, dimension) that determine a quadratic function, in the order of the core."""
    axes = np.eye(dimension)
    a, b = np.tril_indices(dimension, -1)
    return np.vstack(
        [np.zeros(dimension), *(sign * axis for axis in axes for sign in (1, -1)), axes[a] + axes[b]]
    )


def create_nodes(pattern: CovariatePattern, is_quadratic: Bools, rule: QuadratureRule) -> PatternNodes:
    """A cell for each combination of levels and each node of ``rule``.

    ``is_quadratic`` marks those of the missing continuous covariates that are integrated in closed form, at
    the interpolation points of each cell. ``rule`` is for the others.
    """
    combinations, size = pattern.combinations, len(pattern.subjects)
    points = list_interpolation_points(int(is_quadratic.sum()))
    pattern.check_node_count(len(combinations.codes) // size * len(rule.nodes) * len(points))
    initial = CovariateDistribution(pattern.coding, pattern.coding.initial_values)
    _, mean, covariance = initial.condition_on_observed(combinations)
    factor = np.linalg.cholesky(covariance[np.ix_(~is_quadratic, ~is_quadratic)])
    shifts = np.empty((len(rule.nodes), len(points), len(is_quadratic)))
    shifts[..., ~is_quadratic], shifts[..., is_quadratic] = (rule.nodes @ factor.T)[:, None], points
    shifts = shifts.reshape(len(rule.nodes) * len(points), 1, len(is_quadratic))
    rows = np.arange(len(mean)).reshape(-1, 1, size).repeat(len(shifts), axis=1)
    data = combinations.select_rows(rows.ravel())
    data.values[:, pattern.is_missing] = (mean[rows] + shifts).reshape(rows.size, len(is_quadratic))
    log_weights = np.log(rule.weights) + np.log(factor.diagonal()).sum()
    log_weights += 0.5 * (rule.nodes**2 + np.log(2 * np.pi)).sum(axis=1)
    return PatternNodes(data, np.tile(log_weights[:, None], (len(rows), size)))
