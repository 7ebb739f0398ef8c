"""The distribution of the baseline covariates, as a factor of the likelihood that all classes share."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from growthmix.data.coding import Coding
from growthmix.data.covariate_coding import CovariateCoding, CovariateValues
from growthmix.data.design import Design
from growthmix.model.blocks import BlockUnits, Domain, ParameterBlock, Role, list_packed_pairs
from growthmix.model.components.base import Component, ComponentParameters, TermArrays
from growthmix.model.covariates.distribution import CovariateDistribution
from growthmix.model.standardization import Standardization, StandardizedDesign
from growthmix.model.variance import VarianceStructure
from growthmix.support.arrays import Floats


@dataclass(frozen=True, eq=False)
class BaselineCovariates(Component):
    """The model that `CovariateCoding` describes. Its parameters are reported if ``covariates="joint"``."""

    coding: Coding
    variance: VarianceStructure
    name = term_name = "covariates"

    @staticmethod
    def is_required(coding: Coding) -> bool:
        return coding.covariates is not None

    @property
    def _covariates(self) -> CovariateCoding:
        assert self.coding.covariates is not None
        return self.coding.covariates

    def declare_blocks(self) -> tuple[ParameterBlock, ...]:
        covariates = self._covariates
        predictors = [f"PC{j}" for j in range(1, covariates.predictor_counts[0])]
        names: list[str] = []
        for variable in covariates.categorical:
            levels = [f"{variable.name}[{level}]" for level in variable.levels[1:]]
            names += [name for level in levels for name in _name_coefficients("logit", level, predictors)]
            predictors += levels
        labels = [variable.label for variable in covariates.continuous]
        names += [name for label in labels for name in _name_coefficients("mean", label, predictors)]
        covariance_names = tuple(
            f"covariate.var({labels[a]})" if a == b else f"covariate.cov({labels[b]},{labels[a]})"
            for a, b in list_packed_pairs(len(labels))
        )
        return (
            ParameterBlock("coefficients", "Covariates", tuple(names), Domain.REAL, Role.COVARIATE, True),
            ParameterBlock(
                "covariance", "Covariate variances", covariance_names, Domain.COVARIANCE, Role.COVARIATE, True
            ),
        )

    def compute_units(self, standardization: Standardization) -> Mapping[str, BlockUnits]:
        covariates = self._covariates
        centres, scales = np.array([(v.centre, v.scale) for v in covariates.continuous]).reshape(-1, 2).T
        width, (a, b) = covariates.predictor_counts[-1], np.tril_indices(len(scales))
        coefficients, covariance = np.split(
            covariates.initial_values, [len(covariates.initial_values) - len(a)]
        )
        padding = (len(coefficients) - width * len(scales), 0)  # the logits have no units
        slope_scales = np.pad(scales.repeat(width), padding, constant_values=1)
        offsets = np.pad(np.outer(centres, np.eye(1, width)).ravel(), padding)
        return {
            "coefficients": BlockUnits(coefficients, np.diag(slope_scales), offsets),
            "covariance": BlockUnits(covariance, np.diag(scales[a] * scales[b])),
        }

    def get_term_options(self) -> Mapping[str, int]:
        covariates = self._covariates
        return {
            "base_count": covariates.predictor_counts[0],
            "factor_count": len(covariates.categorical),
            "continuous_count": len(covariates.continuous),
        }

    def pack_data(self, data: StandardizedDesign) -> TermArrays:
        values = self._encode_covariates(data.design)
        return {
            "predictors": self._covariates.build_predictors(values),
            "values": values.values,
            "indicator_counts": np.diff(self._covariates.predictor_counts),
        }

    def compute_log_jacobian(self, data: StandardizedDesign) -> Floats | float:
        """It is 0 for the conditional log-likelihood, from which the covariates' density cancels."""
        if self.coding.spec.options.covariates != "joint":
            return 0.0
        is_observed = ~np.isnan(self._encode_covariates(data.design).values)
        return np.asarray(is_observed @ -np.log([variable.scale for variable in self._covariates.continuous]))

    def predict_mean(self, parameters: ComponentParameters, design: Design) -> Floats:
        """The means (subjects, covariates, classes) of the continuous covariates given their predictors."""
        covariates, values = self._covariates, np.hstack(list(parameters.values.values()))
        predictors = covariates.build_predictors(self._encode_covariates(design))
        means = np.stack(
            [predictors @ CovariateDistribution(covariates, row).slopes.T for row in values], axis=2
        )
        centres, scales = np.array([(v.centre, v.scale) for v in covariates.continuous]).reshape(-1, 2).T
        return np.asarray(centres[:, None] + scales[:, None] * means)

    def _encode_covariates(self, design: Design) -> CovariateValues:
        return self._covariates.encode_columns(design.baseline_columns, design.n_subjects)


def _name_coefficients(stem: str, response: str, predictors: list[str]) -> list[str]:
    return [f"covariate.{stem}({response})", *(f"covariate.slope({response},{name})" for name in predictors)]
