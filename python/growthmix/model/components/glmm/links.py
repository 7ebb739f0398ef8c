"""The logit and probit links."""

import numpy as np
lazy from scipy.special import log_ndtr, ndtr

from growthmix.support.arrays import Floats

_LOGISTIC_SCALE = 1.7  # the logistic distribution function at x is close to the normal one at x / 1.7


def compute_logistic(x: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(np.minimum(-x, 700))))


def approximate_quantile(link: str, probability: Floats) -> Floats:
    """The link function at ``probability``: exact for the logit, and a starting value for the probit."""
    return np.asarray(np.log(probability / (1 - probability)) / (_LOGISTIC_SCALE if link == "probit" else 1))


def compute_probability(link: str, mean: Floats, variance: Floats | float = 0.0) -> Floats:
    """The expected inverse link of a normal variable with this ``mean`` and ``variance``."""
    if link == "probit":
        return np.asarray(ndtr(mean / np.sqrt(1 + variance)))
    sd = np.sqrt(variance)
    if not sd.any():
        return compute_logistic(mean)
    # The trapezoidal rule converges geometrically, at a rate set by the poles of the logistic function.
    points = np.linspace(-7, 7, min(21 + int(14 * sd.max()), 2001))
    weights = np.exp(-0.5 * points**2)
    terms = (
        weight * compute_logistic(mean + sd * point) for point, weight in zip(points, weights, strict=True)
    )
    return np.asarray(sum(terms) / weights.sum())


def compute_log_probability(link: str, eta: Floats) -> Floats:
    """The logarithm of the inverse link, accurate in the lower tail."""
    return np.asarray(log_ndtr(eta) if link == "probit" else -np.logaddexp(0, -eta))
