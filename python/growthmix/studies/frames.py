"""Conversion of a store's tables to frames whose row order is independent of the execution order."""

import json
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from growthmix.studies.identity import format_condition_key
from growthmix.studies.measures import PARAMETER_MEASURES

FIT_KEY = ["replication", "analysis", "attempt"]  # identifies a fit within its condition


def is_measure(name: str) -> bool:
    """Whether ``name`` is a column of a table of measures that the table of fits does not have."""
    return name in (*PARAMETER_MEASURES, "fits", "replications", "parameter", "criterion") or name.endswith(
        "_mcse"
    )


def build_fit_frame(
    stored: pd.DataFrame, factors: Mapping[str, list[Any]], analyses: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the fits indexed by fit id, with a column for each factor, and the names of the extras."""
    fits = stored.set_index("fit")
    keys = [
        format_condition_key(dict(zip(factors, labels, strict=True))) for labels in product(*factors.values())
    ]
    condition = pd.Index(keys).get_indexer(pd.Index(fits["condition"]))
    level_indices = np.unravel_index(condition, [len(levels) for levels in factors.values()] or [1])
    levels = {
        name: pd.Categorical.from_codes(level_indices[i], pd.Index(factors[name]))
        for i, name in enumerate(factors)
    }
    fits = fits.assign(condition=condition, analysis=pd.Categorical(fits["analysis"], analyses))
    extras_json, reserved_names = fits.pop("extras").dropna(), {*fits, *factors}
    extras = pd.DataFrame([json.loads(text) for text in extras_json], extras_json.index).sort_index(axis=1)
    extras = extras.rename(
        columns=lambda name: f"{name}_" if name in reserved_names or is_measure(name) else name
    )
    fits = pd.DataFrame(levels, fits.index).join([fits, extras])
    return fits.sort_values(["condition", *FIT_KEY]), list(extras.columns)


def build_estimate_frame(stored: pd.DataFrame, fits: pd.DataFrame) -> pd.DataFrame:
    """Return the estimates of ``fits``, in the same order."""
    fit_index = fits.index.get_indexer(pd.Index(stored["fit"]))
    estimates = stored[fit_index >= 0].iloc[np.argsort(fit_index[fit_index >= 0], kind="stable")]
    return estimates.assign(parameter=pd.Categorical(estimates["parameter"], estimates["parameter"].unique()))


def to_public_frame(rows: pd.DataFrame) -> pd.DataFrame:
    """Convert categorical columns to their values' dtypes, and drop the fit and condition ids."""
    dtypes = {name: column.cat.categories.dtype for name, column in rows.select_dtypes("category").items()}
    return rows.astype(dtypes).drop(columns="condition", errors="ignore").reset_index(drop=True)
