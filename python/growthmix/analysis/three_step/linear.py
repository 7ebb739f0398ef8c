"""BCH-weighted regressions of numeric outcomes. Parameters start with a row of coefficients per outcome."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from growthmix.analysis.three_step.equations import (
    BchSample,
    CoefficientLayout,
    Derivatives,
    RegressionSolution,
    maximize_newton,
)
from growthmix.support.arrays import Floats, Ints
from growthmix.support.errors import DataError

_MIN_VARIANCE = 1e-6  # the smallest eigenvalue of the standardised outcomes' covariance
_UNBOUNDED_MESSAGE = (
    "The BCH-weighted likelihood of these outcomes has no maximum: negative weights make a class's variance "
    "approach 0, or the outcomes are collinear. Analyse them one at a time."
)


def solve_least_squares(sample: BchSample, coefficients: CoefficientLayout, y: Floats) -> RegressionSolution:
    """Regress each column of a complete ``y`` on the covariates, without estimating residual variances."""
    coefficient_count = len(coefficients.class_column_pairs)
    gram, moments = (
        np.zeros((coefficient_count, coefficient_count)),
        np.zeros((coefficient_count, y.shape[1])),
    )
    for k, weights in enumerate(sample.weights.T):
        x = coefficients.build_design(k)
        gram, moments = gram + (x.T * weights) @ x, moments + (x.T * weights) @ y
    if np.linalg.eigvalsh(gram)[0] < 1e-3:
        raise DataError(
            "Some class has too few analysed subjects, or too little variation in a covariate, for "
            "class-specific coefficients. Share them with common(), merge rare levels, or fit fewer classes."
        )
    solution = np.linalg.solve(gram, moments)

    def compute_scores(values: Floats, k: int) -> Floats:
        x = coefficients.build_design(k)
        return np.asarray(
            ((y - x @ values.reshape(y.shape[1], -1).T)[:, :, None] * x[:, None, :]).reshape(len(y), -1)
        )

    return sample.build_solution(
        np.asarray(solution.T.ravel()), np.asarray(np.kron(np.eye(y.shape[1]), gram)), compute_scores
    )


@dataclass(frozen=True, eq=False)
class JointNormalModel:
    """A multivariate normal regression of the standardised outcomes ``y``, by full-information likelihood.

    The parameters are the coefficients, each class's residual variances, and then residual covariances that
    are equal across classes, as in Mplus by default.
    """

    sample: BchSample
    coefficients: CoefficientLayout
    y: Floats

    def solve(self) -> RegressionSolution:
        values, information = maximize_newton(
            self._evaluate_objective, self._create_start_values(), _UNBOUNDED_MESSAGE
        )
        return self.sample.build_solution(
            values, information, lambda point, k: self._evaluate_class(point, k)[1]
        )

    @cached_property
    def outcome_pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(self.y.shape[1]), 2))

    @cached_property
    def _missing_patterns(self) -> list[tuple[Ints, Ints]]:
        """For each missing-data pattern, the indices of its subjects and of its observed outcomes."""
        patterns, pattern_indices = np.unique(~np.isnan(self.y), axis=0, return_inverse=True)
        return [
            (np.flatnonzero(pattern_indices.ravel() == i), np.flatnonzero(row))
            for i, row in enumerate(patterns)
        ]

    def _create_start_values(self) -> Floats:
        outcome_count, coefficient_count = self.y.shape[1], len(self.coefficients.class_column_pairs)
        parts = [
            np.zeros(outcome_count * coefficient_count),
            np.ones(outcome_count * self.coefficients.class_count),
        ]
        return np.concatenate([*parts, np.zeros(len(self.outcome_pairs))])

    def _build_covariance_basis(self, k: int) -> Floats:
        """The derivative E of class ``k``'s covariance matrix with respect to each variance parameter."""
        outcome_count = self.y.shape[1]
        variance_count = outcome_count * self.coefficients.class_count
        basis = np.zeros((variance_count + len(self.outcome_pairs), outcome_count, outcome_count))
        for j in range(outcome_count):
            basis[k * outcome_count + j, j, j] = 1
        for index, (a, b) in enumerate(self.outcome_pairs, variance_count):
            basis[index, a, b] = basis[index, b, a] = 1
        return basis

    def _evaluate_class(self, values: Floats, k: int) -> tuple[float, Floats, Floats]:
        """Class ``k``'s weighted log-likelihood, unweighted scores and information at ``values``.

        The log-likelihood is NaN unless the covariance is positive definite, which causes step halving.
        """
        design, basis = self.coefficients.build_design(k), self._build_covariance_basis(k)
        beta, theta = slice(len(values) - len(basis)), slice(-len(basis), None)
        sigma = np.tensordot(values[theta], basis, 1)
        residuals = np.nan_to_num(self.y - design @ values[beta].reshape(len(sigma), -1).T)
        value, scores, information = 0.0, np.zeros((len(design), len(values))), np.zeros((len(values),) * 2)
        if np.linalg.eigvalsh(sigma)[0] < _MIN_VARIANCE:
            return np.nan, scores, information
        for rows, columns in self._missing_patterns:
            x, weights, observed = design[rows], self.sample.weights[rows, k], np.ix_(columns, columns)
            precision = np.zeros_like(sigma)
            precision[observed] = np.linalg.inv(sigma[observed])
            scaled_residuals, scaled_basis = residuals[rows] @ precision, precision @ basis  # P r, and P E
            squares = (scaled_residuals * residuals[rows]).sum(axis=1)
            value -= float(weights @ (np.linalg.slogdet(sigma[observed])[1] + squares)) / 2
            scores[rows, beta] = (scaled_residuals[:, :, None] * x[:, None, :]).reshape(len(rows), -1)
            scores[rows, theta] = (
                np.tensordot(scaled_residuals[:, :, None] * scaled_residuals[:, None] - precision, basis.T, 2)
                / 2
            )
            curvature = (scaled_residuals.T * weights) @ scaled_residuals - weights.sum() * precision / 2
            information[beta, beta] += np.kron(precision, (x.T * weights) @ x)
            information[theta, beta] += (scaled_basis @ ((scaled_residuals.T * weights) @ x)).reshape(
                len(basis), -1
            )
            information[theta, theta] += np.tensordot(curvature @ basis, scaled_basis.T, 2)
        information[beta, theta] = information[theta, beta].T
        return value, scores, information

    def _evaluate_objective(self, values: Floats) -> Derivatives:
        value, gradient, information = 0.0, np.zeros(len(values)), np.zeros((len(values), len(values)))
        for k, weights in enumerate(self.sample.weights.T):
            class_loglik, scores, class_information = self._evaluate_class(values, k)
            value, gradient, information = (
                value + class_loglik,
                gradient + weights @ scores,
                information + class_information,
            )
        return value, gradient, information
