"""Refits a model to resamples of its subjects, with the classes matched to the original fit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from growthmix.data.design import Design
from growthmix.estimation.search import maximize_likelihood
from growthmix.formula.options import normalize_option
from growthmix.model.correlation import CORRELATION_STRUCTURES
from growthmix.model.evaluator import LikelihoodEvaluator
from growthmix.model.labels import find_exchangeable_sets, match_classes, permute_classes
from growthmix.model.model import Model
from growthmix.results.ml import MlResult
from growthmix.support.arrays import Floats
from growthmix.support.errors import ConvergenceWarning, FitError, GrowthMixWarning


@dataclass(frozen=True, eq=False)
class Refit:
    """A sample's natural and named parameters."""

    phi: Floats
    estimates: Floats


@dataclass(frozen=True, eq=False)
class Refitter:
    """The model, the fit's ``phi``, its exchangeable classes, and the requested number of starts."""

    model: Model
    phi: Floats
    exchangeable: list[list[int]]
    starts: int | None

    @classmethod
    def from_fit(cls, fit: MlResult, starts: int | None) -> Self:
        return cls(fit.model, fit.phi, find_exchangeable_sets(fit.model), normalize_option("starts", starts))

    def refit(self, sample: Design, from_estimates: bool) -> Refit | None:
        """Fit ``sample``; None if it has no proper maximum or does not identify every parameter.

        With ``from_estimates`` the fit's estimates are a start: the only one, unless ``starts`` was given or
        they lead to no proper maximum.
        """
        model = self.model
        if not sample.n_subjects or not self._is_informative(sample):
            return None
        evaluator, initial_values = LikelihoodEvaluator(sample, model), [self.phi] * from_estimates
        best = (
            maximize_likelihood(evaluator, model, initial_values, starts=0).best
            if initial_values and not self.starts
            else None
        )
        if best is None or not best.stationary:
            best = maximize_likelihood(evaluator, model, initial_values, starts=self.starts).best
        if best is None:
            return None
        reference, posterior = (
            evaluator.evaluate_subjects(model, phi).posterior for phi in (self.phi, best.phi)
        )
        phi = permute_classes(model, best.phi, match_classes(reference, posterior, self.exchangeable))
        return Refit(phi, model.compute_named_parameters(phi, evaluator.compute_shares(model, phi)[0]))

    def _is_informative(self, sample: Design) -> bool:
        """Whether ``sample`` has every factor level, and every occasion that has parameters."""
        model = self.model
        columns = (
            *model.coding.split_parts(model.standardization.x(sample.X)),
            model.standardization.g(sample.G),
        )
        if any(np.linalg.matrix_rank(c.T @ c, rtol=1e-11, hermitian=True) < c.shape[1] for c in columns):
            return False
        by_occasion = (
            model.variance.by_occasion
            or model.spec.options.scores
            or CORRELATION_STRUCTURES[model.spec.options.cor].uses_occasions
        )
        if not by_occasion or sample.occasion is None:
            return True
        return bool(np.bincount(sample.occasion, minlength=len(model.coding.occasions or ())).all())


def check_refit_failures(
    success_count: int, total_count: int, sample_noun: str
) -> tuple[GrowthMixWarning, ...]:
    """Warn if over 5% of the refits failed, and raise FitError if fewer than two succeeded."""
    message = (
        f"{total_count - success_count} of {total_count} {sample_noun} had no proper maximum, or lacked a "
        "factor level or an occasion. A class or level may be too small: try fewer classes or a simpler "
        "var."
    )
    if success_count < 2:
        raise FitError(message)
    return (
        (ConvergenceWarning(f"{message} The results leave those samples out.", code="refits-failed"),)
        if success_count < 0.95 * total_count
        else ()
    )
