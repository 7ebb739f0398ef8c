"""The variables of the covariate model, and their conversion to and from standardised arrays.

Given the complete covariates, each categorical covariate is multinomial logistic in those before it, and the
continuous ones are multivariate normal, with means that are linear in all the others.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.special import softmax

from growthmix.data.table import get_column_names
from growthmix.formula.evaluate import Scope, check_extrapolation
from growthmix.formula.matrix import build_model_matrix
from growthmix.formula.terms import Terms
from growthmix.formula.tree import Node
from growthmix.formula.values import Column, Factor, as_factor, as_numbers, get_raw_values
from growthmix.support import limits
from growthmix.support.arrays import Bools, Floats, Ints
from growthmix.support.errors import DataError, GrowthMixError
from growthmix.support.text import format_count, format_list

DROP_REMEDY = "Or impute with missing='mi', or leave those subjects out with drop='row'."
_MIN_RESIDUAL_VARIANCE = 1e-9  # of the standardised continuous covariates, in any direction
_INITIAL_RIDGE = 1e-8


@dataclass(frozen=True)
class CovariateVariable:
    """A column with ``levels`` if it is categorical, and otherwise the internal value (x - centre) / scale.

    If ``is_log``, x is the column's logarithm. The terms are evaluated with the column clipped to ``bounds``,
    where those are not None.
    """

    name: str
    levels: tuple[str, ...] = ()
    centre: float = 0.0
    scale: float = 1.0
    is_log: bool = False
    bounds: tuple[float | None, float | None] = (None, None)

    @property
    def label(self) -> str:
        return f"log({self.name})" if self.is_log else self.name

    def encode_levels(self, column: Column) -> Ints:
        """The index of each value in ``levels``, or -1."""
        return as_factor(column).recode(self.levels).codes

    def standardize_values(self, column: Column) -> Floats:
        values = as_numbers(column)
        return np.asarray(((np.log(values) if self.is_log else values) - self.centre) / self.scale)

    def encode_predictors(self, column: Column) -> Floats:
        """Indicators of the levels after the first, or the internal value; 0 where the value is missing."""
        if self.levels:
            return build_indicators(self.encode_levels(column), len(self.levels))
        return np.nan_to_num(self.standardize_values(column))[:, None]

    def decode_values(self, internal: Floats | Ints, template: Column) -> Column:
        """A column of the same type as ``template``, from internal values or from indices into ``levels``."""
        if not self.levels:
            values = self.centre + self.scale * internal
            return np.asarray(np.exp(values) if self.is_log else values)
        codes = internal.astype(np.int64)
        if isinstance(template, Factor):
            return Factor(codes, self.levels, template.logical)
        return np.array([float(level) for level in self.levels])[codes]

    def clip_values(self, column: Column) -> Column:
        return column if isinstance(column, Factor) else np.asarray(np.clip(column, *self.bounds))


class CovariateValues(NamedTuple):
    """For n subjects: the complete ``predictors`` (n, b), level ``codes`` (n, J) and ``values`` (n, c).

    A missing code is -1, and a missing value is NaN.
    """

    predictors: Floats
    codes: Ints
    values: Floats

    @property
    def is_missing(self) -> Bools:
        """(n, J + c)."""
        return np.hstack([self.codes < 0, np.isnan(self.values)])

    @classmethod
    def concatenate(cls, parts: Iterable[CovariateValues]) -> CovariateValues:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select_rows(self, rows: Ints) -> CovariateValues:
        return CovariateValues(self.predictors[rows], self.codes[rows], self.values[rows])


@dataclass(frozen=True, eq=False)
class CovariateCoding:
    """The structure of the covariate model. It contains no subject-level data.

    Attributes
    ----------
    categorical, continuous : tuple of CovariateVariable
        The covariates that have a distribution.
    predictors : tuple of CovariateVariable
        The complete covariates, on which that distribution is conditional.
    rotation : ndarray
        Converts an intercept and the columns of ``predictors`` to b orthonormal columns.
    initial_values : ndarray
        Rough estimates from the observed covariates: the logit coefficients by covariate and level, the
        regression coefficients by covariate, and the packed residual covariance.
    """

    categorical: tuple[CovariateVariable, ...]
    continuous: tuple[CovariateVariable, ...]
    predictors: tuple[CovariateVariable, ...]
    rotation: Floats
    initial_values: Floats

    @property
    def variables(self) -> tuple[CovariateVariable, ...]:
        return self.categorical + self.continuous

    @cached_property
    def predictor_counts(self) -> list[int]:
        """The number of predictors of each categorical covariate, and lastly of the continuous ones."""
        sizes = [self.rotation.shape[1], *(len(variable.levels) - 1 for variable in self.categorical)]
        return list(map(int, np.cumsum(sizes)))

    def encode_columns(self, columns: Mapping[str, Column], count: int) -> CovariateValues:
        """Convert ``columns``, which have a value for each of ``count`` subjects."""
        codes = [variable.encode_levels(columns[variable.name]) for variable in self.categorical]
        values = [variable.standardize_values(columns[variable.name]) for variable in self.continuous]
        return CovariateValues(
            _stack_predictors(self.predictors, columns, count) @ self.rotation,
            np.array(codes, np.int64).reshape(len(codes), count).T,
            np.array(values).reshape(len(values), count).T,
        )

    def decode_columns(self, data: CovariateValues, templates: Mapping[str, Column]) -> dict[str, Column]:
        """The columns of `variables`, from ``data`` without missing values."""
        arrays = zip(self.variables, [*data.codes.T, *data.values.T], strict=True)
        return {v.name: v.decode_values(array, templates[v.name]) for v, array in arrays}

    def clip_columns(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """The columns of `variables`, within the range in which the terms are defined."""
        return {variable.name: variable.clip_values(columns[variable.name]) for variable in self.variables}

    def build_predictors(self, data: CovariateValues) -> Floats:
        """The complete predictors, followed by the indicators of each categorical covariate."""
        pairs = zip(self.categorical, data.codes.T, strict=True)
        return np.hstack([data.predictors, *(build_indicators(codes, len(v.levels)) for v, codes in pairs)])


def build_indicators(codes: Ints, level_count: int) -> Floats:
    return np.asarray(codes[:, None] == np.arange(1, level_count), dtype=np.float64)


def learn_variable(name: str, column: Column, is_factor: bool, max_levels: int = 0) -> CovariateVariable:
    """It is categorical if it is a factor, or has at most ``max_levels`` distinct numbers."""
    if not isinstance(column, Factor) and not is_factor:
        observed = column[~np.isnan(column)]
        if len(observed) and (not max_levels or len(np.unique(observed)) > max_levels):
            return CovariateVariable(name, centre=float(observed.mean()), scale=float(observed.std()) or 1.0)
    return CovariateVariable(name, tuple(as_factor(column).get_used_levels()) or ("",))


def is_defined_at(variables: Sequence[Node], scope: Scope, name: str, value: float) -> bool:
    """Whether ``variables`` can be evaluated in ``scope`` with the column ``name`` equal to ``value``."""
    terms = tuple((v,) for v in variables if v.kind != "name" and name in get_column_names([v]))
    if not terms:
        return True
    scope = replace(
        scope, columns={**scope.columns, name: np.full(scope.row_count, value)}, is_training=False
    )
    try:
        build_model_matrix(Terms(terms, (False,) * len(terms)), scope, limits.COLUMNS, "columns")
        return not check_extrapolation([variable for (variable,) in terms], scope)
    except GrowthMixError:
        return False


def learn_covariate_coding(
    columns: Mapping[str, Column],
    modelled: Sequence[str],
    factor_names: Container[str],
    is_defined: Callable[[str, float], bool],
    max_levels: int = 2,
) -> CovariateCoding:
    """Learn the model of the columns ``modelled`` given the other ``columns``, which have a value by subject.

    ``is_defined(name, value)`` says whether the formula can be evaluated at that value of a column. A
    numeric column with at most ``max_levels`` values is categorical.
    """
    variables = [learn_variable(name, columns[name], name in factor_names, max_levels) for name in modelled]
    variables = [
        v if v.levels else _fit_domain(v, as_numbers(columns[v.name]), is_defined) for v in variables
    ]
    return build_covariate_coding(columns, variables, factor_names)


def build_covariate_coding(
    columns: Mapping[str, Column], variables: Sequence[CovariateVariable], factor_names: Container[str]
) -> CovariateCoding:
    """The model of ``variables`` given the other ``columns``, with its initial values."""
    modelled, count = (
        {variable.name for variable in variables},
        len(get_raw_values(columns[variables[0].name])),
    )
    predictors = tuple(
        learn_variable(n, c, n in factor_names) for n, c in columns.items() if n not in modelled
    )
    coding = CovariateCoding(
        tuple(variable for variable in variables if variable.levels),
        tuple(variable for variable in variables if not variable.levels),
        predictors,
        _learn_rotation(_stack_predictors(predictors, columns, count)),
        np.zeros(0),
    )
    initial_values = _estimate_initial_values(coding, coding.encode_columns(columns, count))
    return replace(coding, initial_values=initial_values)


def find_logistic_mode(
    predictors: Floats, outcome: Floats | Bools, start: Floats, ridge: float, tolerance: float
) -> tuple[Floats, Floats]:
    """The coefficients (predictors, levels) under this ``ridge`` penalty, and the information there.

    ``outcome`` (rows, levels) has indicators, or weighted counts.
    """
    (width, levels), mode, totals = start.shape, start, outcome.sum(axis=1, keepdims=True)
    for _ in range(50):
        probabilities = softmax(predictors @ mode, axis=1)
        products = (predictors[:, :, None] * probabilities[:, None, :]).reshape(len(probabilities), -1)
        weighted = totals * products
        blocks = (predictors.T @ weighted).reshape(width, 1, width, levels) * np.eye(levels)[:, None, :]
        information = blocks.reshape(mode.size, -1) - products.T @ weighted + ridge * np.eye(mode.size)
        gradient = (predictors.T @ (outcome - totals * probabilities) - ridge * mode).ravel()
        step = np.linalg.solve(information, gradient)
        mode = mode + step.reshape(mode.shape) / max(1, np.abs(step).max())
        if step @ gradient < tolerance:
            break
    return mode, information


def _stack_predictors(
    predictors: Sequence[CovariateVariable], columns: Mapping[str, Column], count: int
) -> Floats:
    return np.hstack([np.ones((count, 1)), *(v.encode_predictors(columns[v.name]) for v in predictors)])


def _learn_rotation(matrix: Floats) -> Floats:
    """The principal components of the columns after the intercept, without those of variance 0."""
    centre = matrix[:, 1:].mean(axis=0)
    deviations = matrix[:, 1:] - centre
    variances, axes = np.linalg.eigh(deviations.T @ deviations / len(matrix))
    axes = axes[:, variances > 1e-10] / np.sqrt(variances[variances > 1e-10])
    return np.column_stack([np.eye(matrix.shape[1], 1), np.vstack([-centre @ axes, axes])])


def _fit_domain(
    variable: CovariateVariable, column: Floats, is_defined: Callable[[str, float], bool]
) -> CovariateVariable:
    """If the terms are undefined outside the observed range, use the log scale or else clip to that range."""
    name, low, high = variable.name, float(np.nanmin(column)), float(np.nanmax(column))
    lower = None if is_defined(name, low - 10 * (high - low)) else low
    upper = None if is_defined(name, high + 10 * (high - low)) else high
    if lower is not None and low > 0 and is_defined(name, 1e-9 * low) and is_defined(name, 1e9 * high):
        return replace(learn_variable(name, np.log(column), False), is_log=True)
    return replace(variable, bounds=(lower, upper))


def _estimate_initial_values(coding: CovariateCoding, data: CovariateValues) -> Floats:
    """Regress each covariate on its predictors among the subjects who have it."""
    predictors, parts = coding.build_predictors(data), []
    counts = coding.predictor_counts
    for variable, codes, first, end in zip(
        coding.categorical, data.codes.T, counts, counts[1:], strict=False
    ):
        is_observed, level_count = codes >= 0, len(variable.levels)
        _check_sample_size(variable, int(is_observed.sum()), first, first * (level_count - 1))
        outcome, start = codes[is_observed, None] == np.arange(level_count), np.zeros((first, level_count))
        mode = find_logistic_mode(predictors[is_observed, :first], outcome, start, _INITIAL_RIDGE, 1e-6)[0]
        parts.append((mode[:, 1:] - mode[:, :1]).T.ravel())
        predictors[~is_observed, first:end] = predictors[is_observed, first:end].mean(axis=0)
    residuals = np.zeros(data.values.shape)
    for variable, values, residual in zip(coding.continuous, data.values.T, residuals.T, strict=True):
        rows = np.flatnonzero(~np.isnan(values))
        _check_sample_size(variable, len(rows), counts[-1] + len(coding.continuous) - 1, counts[-1])
        parts.append(np.linalg.lstsq(predictors[rows], values[rows], rcond=1e-8)[0])
        residual[rows] = (values[rows] - predictors[rows] @ parts[-1]) / np.sqrt(len(rows))
    covariance = residuals.T @ residuals
    if len(covariance) and (decomposition := np.linalg.eigh(covariance))[0][0] < _MIN_RESIDUAL_VARIANCE:
        names = [
            v.name for v, a in zip(coding.continuous, decomposition[1][:, 0], strict=True) if abs(a) > 0.01
        ]
        raise DataError(
            f"Where recorded, {format_list(names)} is an exact function of the other covariates, so it has "
            f"no distribution. Compute its missing values from them. {DROP_REMEDY}"
        )
    return np.concatenate([*parts, covariance[np.tril_indices(len(covariance))]])


def _check_sample_size(
    variable: CovariateVariable, observed_count: int, predictor_count: int, parameter_count: int
) -> None:
    if observed_count <= predictor_count + 1:
        raise DataError(
            f"The covariate {variable.name!r} is recorded for {format_count(observed_count, 'subject')}, too "
            f"few to model its missing values from {format_count(predictor_count, 'predictor')}. Remove it. "
            f"{DROP_REMEDY}"
        )
    if parameter_count > limits.PARAMETERS:
        raise DataError(
            f"The model for the missing values of {variable.name!r} has {parameter_count:,} parameters; the "
            f"limit is {limits.PARAMETERS:,}. Merge levels. {DROP_REMEDY}"
        )
