"""Dispatches a design to the estimation method that its options name."""

from growthmix.data.design import Design
from growthmix.estimation.ml import fit_ml
from growthmix.formula.combinations import IMPUTATION_METHODS
from growthmix.results.fit import FitResult
lazy from growthmix.estimation.bayes import fit_bayes
lazy from growthmix.estimation.imputation.drivers import fit_imputed


def fit_design(design: Design) -> FitResult:
    """Fit with the method that the design's options select. Warnings are stored but not emitted."""
    options = design.coding.spec.options
    if options.method == "bayes":
        return fit_bayes(design)
    if options.missing in IMPUTATION_METHODS:
        return fit_imputed(design)
    return fit_ml(design)
