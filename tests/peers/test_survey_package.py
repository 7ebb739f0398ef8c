"""Strata, subpopulations and the cluster jackknife, against the stored results of R's survey package."""

import json
from pathlib import Path

import numpy as np
import pytest

import growthmix as gm

FIGURES = json.loads(Path(__file__).with_name("survey_figures.json").read_text())
FORMULAS = {"incomplete": "y ~ time + x + (0 | id)", "complete": "complete ~ time + (time | id)"}
DESIGNS = {
    "strata": {"strata": "stratum"},
    "strata_clusters": {"strata": "stratum", "cluster": "psu"},
    "subpopulation": {"subpopulation": "x > 0"},
    "subpopulation_strata": {"strata": "stratum", "subpopulation": "is_positive"},
    "subpopulation_clusters": {"strata": "stratum", "cluster": "psu", "subpopulation": "x > -0.5 & site > 4"},
    "few_clusters": {"strata": "zone", "cluster": "region", "survey_adjustment": False},
    "jackknife": {"cluster": "region"},
    "jackknife_strata": {"strata": "zone", "cluster": "region"},
    "jackknife_subpopulation": {"strata": "zone", "cluster": "region", "subpopulation": "region > 1"},
}


@pytest.mark.parametrize("outcome", FORMULAS)
@pytest.mark.parametrize("design", DESIGNS)
def test_coefficients_match_svyglm(panel, design, outcome):
    site, expected = panel["site"], FIGURES[design][outcome]
    data = panel.assign(
        stratum=site % 5, psu=site // 5, region=site % 12, zone=site % 3, is_positive=panel["x"] > 0
    )
    fit = gm.fit(FORMULAS[outcome], data, weights="weight", **DESIGNS[design])
    params = fit.params.iloc[: len(expected["se"])]
    np.testing.assert_allclose(params["estimate"], expected["estimate"], atol=1e-5)
    # R iterates each replicate to convergence, and growthmix takes one Newton step.
    np.testing.assert_allclose(params["se"], expected["se"], rtol=0.05 if "jackknife" in design else 1e-4)
    assert fit.residual_df == (np.inf if design == "few_clusters" else expected["df"])
