"""Fractional imputation of the covariates that subjects lack in step 3.

Each class has its own covariate distribution given the complete covariates and the distal outcomes, which
also predict the class. That model is fitted together with each subject's likelihood of the repeated outcomes
in each class, so missingness may depend on those. An incomplete subject then enters step 3 as several rows,
which are quadrature nodes of the posterior distribution of the missing values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.special import log_softmax, softmax

from growthmix.data.covariate_coding import DROP_REMEDY, CovariateCoding, CovariateValues, find_logistic_mode
from growthmix.model.covariates.distribution import CovariateDistribution, CovariatePattern, list_patterns
from growthmix.model.covariates.quadrature import create_rule
from growthmix.support import limits
from growthmix.support.arrays import Floats, Ints, sum_by_group
from growthmix.support.errors import DataError, FitError

_ORDERS, _SOBOL_COUNT = (9, 5, 4), 64  # of the final nodes
# Each class also counts this many subjects who are distributed like the whole sample. That keeps the
# covariance of a small class positive definite.
_PRIOR_SUBJECTS = 1.0
_RIDGE = 1e-4
_TOLERANCE, _MAX_ITERATIONS = 1e-6, 2000  # of the EM algorithm, on the change in the parameters
_DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class FractionalImputation:
    """Complete covariates, with one row for a complete subject and several for an incomplete one.

    Attributes
    ----------
    subjects, fractions : ndarray (R,)
        Each row's subject, and its weight. A subject's weights add up to 1.
    data : CovariateValues
    weight_derivatives : ndarray (R, r)
        The derivatives of log(``fractions``) with respect to the parameters of the imputation model.
    influence : ndarray (n, r)
        Each subject's influence on the estimates of those parameters.
    """

    subjects: Ints
    fractions: Floats
    data: CovariateValues
    weight_derivatives: Floats
    influence: Floats

    def compute_estimation_effect(self, scores: Floats) -> Floats:
        """(n, m): each subject's effect, through the estimates, on the sum of ``scores`` (R, m)."""
        return np.asarray(self.influence @ (self.weight_derivatives.T @ scores))


class _ClassNodes(NamedTuple):
    """Rows of complete ``data`` in one class, with their ``subjects`` and ``weights`` given the class."""

    subjects: Ints
    weights: Floats
    data: CovariateValues


