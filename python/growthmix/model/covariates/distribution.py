"""The covariate model at given parameters: densities, conditional distributions, scores and draws."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from growthmix.data.covariate_coding import DROP_REMEDY, CovariateCoding, CovariateValues, find_logistic_mode
from growthmix.model.blocks import unpack_symmetric
from growthmix.support import limits
from growthmix.support.arrays import Bools, Floats, Ints
from growthmix.support.errors import DataError
from growthmix.support.text import format_list


@dataclass(frozen=True, eq=False)
class CovariatePattern:
    """The ``subjects`` for whom the same covariates are missing, which ``names`` lists.

    ``data`` has their values. ``is_missing`` marks the missing continuous covariates.
    """

    coding: CovariateCoding
    subjects: Ints
    data: CovariateValues
    names: tuple[str, ...]

    @property
    def is_missing(self) -> Bools:
        return np.asarray(np.isnan(self.data.values[0]))

    @cached_property
    def level_counts(self) -> list[int]:
        """The number of possible levels of each categorical covariate: 1 if it is observed."""
        pairs = zip(self.coding.categorical, self.data.codes[0], strict=True)
        return [len(variable.levels) if code < 0 else 1 for variable, code in pairs]

    @cached_property
    def combinations(self) -> CovariateValues:
        """``data`` repeated for every combination of the missing levels, as rows [combination][subject]."""
        count, size = math.prod(self.level_counts), len(self.subjects)
        self.check_node_count(count)
        rows = self.data.select_rows(np.tile(np.arange(size), count))
        levels = np.indices(self.level_counts).reshape(len(self.level_counts), count).T.repeat(size, axis=0)
        return rows._replace(codes=np.where(rows.codes < 0, levels, rows.codes))

    def check_node_count(self, count: int) -> None:
        if count > limits.COVARIATE_NODES:
            raise DataError(
                f"Integrating over {format_list(self.names)}, which some subjects lack together, needs "
                f"{count:,} points for each; the limit is {limits.COVARIATE_NODES:,}. Merge levels, or use "
                f"fewer covariates. {DROP_REMEDY}"
            )


def list_patterns(coding: CovariateCoding, data: CovariateValues) -> list[CovariatePattern]:
    """Group the subjects by their missing covariates. The complete subjects, if any, are first."""
    is_missing = data.is_missing
    order = np.lexsort(is_missing.T)
    boundaries = np.flatnonzero(np.diff(is_missing[order], axis=0).any(axis=1)) + 1
    return [
        CovariatePattern(
            coding,
            subjects,
            data.select_rows(subjects),
            tuple(coding.variables[j].name for j in np.flatnonzero(is_missing[subjects[0]])),
        )
        for subjects in np.split(order, boundaries)
    ]


class ConditionalNormal(NamedTuple):
    """The ``log_density`` of each row's observed covariates, and the distribution of the missing ones."""

    log_density: Floats
    mean: Floats
    covariance: Floats


