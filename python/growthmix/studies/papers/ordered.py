"""Maximum likelihood under Lee and Harring's order: class 1 has the higher intercept and the lower slope."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from growthmix.data.design import Design
from growthmix.estimation.imputation.analyses import RANDOM_STARTS
from growthmix.estimation.imputation.combining import ImputationFit, build_pooled_result
from growthmix.estimation.imputation.imputer import CompletedDesign, Imputer
from growthmix.estimation.imputation.mixture import draw_seed
from growthmix.estimation.ml import build_ml_result, build_models
from growthmix.estimation.search import Solution, maximize_likelihood, permute_maximum
from growthmix.model.blocks import Role
from growthmix.model.evaluator import LikelihoodEvaluator
from growthmix.model.model import Model
from growthmix.results.fit import FitResult
from growthmix.support.arrays import Floats
from growthmix.support.errors import FitError


def fit_ordered_ml(design: Design) -> FitResult:
    """Return the best proper maximum with that order. It is converged if stationary and replicated."""
    evaluator, (model,) = build_models(design)
    if fit := _find_best_ordered_fit(evaluator, maximize_likelihood(evaluator, model)):
        return fit
    raise FitError("No maximum has a class with both the higher intercept and the lower slope.")


def fit_ordered_imputation(design: Design) -> FitResult:
    """Pool the imputations that have an ordered maximum, without transforming the parameters."""
    plan = Imputer(design)
    model = plan.fiml.model

    def analyze_imputation(nest: Iterator[CompletedDesign], rng: np.random.Generator) -> FitResult | None:
        completed = next(nest)
        evaluator = LikelihoodEvaluator(completed.design, model)
        return _find_best_ordered_fit(
            evaluator,
            maximize_likelihood(
                evaluator, model, [completed.phi], starts=1 + RANDOM_STARTS, seed=draw_seed(rng)
            ),
        )

    fits = plan.map_nests(analyze_imputation)
    posteriors = [fit.members.probabilities for fit in fits if fit and fit.members]
    subjects = (
        LikelihoodEvaluator(plan.incomplete.observed.design, model),
        np.sum(posteriors, axis=0) / max(len(posteriors), 1),
    )
    nests = [[None if fit is None else ImputationFit.from_fit(fit, agreement=1.0)] for fit in fits]
    return build_pooled_result(model, nests, subjects, transform=False)


def _find_best_ordered_fit(evaluator: LikelihoodEvaluator, search_solution: Solution) -> FitResult | None:
    model, maxima = search_solution.model, search_solution.search.by_maximum
    for rank in np.flatnonzero(maxima["flaw"] == 0).tolist():
        if _compute_class_differences(model, search_solution.maxima[rank]).prod() >= 0:
            continue
        solution = (
            maximize_likelihood(evaluator, model, [search_solution.maxima[rank]], starts=0)
            if rank
            else search_solution
        )
        if (best := solution.best) is not None and (
            differences := _compute_class_differences(model, best.phi)
        ).prod() < 0:
            ordered = replace(
                solution, best=permute_maximum(model, best, [0, 1] if differences[0] > 0 else [1, 0])
            )
            return replace(
                build_ml_result(evaluator, ordered),
                converged=best.stationary and int(maxima["starts"][rank]) > 1,
            )
    return None


def _compute_class_differences(model: Model, phi: Floats) -> Floats:
    """Return the first class's intercept and slope minus the second's."""
    first, second = model.to_user_rows(phi)[:, model.layout.get_indices(Role.MEAN)]
    return np.asarray(first - second)
