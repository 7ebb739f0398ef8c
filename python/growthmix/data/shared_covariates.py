"""One covariate model for several formulas, which makes their likelihoods comparable.

A covariate that only one formula uses still predicts the missing values of the others, so every likelihood
needs it. Otherwise that formula would fit better even if the covariate had no effect on the outcome.
"""

from dataclasses import replace

import pandas as pd

from growthmix.data import baseline
from growthmix.data.coding import Coding
from growthmix.data.covariate_coding import CovariateVariable, build_covariate_coding
from growthmix.data.design import Design
from growthmix.data.subjects import find_subjects
from growthmix.data.table import find_factor_columns, read_columns
from growthmix.formula.values import Column
from growthmix.support.errors import FormulaError


def have_same_covariate_model(first: Coding, second: Coding) -> bool:
    """Whether the likelihoods of two codings of the same subjects include the same covariate distribution."""
    a, b = first.covariates, second.covariates
    if a is None or b is None:
        return a is b
    is_joint_equal = first.spec.options.covariates == second.spec.options.covariates
    return is_joint_equal and (a.variables, a.predictors) == (b.variables, b.predictors)


def share_covariate_model(designs: list[Design]) -> list[Design]:
    """``designs``, which have the same rows of one data frame, with a model of all of their covariates."""
    codings = [design.coding for design in designs]
    if all(have_same_covariate_model(codings[0], coding) for coding in codings):
        return designs
    variables = _merge_variables(codings)
    names = set(variables)
    if codings[0].spec.options.covariates != "joint":
        names.update(*map(baseline.list_conditioning_columns, codings))
    columns = {name: column for design in designs for name, column in _read_recorded_columns(design).items()}
    covariates = build_covariate_coding(
        baseline.select_first_values(
            columns, sorted(names), variables, designs[0].rows, designs[0].row_offsets
        ),
        [variables[name] for name in sorted(variables)],
        set().union(*(find_factor_columns(coding.spec) for coding in codings)),
    )
    frame = pd.concat([design.frame for design in designs], axis=1)
    frame = frame.loc[:, ~frame.columns.duplicated()]
    ranges = {name: ends for coding in codings for name, ends in coding.ranges.items() if name in names}
    kinds = {name: kind for coding in codings for name, kind in coding.kinds.items() if name in names}
    typical = {
        name: value for coding in codings for name, value in coding.typical_values.items() if name in names
    }
    carried = tuple(
        dict.fromkeys(name for coding in codings for name in coding.carried_columns if name in names)
    )

    def extend_design(design: Design) -> Design:
        own = design.coding
        coding = replace(
            own,
            covariates=covariates,
            kinds=kinds | own.kinds,
            typical_values=typical | own.typical_values,
            ranges=ranges | own.ranges,
            carried_columns=tuple(dict.fromkeys(own.carried_columns + carried)),
        )
        row_columns = {name: columns[name][design.rows] for name in names | own.spec.structure.columns}
        return replace(design, coding=coding, frame=frame, covariate_columns=row_columns)

    return list(map(extend_design, designs))


def _merge_variables(codings: list[Coding]) -> dict[str, CovariateVariable]:
    """The modelled covariates, each with the most restricted values that any formula needs."""
    variables = [v for coding in codings if coding.covariates for v in coding.covariates.variables]
    variables.sort(key=lambda v: (bool(v.levels), v.is_log, v.bounds != (None, None)))
    merged = {variable.name: variable for variable in variables}
    for structure in (coding.spec.structure for coding in codings):
        recoded = structure.columns.difference(baseline.list_integrable_columns(structure.variables))
        if conflicts := sorted(recoded.intersection(merged)):
            raise FormulaError(
                f"One formula integrates over the missing values of {conflicts[0]!r} and another recodes "
                "them, so their likelihoods cannot be compared. Pass drop='row'."
            )
    return merged


def _read_recorded_columns(design: Design) -> dict[str, Column]:
    coding = design.coding
    table = read_columns(coding.spec, design.frame, coding.kinds)
    subjects = find_subjects(design.frame, *coding.spec.id_columns)
    return baseline.carry_subject_values(table, subjects, coding.carried_columns).columns
