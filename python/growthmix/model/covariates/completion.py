"""Designs and frames in which the missing covariates are drawn from the fitted model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from growthmix.data.baseline import carry_subject_values
from growthmix.data.covariate_design import substitute_covariates
from growthmix.data.design import Design
from growthmix.data.subjects import find_subjects
from growthmix.data.table import read_columns
from growthmix.formula.values import Column, Factor
from growthmix.model.covariates.replicas import CovariateIntegration
from growthmix.model.evaluator import LikelihoodEvaluator
from growthmix.model.model import Model
from growthmix.support.arrays import Floats, Ints


class PosteriorCovariateSampler:
    """Draws the missing covariates of ``design`` given all its data, from the nodes of a quadrature rule."""

    def __init__(self, design: Design, model: Model) -> None:
        assert design.coding.covariates is not None
        self._design, self._model, self._coding = design, model, design.coding.covariates
        self._replicas = CovariateIntegration(design, self._coding, None).replicas
        self._evaluator = LikelihoodEvaluator(self._replicas.design, model)
        self._log_weights = np.concatenate([group.log_weights.ravel() for group in self._replicas.groups])

    def draw_design(self, phi: Floats, rng: np.random.Generator) -> Design:
        """The design with complete covariates."""
        design, replicas = self._design, self._replicas
        logliks = self._evaluator.create_likelihood(self._model).evaluate_subjects(phi, None, False, 1).loglik
        keys = logliks + self._log_weights + rng.gumbel(size=len(logliks))
        order = np.lexsort((-keys, replicas.subjects))
        subjects, first = np.unique(replicas.subjects[order], return_index=True)
        data, nodes = (
            self._coding.encode_columns(d.baseline_columns, d.n_subjects) for d in (design, replicas.design)
        )
        data.codes[subjects], data.values[subjects] = nodes.codes[order[first]], nodes.values[order[first]]
        return substitute_covariates(design, data)


def complete_frame(design: Design, model: Model, phi: Floats, rng: np.random.Generator) -> Design:
    """``design`` with a posterior draw of any missing covariates, in its matrices and in its frame."""
    coding = design.coding
    if not coding.carried_columns:
        return design
    subjects = find_subjects(design.frame, *coding.spec.id_columns)
    table = carry_subject_values(
        read_columns(coding.spec, design.frame, coding.kinds), subjects, coding.carried_columns
    )
    first_rows = design.rows[design.row_offsets[:-1]]
    columns = {name: table.columns[name][first_rows] for name in coding.carried_columns}
    if LikelihoodEvaluator(design, model).has_missing_covariates:
        design = PosteriorCovariateSampler(design, model).draw_design(phi, rng)
        columns |= get_term_values(design)
    indices = np.full(len(subjects.ids) + 1, -1)
    indices[subjects.codes[first_rows]] = np.arange(design.n_subjects)
    return replace(design, frame=assign_columns(design.frame, columns, indices[subjects.codes]))


def get_term_values(design: Design) -> dict[str, Column]:
    """By subject, the values at which the terms of a complete ``design`` have its modelled covariates."""
    assert design.coding.covariates is not None
    return design.coding.covariates.clip_columns(design.baseline_columns)


def assign_columns(frame: pd.DataFrame, columns: Mapping[str, Column], subjects: Ints) -> pd.DataFrame:
    """``frame`` with ``columns``, which are by subject. ``subjects`` has each row's index, or -1."""
    assigned = {}
    for name, column in columns.items():
        values = (
            pd.Categorical.from_codes(column.codes, pd.Index(column.levels))
            if isinstance(column, Factor)
            else pd.array(column, dtype=np.float64)
        )
        assigned[name] = values.take(subjects, allow_fill=True)
    return frame.assign(**assigned)