@dataclass(frozen=True, eq=False)
class ImputationModel:
    """The parameters are the class logits (predictors, classes), then each class's covariate distribution.

    ``class_likelihoods`` (n, K) is proportional to the likelihood of each subject's repeated outcomes.
    """

    coding: CovariateCoding
    data: CovariateValues
    class_likelihoods: Floats
    weights: Floats

    def impute_covariates(self) -> FractionalImputation:
        parameters = self._estimate_parameters()
        posterior, nodes = self._compute_posterior(parameters, _ORDERS, _SOBOL_COUNT)
        scores = self._compute_subject_scores(parameters)
        steps = _DIFFERENCE_STEP * np.eye(len(parameters))
        information = [
            (scores - self._compute_subject_scores(parameters + step)).sum(axis=0) for step in steps
        ]
        influence = scores @ np.linalg.pinv(np.array(information) / _DIFFERENCE_STEP, 1e-7, hermitian=True)

        subjects = np.concatenate([part.subjects for part in nodes])
        fractions = np.concatenate(
            [part.weights * posterior[part.subjects, k] for k, part in enumerate(nodes)]
        )
        derivatives = np.vstack(
            [self._compute_row_scores(parameters, k, part) for k, part in enumerate(nodes)]
        )
        derivatives -= sum_by_group(subjects, fractions[:, None] * derivatives)[subjects]
        is_complete = ~self.data.is_missing.any(axis=1)[subjects]
        fractions[is_complete], derivatives[is_complete] = 1, 0
        rows = np.flatnonzero(
            np.where(is_complete, np.arange(len(subjects)) < len(nodes[0].subjects), fractions > 0)
        )
        data = CovariateValues.concatenate(part.data for part in nodes)
        return FractionalImputation(
            subjects[rows], fractions[rows], data.select_rows(rows), derivatives[rows], influence
        )

    @cached_property
    def _patterns(self) -> list[CovariatePattern]:
        return list_patterns(self.coding, self.data)

    @property
    def _class_count(self) -> int:
        return int(self.class_likelihoods.shape[1])

    def _split_parameters(self, parameters: Floats) -> tuple[Floats, Floats]:
        logits, rows = np.split(parameters, [self.data.predictors.shape[1] * self._class_count])
        return logits.reshape(-1, self._class_count), rows.reshape(self._class_count, -1)

    def _estimate_parameters(self) -> Floats:
        """The EM algorithm. Two nodes on each axis give the exact moments of the continuous covariates."""
        logits = np.zeros((self.data.predictors.shape[1], self._class_count))
        parameters = np.append(logits, np.tile(self.coding.initial_values, self._class_count))
        if len(parameters) > limits.PARAMETERS:
            raise DataError(
                f"The model for the missing covariates has {len(parameters):,} parameters; the limit is "
                f"{limits.PARAMETERS:,}. Use fewer terms. {DROP_REMEDY}"
            )
        for _ in range(_MAX_ITERATIONS):
            posterior, nodes = self._compute_posterior(parameters)
            logits, rows = self._split_parameters(parameters)
            logits = find_logistic_mode(
                self.data.predictors, self.weights[:, None] * posterior, logits, _RIDGE, 1e-6
            )[0]
            updates = [
                CovariateDistribution(self.coding, row).maximize_parameters(
                    part.data, self._weigh_nodes(posterior[:, k], part), _RIDGE
                )
                for k, (row, part) in enumerate(zip(rows, nodes, strict=True))
            ]
            previous, parameters = parameters, np.append(logits, updates)
            if np.abs(parameters - previous).max() < _TOLERANCE * (1 + np.abs(parameters).max()):
                return parameters
        raise FitError(
            f"The model for the missing covariates did not converge. Use fewer terms. {DROP_REMEDY}"
        )

    def _weigh_nodes(self, class_probabilities: Floats, nodes: _ClassNodes) -> Floats:
        weights = self.weights * (class_probabilities + _PRIOR_SUBJECTS / self.weights.sum())
        return np.asarray(weights[nodes.subjects] * nodes.weights)

    def _compute_posterior(
        self, parameters: Floats, orders: tuple[int, ...] = (), sobol_count: int = 0
    ) -> tuple[Floats, list[_ClassNodes]]:
        """The class probabilities (n, K), and the nodes of each class, under `create_rule`'s arguments."""
        logits, rows = self._split_parameters(parameters)
        log_joint = self.data.predictors @ logits + np.log(np.maximum(self.class_likelihoods, 1e-300))
        nodes = []
        for k, row in enumerate(rows):
            distribution, parts = CovariateDistribution(self.coding, row), []
            for pattern in self._patterns:
                logliks, part = _create_class_nodes(distribution, pattern, orders, sobol_count)
                log_joint[pattern.subjects, k] += logliks
                parts.append(part)
            subjects, weights, data = zip(*parts, strict=True)
            stacked = CovariateValues.concatenate(data)
            nodes.append(_ClassNodes(np.concatenate(subjects), np.concatenate(weights), stacked))
        return softmax(log_joint, axis=1), nodes

    def _compute_logit_scores(self, parameters: Floats, predictors: Floats, classes: Floats) -> Floats:
        residuals = classes - np.exp(log_softmax(predictors @ self._split_parameters(parameters)[0], axis=1))
        return np.asarray((predictors[:, :, None] * residuals[:, None]).reshape(len(predictors), -1))

    def _compute_row_scores(self, parameters: Floats, k: int, nodes: _ClassNodes) -> Floats:
        """The derivatives of the log-density of class ``k`` and the covariates of ``nodes``."""
        indicator = np.eye(self._class_count)[k]
        scores = CovariateDistribution(self.coding, self._split_parameters(parameters)[1][k]).compute_scores(
            nodes.data
        )
        return np.hstack(
            [
                self._compute_logit_scores(parameters, nodes.data.predictors, indicator),
                np.kron(indicator, scores),
            ]
        )

    def _compute_subject_scores(self, parameters: Floats) -> Floats:
        posterior, nodes = self._compute_posterior(parameters)
        parts = [
            self.weights[:, None] * self._compute_logit_scores(parameters, self.data.predictors, posterior)
        ]
        for k, (row, part) in enumerate(zip(self._split_parameters(parameters)[1], nodes, strict=True)):
            scores = CovariateDistribution(self.coding, row).compute_scores(part.data)
            parts.append(
                sum_by_group(part.subjects, self._weigh_nodes(posterior[:, k], part)[:, None] * scores)
            )
        return np.hstack(parts)


def _create_class_nodes(
    distribution: CovariateDistribution, pattern: CovariatePattern, orders: tuple[int, ...], sobol_count: int
) -> tuple[Floats, _ClassNodes]:
    """The log-density of each subject's observed covariates, and the conditional nodes of the others."""
    log_density, mean, covariance = distribution.condition_on_observed(pattern.combinations)
    size, rule = len(pattern.subjects), create_rule(len(covariance), orders, sobol_count)
    pattern.check_node_count(len(mean) // size * len(rule.nodes))
    logliks = np.logaddexp.reduce(log_density.reshape(-1, size))
    rows = np.tile(np.arange(len(mean)), len(rule.nodes))
    data = pattern.combinations.select_rows(rows)
    data.values[:, pattern.is_missing] = mean[rows] + (rule.nodes @ np.linalg.cholesky(covariance).T).repeat(
        len(mean), axis=0
    )
    weights = np.outer(rule.weights, np.exp(log_density.reshape(-1, size) - logliks)).ravel()
    return logliks, _ClassNodes(pattern.subjects[rows % size], weights, data)
