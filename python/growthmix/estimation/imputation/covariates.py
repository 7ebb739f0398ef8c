"""Draws of missing subject-level covariates that are compatible with the mixture.

A covariate's density given all else is its regression on the other covariates times the subject's mixture
likelihood (Bartlett, Seaman, White and Carpenter 2015). The core evaluates that likelihood at several
candidate values at once, so interactions, transformations and class predictors need no special handling.
"""

from abc import ABC, abstractmethod

import numpy as np

from growthmix.data.covariate_coding import find_logistic_mode, learn_variable
from growthmix.data.table import find_factor_columns
from growthmix.estimation.imputation.incomplete_data import IncompleteData
from growthmix.formula.values import Column, Factor, get_raw_values, replace_values
from growthmix.model.evaluator import LikelihoodEvaluator
from growthmix.model.model import Model
from growthmix.support.arrays import Floats, Ints
from growthmix.support.errors import GrowthMixError

_MAX_CATEGORICAL_LEVELS = 10  # a numeric covariate with at most this many values is imputed as categorical
_CANDIDATE_COUNT = 6
_LOGIT_PRIOR_PRECISION = 1 / 2.5**2
_PROPOSAL_AUTOCORRELATIONS = np.array([0, 0, 0, 0, 0, 0, 0, 0.9, 0.9, 0.99])  # for peaked likelihoods


class CovariateChain:
    """The current ``values`` of the incomplete covariates, for every subject."""

    def __init__(self, incomplete: IncompleteData) -> None:
        baseline, factor_names = incomplete.observed.baseline, find_factor_columns(incomplete.table.spec)
        self.values = {name: baseline[name] for name in incomplete.missing_covariates}
        self._factor_names = factor_names
        ignored = {*incomplete.missing_covariates, *incomplete.occasion_columns}
        self._complete = [
            _encode_predictors(c, n in factor_names) for n, c in baseline.items() if n not in ignored
        ]
        self._covariate_models = [
            _create_covariate_model(incomplete, name, name in factor_names)
            for name in incomplete.missing_covariates
        ]

    def update(self, model: Model, phi: Floats, rng: np.random.Generator) -> None:
        """Draw each covariate once, given the mixture's parameters."""
        for covariate in self._covariate_models:
            name = covariate.name
            others = [
                _encode_predictors(c, n in self._factor_names) for n, c in self.values.items() if n != name
            ]
            predictors = np.hstack([np.ones((covariate.n_subjects, 1)), *self._complete, *others])
            candidates, log_weights = covariate.propose_candidates(self.values[name], predictors, rng)
            candidate_values = {
                n: column[covariate.candidate_subjects] for n, column in self.values.items()
            } | {name: candidates}
            loglik = (
                LikelihoodEvaluator(covariate.design.with_values(candidate_values), model)
                .evaluate_subjects(model, phi)
                .loglik
            )
            selected_indices = _draw_categories(log_weights + loglik.reshape(log_weights.shape), rng)
            selected_values = candidates[
                np.arange(len(selected_indices)) * log_weights.shape[1] + selected_indices
            ]
            self.values = self.values | {
                name: replace_values(self.values[name], covariate.subjects, get_raw_values(selected_values))
            }


def _draw_categories(log_weights: Floats, rng: np.random.Generator) -> Ints:
    """Draw a column index for each row, with probabilities proportional to the weights."""
    return np.asarray((log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1))


class _CovariateModel(ABC):
    """A covariate to impute. ``design`` repeats the ``subjects`` who lack it, once for each candidate."""

    def __init__(self, incomplete: IncompleteData, name: str, candidates: int) -> None:
        self.name, self.n_subjects = name, len(incomplete.subject_codes)
        self.subjects = np.flatnonzero(incomplete.missing_covariates[name])
        self.candidate_subjects = np.repeat(self.subjects, candidates)
        self.design = incomplete.observed.take(self.candidate_subjects)

    @abstractmethod
    def propose_candidates(
        self, column: Column, predictors: Floats, rng: np.random.Generator
    ) -> tuple[Column, Floats]:
        """Candidates, and their log weights (subjects, candidates) before the likelihood."""


