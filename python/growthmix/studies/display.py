"""The summary and plots of a study."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from growthmix.studies.measures import PARAMETER_MEASURES
from growthmix.studies.result import FitFilter, Names, StudyResult
from growthmix.support.document import Document, Section, TextTable, format_fixed
from growthmix.support.errors import GrowthMixError
from growthmix.support.text import format_count
lazy from growthmix.reporting.plots import canvas

_FIT_MEASURES = (
    "converged",
    "counted",
    "admissible",
    "boundary",
    "recovered",
    "accuracy",
    "true_k",
    "true_var",
)
_PARAMETER_MEASURES = ("relative_bias", "se_sd", "coverage", "power")
_MAX_PARAMETER_ROWS = 120  # of the table of parameters


def summarize_study(study: StudyResult) -> Document:
    if study.fits.empty:
        return Document([Section("", ["A Monte Carlo study with no finished replication."])])
    overall = study.performance("analysis")
    measure_names = [
        name
        for name in _FIT_MEASURES
        if name in ("converged", "accuracy") or overall[name].std(ddof=0) or 0 < overall[name].mean() < 1
    ]
    if overall["counted"].equals(overall["converged"]):
        measure_names = [name for name in measure_names if name != "counted"]
    return Document(
        [
            Section("", [_format_heading(study), *study.failures()]),
            Section("Over all conditions", [format_measures(overall, measure_names)]),
            *_build_margin_sections(study),
            Section("Parameters, over all conditions", _build_parameter_blocks(study)),
        ]
    )


def format_measures(table: pd.DataFrame, names: list[str]) -> TextTable:
    """Format the measures in ``names`` as columns, each with its Monte Carlo error in brackets."""
    columns = [[str(label) for label in table.index.get_level_values(i)] for i in range(table.index.nlevels)]
    for name in names:
        values, errors = format_fixed(table[name], 3), format_fixed(table[f"{name}_mcse"], 3)
        columns.append(
            [f"{value} ({error})" if error else value for value, error in zip(values, errors, strict=True)]
        )
    return TextTable(
        [*map(str, table.index.names), *names], list(zip(*columns, strict=True)), table.index.nlevels
    )


def _format_heading(study: StudyResult) -> str:
    replication_counts, condition_count = (
        study.performance()["replications"],
        math.prod(map(len, study.factors.values())),
    )
    min_count, max_count = (
        replication_counts.min() if len(replication_counts) == condition_count * len(study.analyses) else 0,
        replication_counts.max(),
    )
    factors = "; ".join(f"{name}: {', '.join(map(str, levels))}" for name, levels in study.factors.items())
    condition_text = format_count(condition_count, "condition") + f" ({factors})" * bool(factors)
    replication_text = f"{min_count:,} to " * bool(min_count < max_count) + format_count(
        max_count, "replication"
    )
    return (
        f"A Monte Carlo study of simulated data: {condition_text}, with {replication_text} each, from "
        f"seed {study.seed}. Monte Carlo errors are in brackets. Convergence is over all replications, and "
        "the other measures over the counted fits."
    )


def _build_margin_sections(study: StudyResult) -> Iterator[Section]:
    for factor in (name for name, levels in study.factors.items() if len(levels) > 1):
        table = study.performance(["analysis", factor])
        for measure in ("converged", "accuracy"):
            wide = {
                f"{level}{suffix}": column.droplevel(factor)
                for suffix in ("", "_mcse")
                for level, column in table[measure + suffix].groupby(level=factor, observed=True)
            }
            levels = list(wide)[: len(wide) // 2]
            yield Section(
                f"{measure.capitalize()}, by {factor}", [format_measures(pd.DataFrame(wide), levels)]
            )


def _build_parameter_blocks(study: StudyResult) -> list[str | TextTable]:
    table = study.parameters("analysis").dropna(subset="truth")
    if table.empty:
        return []
    if len(table) > _MAX_PARAMETER_ROWS:
        return ["There are too many parameters to print; see parameters() and table()."]
    return [
        format_measures(table, list(_PARAMETER_MEASURES)),
        "Where the truth is 0, relative_bias is the bias itself.",
    ]


def plot_study(
    study: StudyResult,
    measure: str,
    x: str | None,
    panels: str | None,
    parameter: Names,
    fits: FitFilter,
    ax: Any,
) -> Any:
    """Draw a measure, and return the axes. `Study.plot` describes the arguments."""
    x = x or next((name for name, levels in study.factors.items() if len(levels) > 1), "analysis")
    if (
        panels is None
        and measure in PARAMETER_MEASURES
        and not isinstance(parameter, str)
        and x != "parameter"
    ):
        panels = "parameter"
    by = list(dict.fromkeys([*filter(None, [panels]), "analysis", x]))
    table = pd.concat(
        [study.table(measure + suffix, by, parameter=parameter, fits=fits) for suffix in ("", "_mcse")],
        axis=1,
    )
    table = table.dropna(subset=measure).reset_index()
    if table.empty:
        raise GrowthMixError(f"{measure} has no values to plot. Try another measure, or fits='all'.")
    groups = [(None, table)] if panels is None else list(table.groupby(panels, observed=True))
    figure, lines = canvas.Canvas(ax), {}
    axes = figure.create_panels(len(groups), shared=panels != "parameter", height=2.6 if panels else 4)
    levels = list(table[x].cat.remove_unused_categories().cat.categories)
    for panel, (title, rows) in zip(axes, groups, strict=True):
        for name, line in rows.groupby("analysis", observed=True):
            i = study.analyses.index(str(name))
            positions = np.array([levels.index(level) for level in line[x]]) + 0.3 * (
                (i + 0.5) / len(study.analyses) - 0.5
            )
            style = canvas.get_class_style(i)
            style |= {"color": canvas.get_series_color(i), "linewidth": 1.2, "elinewidth": 0.8}
            lines[i] = panel.errorbar(positions, line[measure], 1.96 * line[f"{measure}_mcse"], **style)
        canvas.set_tick_labels(panel, range(len(levels)), [str(level) for level in levels])
        if panels:
            canvas.set_title(
                panel, str(title) if panels in ("parameter", "analysis") else f"{panels} = {title!s}"
            )
    figure.set_axis_labels(x, measure.replace("_", " ") + f" of {parameter}" * isinstance(parameter, str))
    figure.add_legend([lines[i][0] for i in sorted(lines)], [study.analyses[i] for i in sorted(lines)])
    figure.add_footnote("Simulated data. Bars are 1.96 Monte Carlo errors either way.")
    return axes[0] if panels is None else np.array(axes, dtype=object)
