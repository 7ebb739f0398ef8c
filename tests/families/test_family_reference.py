"""Non-Gaussian fits against other programs' fits, refined by an independent maximisation."""

import json
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
from reference_cases import DIRECTORY

CASES = json.loads(Path(DIRECTORY, "families", "cases.json").read_text()) if DIRECTORY else []
# The reference's finite-difference Hessian is inaccurate for these parameters. The values are the limits of
# central differences of the closed-form likelihood in NumPy, as the relative step decreases to 1e-4.
CORRECTED_ERRORS = {"lcmm-paquid-beta-k1": {"transform.shape2": 0.06941, "transform.scale": 0.011314}}


@pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
@pytest.mark.parametrize("case", [pytest.param(c, id=c["name"]) for c in CASES])
def test_default_fit_matches_reference(case):
    data, expected = pd.read_csv(Path(DIRECTORY, "families", case["data"])), case["expected"]
    fit = gm.fit(case["formula"], data, **case["options"])
    assert fit.converged
    assert (fit.n_subjects, fit.n_obs, fit.n_params) == tuple(
        expected[key] for key in ("n_subjects", "n_obs", "n_params")
    )
    assert fit.loglik == pytest.approx(expected["exact_loglik"], abs=0.01)

    exact = pd.DataFrame(expected["exact_params"], index=["estimate", "se"], dtype=float).T
    exact = exact.drop(expected.get("divergent", []), errors="ignore")
    exact.update(pd.Series(CORRECTED_ERRORS.get(case["name"], {}), name="se", dtype=float))
    at_bound = exact.index[exact["se"].isna() & (not expected.get("divergent"))]
    assert set(at_bound) <= set(fit.boundary)
    exact = exact.drop(at_bound)
    tables = [
        fit.relabel(order).params.loc[exact.index] for order in permutations(range(1, fit.n_classes + 1))
    ]
    # A case with infinite estimates has no reference standard errors, so the fit's own set the scale.
    distances = [
        (table["estimate"] - exact["estimate"]) / exact["se"].fillna(table["se"]) for table in tables
    ]
    errors = [distance.abs().max(skipna=False) for distance in distances]
    assert np.nanmin(errors) < 0.1
    if not expected.get("divergent"):
        np.testing.assert_allclose(tables[np.nanargmin(errors)]["se"], exact["se"], rtol=0.02)
