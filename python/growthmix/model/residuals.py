"""Residuals that are independent and standard normal under the model, for every family."""

from typing import NamedTuple

import numpy as np

from growthmix.data.design import Design
from growthmix.model.components.glmm.conditional import draw_quantile_residuals
from growthmix.model.covariates.completion import PosteriorCovariateSampler
from growthmix.model.evaluator import LikelihoodEvaluator
from growthmix.model.model import Model
from growthmix.model.moments import Moments, batch_rows_by_length, create_moments
from growthmix.model.simulator import draw_classes
from growthmix.support.arrays import Floats, Ints


class QuantileResiduals(NamedTuple):
    """Each subject's drawn class, and each row's residual and the prediction from which it deviates."""

    classes: Ints
    errors: Floats
    predicted: Floats


def compute_quantile_residuals(
    model: Model,
    phi: Floats,
    design: Design,
    probabilities: Floats,
    rng: np.random.Generator,
    max_visits: int | None = None,
) -> QuantileResiduals:
    """The residuals in a class that is drawn from the posterior ``probabilities``.

    Those of a Gaussian outcome are scaled errors of one-step predictions. They are computed for at most
    ``max_visits`` evenly spaced rows of a subject, and are NaN on the others.
    """
    if model.coding.covariates and LikelihoodEvaluator(design, model).has_missing_covariates:
        design = PosteriorCovariateSampler(design, model).draw_design(phi, rng)
        probabilities = LikelihoodEvaluator(design, model).evaluate_subjects(model, phi).posterior
    classes, moments = draw_classes(probabilities, rng), create_moments(model, phi, design)
    if not isinstance(moments, Moments):
        return QuantileResiduals(
            classes, *draw_quantile_residuals(moments, design.y, design.subject, classes, rng)
        )
    means, (errors, predicted) = moments.compute_means(), np.full((2, design.n_obs), np.nan)
    for batch, all_rows in batch_rows_by_length(design.row_offsets):
        thinned = all_rows[:, :: -(-all_rows.shape[1] // (max_visits or design.n_obs))]
        for k in np.unique(classes[batch]).tolist():
            rows = thinned[classes[batch] == k]
            factor = np.linalg.cholesky(moments.compute_covariance(k, rows))
            errors[rows] = np.linalg.solve(factor, (design.y[rows] - means[rows, k])[..., None])[..., 0]
            predicted[rows] = means[rows, k] + np.matvec(np.tril(factor, -1), errors[rows])
    return QuantileResiduals(classes, errors, predicted)