class CovariateDistribution:
    """The covariate model. ``parameters`` is internal, and arranged as `CovariateCoding.initial_values`."""

    def __init__(self, coding: CovariateCoding, parameters: Floats) -> None:
        counts, order = coding.predictor_counts, len(coding.continuous)
        shapes = [*zip(np.diff(counts).tolist(), counts, strict=False), (order, counts[-1])]
        *blocks, packed = np.split(parameters, np.cumsum([math.prod(shape) for shape in shapes]))
        *self.logits, self.slopes = (
            block.reshape(shape) for block, shape in zip(blocks, shapes, strict=True)
        )
        self.coding, self.covariance = coding, unpack_symmetric(packed, order)

    def condition_on_observed(self, data: CovariateValues) -> ConditionalNormal:
        """``data`` has every level, and the same continuous covariates are missing in all of its rows."""
        predictors, is_missing = self.coding.build_predictors(data), np.isnan(data.values[0])
        mean, observed_rows = predictors @ self.slopes.T, self.covariance[~is_missing]
        whitening = np.linalg.inv(np.linalg.cholesky(observed_rows[:, ~is_missing]))
        residuals = (data.values - mean)[:, ~is_missing] @ whitening.T
        loadings = whitening @ observed_rows[:, is_missing]
        log_density = np.log(whitening.diagonal()).sum() - 0.5 * (residuals**2 + np.log(2 * np.pi)).sum(
            axis=1
        )
        for log_probabilities, codes in zip(self._predict_levels(predictors), data.codes.T, strict=True):
            log_density += log_probabilities[codes, np.arange(len(codes))]
        return ConditionalNormal(
            log_density,
            mean[:, is_missing] + residuals @ loadings,
            self.covariance[np.ix_(is_missing, is_missing)] - loadings.T @ loadings,
        )

    def compute_observed_logliks(self, patterns: list[CovariatePattern]) -> Floats:
        """Each subject's log-density of the observed covariates."""
        logliks = np.empty(sum(len(pattern.subjects) for pattern in patterns))
        for pattern in patterns:
            log_density = self.condition_on_observed(pattern.combinations).log_density
            logliks[pattern.subjects] = np.logaddexp.reduce(log_density.reshape(-1, len(pattern.subjects)))
        return logliks

    def compute_scores(self, data: CovariateValues) -> Floats:
        """The derivatives (rows, parameters) of the log-density of complete ``data``."""
        predictors, precision, parts = self.coding.build_predictors(data), np.linalg.inv(self.covariance), []
        for logits, log_probabilities in zip(self.logits, self._predict_levels(predictors), strict=True):
            size, first = logits.shape
            residuals = predictors[:, first : first + size] - np.exp(log_probabilities[1:].T)
            parts.append(residuals[:, :, None] * predictors[:, None, :first])
        solved = (data.values - predictors @ self.slopes.T) @ precision
        a, b = np.tril_indices(len(precision))
        parts.append(solved[:, :, None] * predictors[:, None])
        parts.append((solved[:, a] * solved[:, b] - precision[a, b]) * np.where(a == b, 0.5, 1))
        return np.hstack([part.reshape(len(predictors), math.prod(part.shape[1:])) for part in parts])

    def maximize_parameters(self, data: CovariateValues, weights: Floats, ridge: float) -> Floats:
        """The weighted estimates from complete ``data``. The logits start from this distribution's."""
        predictors, parts = self.coding.build_predictors(data), []
        for logits, codes in zip(self.logits, data.codes.T, strict=True):
            start = np.pad(logits.T, ((0, 0), (1, 0)))
            counts = weights[:, None] * (codes[:, None] == np.arange(start.shape[1]))
            start -= start.mean(axis=1, keepdims=True)
            mode = find_logistic_mode(predictors[:, : len(start)], counts, start, ridge, 1e-6)[0]
            parts.append((mode[:, 1:] - mode[:, :1]).T.ravel())
        weighted = predictors.T * weights
        slopes = np.linalg.solve(
            weighted @ predictors + ridge * np.eye(len(weighted)), weighted @ data.values
        )
        residuals = data.values - predictors @ slopes
        covariance = (residuals.T * weights) @ residuals / weights.sum()
        return np.concatenate([*parts, slopes.T.ravel(), covariance[np.tril_indices(len(covariance))]])

    def draw_missing(
        self, data: CovariateValues, patterns: list[CovariatePattern], rng: np.random.Generator
    ) -> CovariateValues:
        """``data`` with its missing values drawn given the observed covariates."""
        codes, values = data.codes.copy(), data.values.copy()
        for pattern in (pattern for pattern in patterns if pattern.names):
            log_density, mean, covariance = self.condition_on_observed(pattern.combinations)
            size = len(pattern.subjects)
            keys = (log_density + rng.gumbel(size=len(mean))).reshape(-1, size)
            rows = keys.argmax(axis=0) * size + np.arange(size)
            codes[pattern.subjects] = pattern.combinations.codes[rows]
            errors = rng.standard_normal(mean[rows].shape) @ np.linalg.cholesky(covariance).T
            values[pattern.subjects[:, None], np.flatnonzero(pattern.is_missing)] = mean[rows] + errors
        return CovariateValues(data.predictors, codes, values)

    def _predict_levels(self, predictors: Floats) -> list[Floats]:
        """The log-probabilities (levels, rows) of each categorical covariate."""
        result = []
        for coefficients in self.logits:
            logits = np.vstack(
                [np.zeros(len(predictors)), coefficients @ predictors.T[: coefficients.shape[1]]]
            )
            logits -= logits.max(axis=0)
            result.append(logits - np.log(np.exp(logits).sum(axis=0)))
        return result