class _CategoricalCovariate(_CovariateModel):
    """Multinomial logistic regression. Every level is a candidate."""

    def __init__(self, incomplete: IncompleteData, name: str, levels: Column) -> None:
        self._levels = _to_numeric(levels)
        super().__init__(incomplete, name, len(self._levels))
        self._candidates = levels[np.tile(np.arange(len(self._levels)), len(self.subjects))]
        self._mode: Floats | None = None

    def propose_candidates(
        self, column: Column, predictors: Floats, rng: np.random.Generator
    ) -> tuple[Column, Floats]:
        start = np.zeros((predictors.shape[1], len(self._levels))) if self._mode is None else self._mode
        self._mode, information = find_logistic_mode(
            predictors, _to_numeric(column)[:, None] == self._levels, start, _LOGIT_PRIOR_PRECISION, 0.01
        )
        error = np.linalg.solve(np.linalg.cholesky(information).T, rng.standard_normal(start.size))
        return self._candidates, predictors[self.subjects] @ (self._mode + error.reshape(start.shape))


class _ContinuousCovariate(_CovariateModel):
    """Normal linear regression.

    The current value and the other candidates lie one autoregressive step from a common centre. That step
    leaves the regression's distribution unchanged, so choosing among them by likelihood alone is exact.
    """

    def __init__(self, incomplete: IncompleteData, name: str, observed: Floats) -> None:
        super().__init__(incomplete, name, _CANDIDATE_COUNT)
        low, high, margin = observed.min(), observed.max(), 10 * np.ptp(observed)
        self._low = -np.inf if self._is_defined_at(low - margin) else low
        self._high = np.inf if self._is_defined_at(high + margin) else high

    def propose_candidates(
        self, column: Column, predictors: Floats, rng: np.random.Generator
    ) -> tuple[Column, Floats]:
        values = _to_numeric(column)
        means, sd = _draw_regression(predictors, values, rng)
        mean, current = means[self.subjects, None], values[self.subjects, None]
        autocorrelation = _PROPOSAL_AUTOCORRELATIONS[
            rng.integers(len(_PROPOSAL_AUTOCORRELATIONS), size=current.shape)
        ]
        noise = sd * np.sqrt(1 - autocorrelation**2) * rng.standard_normal((len(current), _CANDIDATE_COUNT))
        centre = autocorrelation * (current - mean) + noise[:, :1]
        candidates = np.hstack([current, mean + autocorrelation * centre + noise[:, 1:]])
        in_domain = (candidates >= self._low) & (candidates <= self._high)
        return np.where(in_domain, candidates, current).ravel(), np.where(in_domain, 0, -np.inf)

    def _is_defined_at(self, value: float) -> bool:
        """Whether the model's terms are defined at ``value``; log(x), for example, is not below 0."""
        try:
            self.design.with_values({self.name: np.full(len(self.candidate_subjects), value)})
        except GrowthMixError:
            return False
        return True


def _create_covariate_model(incomplete: IncompleteData, name: str, is_factor: bool) -> _CovariateModel:
    observed = incomplete.observed.baseline[name][np.flatnonzero(~incomplete.missing_covariates[name])]
    values = _to_numeric(observed)
    first = np.unique(values, return_index=True)[1]
    if (
        isinstance(observed, Factor)
        or is_factor
        or len(first) <= min(_MAX_CATEGORICAL_LEVELS, max(2, len(values) / 5))
    ):
        return _CategoricalCovariate(incomplete, name, observed[first])
    return _ContinuousCovariate(incomplete, name, values)


def _to_numeric(column: Column) -> Floats:
    return column.codes.astype(np.float64) if isinstance(column, Factor) else column


def _encode_predictors(column: Column, is_factor: bool) -> Floats:
    """Centred indicators of a factor's levels, or a standardised number."""
    predictors = learn_variable("", column, is_factor).encode_predictors(column)
    return np.asarray(predictors - predictors.mean(axis=0))


def _draw_regression(predictors: Floats, values: Floats, rng: np.random.Generator) -> tuple[Floats, float]:
    """Means and a residual SD from the posterior, under a weak ridge prior."""
    centred = values - values.mean()
    cholesky = np.linalg.cholesky(predictors.T @ predictors + 0.01 * np.eye(predictors.shape[1]))
    fitted = np.linalg.solve(cholesky, predictors.T @ centred)
    df = max(len(values) - predictors.shape[1], 2)
    sd = float(np.sqrt((centred @ centred - fitted @ fitted) / rng.chisquare(df)))
    slopes = np.linalg.solve(cholesky.T, fitted + sd * rng.standard_normal(len(fitted)))
    return values.mean() + predictors @ slopes, sd
