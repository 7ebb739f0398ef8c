"""The covariate model in a saved fit."""

from dataclasses import asdict, replace

import msgspec
import numpy as np

from growthmix.data.baseline import carry_subject_values, read_covariate_columns
from growthmix.data.coding import Coding
from growthmix.data.covariate_coding import CovariateCoding, CovariateVariable
from growthmix.data.design import Design
from growthmix.data.subjects import find_subjects
from growthmix.data.table import read_columns
from growthmix.model.blocks import unpack_symmetric
from growthmix.storage import schema
from growthmix.storage.arrays import check_array, require_valid

_PATH = "model.components.covariates"


def encode_covariates(coding: CovariateCoding, blocks: dict[str, tuple[str, ...]]) -> schema.CovariatesRecord:
    modelled, predictors = (
        [msgspec.convert(asdict(variable), schema.CovariateRecord) for variable in variables]
        for variables in (coding.variables, coding.predictors)
    )
    return schema.CovariatesRecord(
        "covariates", blocks, modelled, predictors, coding.rotation, coding.initial_values
    )


def decode_covariates(record: schema.ModelRecord, coding: Coding) -> Coding:
    """``coding`` with the carried columns and the covariate model of ``record``."""
    columns, carried = set(coding.kinds), record.variables.carried_columns
    require_valid(columns.issuperset(carried), "model.variables.carried_columns", "should have types")
    saved = next((c for c in record.components if isinstance(c, schema.CovariatesRecord)), None)
    if saved is None:
        return replace(coding, carried_columns=carried)
    modelled, predictors = (
        tuple(CovariateVariable(**msgspec.structs.asdict(variable)) for variable in variables)
        for variables in (saved.modelled, saved.predictors)
    )
    is_known = all(
        v.name in columns & coding.typical_values.keys() and (v.levels or coding.kinds[v.name] == "number")
        for v in modelled + predictors
    )
    require_valid(modelled and is_known, _PATH, "should describe columns that have types")
    width = 1 + sum(len(v.levels) - 1 if v.levels else 1 for v in predictors)
    rotation = check_array(saved.rotation, (width, None), f"{_PATH}.rotation")
    categorical, continuous = (
        tuple(v for v in modelled if v.levels),
        tuple(v for v in modelled if not v.levels),
    )
    covariates = CovariateCoding(categorical, continuous, predictors, rotation, saved.initial_values)
    counts, order = covariates.predictor_counts, len(continuous)
    first_variance = int(np.diff(counts) @ counts[:-1]) + order * counts[-1]
    values = check_array(
        saved.initial_values, (first_variance + order * (order + 1) // 2,), f"{_PATH}.initial_values"
    )
    is_definite = (np.linalg.eigvalsh(unpack_symmetric(values[first_variance:], order)) > 0).all()
    require_valid(is_definite, f"{_PATH}.initial_values", "should end with a positive definite covariance")
    return replace(coding, carried_columns=carried, covariates=covariates)


def restore_covariate_columns(design: Design) -> Design:
    """``design`` with its ``covariate_columns``, which are read from its frame."""
    coding = design.coding
    if coding.covariates is None:
        return design
    has_columns = coding.spec.structure.columns.union(
        coding.spec.id_columns, coding.auxiliary_columns
    ) <= set(design.frame.columns)
    require_valid(has_columns, "subjects.frame", "should have the columns of the formula")
    table = read_columns(coding.spec, design.frame, coding.kinds)
    table = carry_subject_values(
        table, find_subjects(design.frame, *coding.spec.id_columns), coding.carried_columns
    )
    return replace(design, covariate_columns=read_covariate_columns(coding, table, design.rows, design.time))
