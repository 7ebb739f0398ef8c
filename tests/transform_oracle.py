"""A reference implementation of the transforms, from named parameters and SciPy's functions."""

import numpy as np
from scipy import stats
from scipy.interpolate import BSpline
from scipy.special import inv_boxcox


def evaluate_transform(coding, params, y):
    """H(y) and its derivative."""
    (knots, centre, spread), kind = coding.transform, coding.spec.options.transform
    if kind == "splines":
        weights = [params[f"transform[{j}]"] for j in range(len(knots) + 2)]
        spline = BSpline(np.pad(knots, 3, "edge"), np.cumsum(weights), 3)
        return spline(y), spline(y, 1)
    if kind == "beta":
        shapes = params["transform.shape1"], params["transform.shape2"]
        beta = stats.beta(*shapes, knots[0] - 0.5, knots[-1] - knots[0] + 1)
        value, slope = beta.cdf(y), beta.pdf(y)
    elif knots[0] > 0:
        power = params["transform.power"]
        value, slope = stats.boxcox(y / centre, power), (y / centre) ** (power - 1) / centre
    else:
        z, power = (y - centre) / spread, params["transform.power"]
        value, slope = stats.yeojohnson(z, power), (1 + np.abs(z)) ** (np.sign(z) * (power - 1)) / spread
    return (value - params["transform.location"]) / params["transform.scale"], slope / params[
        "transform.scale"
    ]


def compute_box_cox_means(coding, params, eta, variance):
    """The expected outcome, where H(y) has the mean ``eta`` and this variance."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    values = params["transform.location"] + params["transform.scale"] * (
        eta + np.outer(nodes, np.sqrt(variance))
    )
    return coding.transform.centre * weights @ inv_boxcox(values, params["transform.power"]) / weights.sum()
