"""The schema of format 1, which release 0.2.0 wrote, and its conversion to format 2."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from growthmix.formula.combinations import IMPUTATION_METHODS
from growthmix.formula.functions import Function
from growthmix.storage import schema
from growthmix.storage.arrays import check_array
from growthmix.storage.formula_migration import migrate_formula
from growthmix.storage.model import decode_model, encode_model
from growthmix.storage.parameters import ParameterCodec
from growthmix.support import limits
from growthmix.support.arrays import Floats

# Format 1 stored `phi` class by class, and within a class in this order.
_BLOCK_ORDER = (
    "outcome.fixed_effects",
    "outcome.random_covariance",
    "outcome.residual_variances",
    "outcome.residual_correlations",
    "outcome.time_scores",
    "membership.logits",
    "missingness.probabilities",
)
# Format 1 stored warnings as text. These are the four that name a subject or a row, by their codes. The
# group is greedy and anchored by the message's fixed ending, so no label can extend beyond it.
_SUBJECT_WARNINGS = {
    "duplicate-rows": r"Found .*? in the model's columns(; the first is row .*)\. All were analysed\..*",
    "suspect-code": r"The column .*? other values(, first in row .*)\. If that is a code for missing, .*",
    "suspect-level": r"The column .*?( in row .*), and for no other subject\. If it means missing, .*",
    "repeated-occasion": r"There are two rows( for subject .*)\. So residual variances by occasion .*",
}
_CLASS_NUMBER = re.compile(r"(\bc(?=\d{1,2}\.)|\b[Cc]lass (?=\d{1,2}\b))(\d+)")


class CodingV1(Struct):
    x_names: schema.ColumnNames
    common: tuple[bool, ...]
    z_names: Annotated[tuple[str, ...], Meta(max_length=limits.RANDOM_EFFECTS)]
    z_blocks: tuple[schema.Count, ...]
    g_names: schema.ColumnNames
    occasions: Annotated[tuple[str, ...], Meta(max_length=limits.OCCASIONS)] | None
    occasion_times: tuple[float, ...] | None
    wave_values: tuple[float, ...] | None
    by_time: bool
    common_times: bool
    time_range: tuple[float, float]
    known_labels: tuple[str, ...] | None
    typical: dict[str, float | str]
    ranges: dict[str, Floats]
    kinds: dict[str, Literal["number", "factor"]]
    row_memory: dict[str, schema.TermStateRecord]
    subject_memory: dict[str, schema.TermStateRecord]


class UnitsV1(Struct):
    x: schema.RotationRecord
    z: schema.RotationRecord
    g: schema.RotationRecord
    trend: Floats
    scale: Annotated[float, Meta(gt=1e-150, lt=1e150)]
    least_squares: Floats
    scores: Floats
    lag: schema.Positive
    signed: bool


class ModelV1(Struct):
    formula: str
    options: dict[str, Any]
    variance: schema.VarianceRecord
    coding: CodingV1
    units: UnitsV1


class WarningV1(Struct):
    kind: schema.Severity
    text: str


class ResultsV1(Struct):
    estimates: Floats
    covariance: Floats | None
    phi: Floats
    phi_vcov: Floats | None
    loglik: float | None
    converged: bool
    boundary: tuple[str, ...]
    warnings: list[WarningV1]
    notes: tuple[tuple[str, str], ...]
    sample: schema.SampleRecord
    structures: schema.TableRecord | None
    search: schema.SearchRecord | None


class MlResultsV1(ResultsV1):
    se: Literal["robust", "hessian", "none"]
    scaling: Floats | None
    jacobian: Floats
    inverse_information: Floats
    outer: Floats


class BayesResultsV1(ResultsV1):
    priors: dict[str, str]
    kept_criteria: schema.CriteriaRecord | None
    mixing: schema.ConvergenceRecord
    named_draws: Floats
    phi_draws: Floats


class PooledResultsV1(ResultsV1):
    imputations: schema.TableRecord
    each_estimate: Floats
    each_covariance: Floats
    complete_df: Floats
    transform: bool


class DesignV1(Struct):
    frame: schema.TableRecord
    rows: list[schema.Count]
    ids: schema.ColumnRecord
    appearance: list[schema.Count]
    start: list[schema.Count]
    y: Floats
    time: Floats
    occasion: list[schema.Count] | None
    X: Floats
    Z: Floats
    G: Floats
    dX: Floats | None
    dZ: Floats | None
    weights: Floats | None
    cluster: list[schema.Count] | None
    known: list[schema.OptionalIndex] | None
    dropped: schema.DroppedRecord
    warnings: list[WarningV1]


class SubjectsV1(Struct):
    design: DesignV1
    probabilities: Floats
    effects: Floats


class FitV1(Struct, tag_field="kind"):
    written_by: str
    model: ModelV1
    parameters: tuple[str, ...]
    subjects: SubjectsV1 | None


class MlFitV1(FitV1, tag="ml"):
    results: MlResultsV1


class BayesFitV1(FitV1, tag="bayes"):
    results: BayesResultsV1


class PooledFitV1(FitV1, tag="pooled"):
    results: PooledResultsV1


AnyFitV1 = MlFitV1 | BayesFitV1 | PooledFitV1


def migrate_version1(saved: AnyFitV1, functions: Mapping[str, Function] | None) -> schema.FitRecord:
    """Convert a format 1 fit. The model is built first, because format 1 does not state the block sizes."""
    model = decode_model(_migrate_model(saved.model, functions), functions)
    codec = ParameterCodec(model, saved.parameters)
    return schema.FitRecord(
        format=schema.FORMAT,
        version=2,
        written_by=saved.written_by,
        model=encode_model(model, codec),
        results=_migrate_results(saved.results, saved.parameters, codec),
        subjects=None if saved.subjects is None else _migrate_subjects(saved.subjects),
    )


def _migrate_model(saved: ModelV1, functions: Mapping[str, Function] | None) -> schema.ModelRecord:
    coding, units = saved.coding, saved.units
    formula = migrate_formula(
        saved.formula, coding.z_names, [coding.row_memory, coding.subject_memory], functions
    )
    gaussian = schema.GaussianRecord(
        name="outcome",
        blocks={},
        variance=saved.variance,
        coding=schema.GaussianCodingRecord(
            coding.x_names, coding.common, coding.z_names, coding.z_blocks, coding.row_memory
        ),
        standardization=schema.GaussianStandardizationRecord(
            units.x,
            units.z,
            units.trend,
            units.scale,
            units.least_squares,
            units.scores,
            units.lag,
            units.signed,
        ),
    )
    membership_coding = schema.MembershipCodingRecord(
        coding.g_names, coding.known_labels, coding.subject_memory
    )
    return schema.ModelRecord(
        formula=formula,
        options=_state_dropping(saved),
        variables=schema.VariablesRecord(coding.kinds, coding.typical, coding.ranges),
        timing=schema.TimingRecord(
            time_range=coding.time_range,
            occasion_labels=coding.occasions,
            occasion_times=coding.occasion_times,
            wave_values=coding.wave_values,
            variance_by_occasion_allowed=coding.by_time,
            common_times=coding.common_times,
        ),
        components=[gaussian, schema.MembershipRecord("membership", {}, membership_coding, units.g)],
    )


def _migrate_results(saved: ResultsV1, names: tuple[str, ...], codec: ParameterCodec) -> schema.ResultsRecord:
    order = _compute_phi_order(codec)
    size, covariance = len(order), None
    if saved.phi_vcov is not None:
        matrix = check_array(saved.phi_vcov, (size, size), "results.phi_vcov", finite=False)
        covariance = codec.encode_covariance(matrix[np.ix_(order, order)])
    return schema.ResultsRecord(
        parameter_names=names,
        estimates=saved.estimates,
        covariance=saved.covariance,
        internal_estimates=codec.encode_blocks(check_array(saved.phi, (size,), "results.phi")[order]),
        internal_covariance=covariance,
        loglik=saved.loglik,
        converged=saved.converged,
        boundary=saved.boundary,
        diagnostics=list(map(_migrate_warning, saved.warnings)),
        notes=saved.notes,
        sample=saved.sample,
        structures=saved.structures,
        search=saved.search,
        method=_migrate_method(saved, order, codec),
        has_custom_order=True,  # format 1 does not say whether the classes were relabelled
    )


def _compute_phi_order(codec: ParameterCodec) -> list[int]:
    """Return, for each entry of the in-memory ``phi``, its index in format 1."""
    indices = np.hstack([codec.block_indices[key] for key in _BLOCK_ORDER if key in codec.block_indices])
    return [int(index) for index in np.argsort(indices.ravel())]


def _migrate_method(
    saved: ResultsV1, order: list[int], codec: ParameterCodec
) -> schema.MlRecord | schema.BayesRecord | schema.PooledRecord:
    if isinstance(saved, MlResultsV1):
        jacobian = check_array(saved.jacobian, (len(order), None), "results.jacobian", finite=False)
        blocks = codec.encode_blocks(jacobian[order].T)
        return schema.MlRecord(saved.se, saved.scaling, blocks, saved.inverse_information, saved.outer)
    if isinstance(saved, BayesResultsV1):
        draws = check_array(saved.phi_draws, (None, None, len(order)), "results.phi_draws")
        blocks = codec.encode_blocks(draws[..., order])
        return schema.BayesRecord(saved.priors, saved.named_draws, blocks, saved.mixing, saved.kept_criteria)
    assert isinstance(saved, PooledResultsV1)
    return schema.PooledRecord(
        saved.imputations, saved.each_estimate, saved.each_covariance, saved.complete_df, saved.transform
    )


def _migrate_warning(saved: WarningV1) -> schema.DiagnosticRecord:
    """Recover the typed fields of a warning: the clause that names a subject, or else the class numbers."""
    text = saved.text
    for code, pattern in _SUBJECT_WARNINGS.items():
        if match := re.fullmatch(pattern, text, re.DOTALL):
            detail = schema.MessageFieldRecord("detail", "subject", match[1])
            return schema.DiagnosticRecord(
                code, saved.kind, [text[: match.start(1)], detail, text[match.end(1) :]]
            )
    # Splitting gives triples of text, a class's prefix and its number.
    parts = [
        schema.MessageFieldRecord("class", "class", piece) if index % 3 == 2 else piece
        for index, piece in enumerate([text] if saved.kind == "data" else _CLASS_NUMBER.split(text))
    ]
    return schema.DiagnosticRecord("unspecified", saved.kind, parts)


def _migrate_subjects(saved: SubjectsV1) -> schema.SubjectsRecord:
    design = saved.design
    return schema.SubjectsRecord(
        frame=design.frame,
        frame_rows=design.rows,
        ids=schema.TableRecord(index=[design.ids], columns=[]),
        input_order=design.appearance,
        row_offsets=design.start,
        times=design.time,
        occasions=design.occasion,
        weights=design.weights,
        clusters=design.cluster,
        posterior=saved.probabilities,
        dropped=design.dropped,
        diagnostics=list(map(_migrate_warning, design.warnings)),
        components=[
            schema.GaussianDataRecord(
                "outcome", design.y, design.X, design.Z, design.dX, design.dZ, saved.effects
            ),
            schema.MembershipDataRecord("membership", design.G, design.known),
        ],
    )


def _state_dropping(saved: ModelV1) -> dict[str, Any]:
    """The options, with the ``drop`` that format 1 implies for a model with covariates."""
    has_covariates = saved.coding.typical.keys() - {saved.options.get("time"), saved.options.get("wave")}
    is_imputed = saved.options.get("missing") in IMPUTATION_METHODS
    return {"drop": "row"} | saved.options if has_covariates and not is_imputed else saved.options
