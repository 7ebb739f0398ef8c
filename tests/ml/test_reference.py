"""Comparisons with other programs' results on real data."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
import oracle
from reference_cases import CASES, parametrize_cases

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
# Maxima that the sources found in a few starts of a hundred.
RARE_MAXIMUM_CASES = (
    "paquid-mmse-lcga-k3",
    "paquid-mmse-ri-k3",
    "paquid-mmse-ri-k4",
    "lcmm-two-k2",
    "lcmm-paquid-k3",
)


def fit_case(reference, case, **options):
    return gm.fit(case["formula"], pd.read_csv(reference / case["data"]), **case["options"] | options)


def align_classes(fit, expected):
    orders = [
        [k + 1 for k in order]
        for order in permutations(range(fit.n_classes))
        if fit.model.constraints.is_symmetric(list(order))
    ]
    estimates = pd.Series({name: value for name, (value, _) in expected.items()})
    tables = [fit.relabel(order).params.loc[estimates.index] for order in orders]
    return min(tables, key=lambda table: (table["estimate"] - estimates).abs().sum())


@parametrize_cases(lambda case: True)
def test_reference_case(reference, case):
    fit, expected = fit_case(reference, case), case["expected"]
    assert (fit.n_subjects, fit.n_params) == (expected["n_subjects"], expected["n_params"])
    assert fit.converged
    assert fit.loglik > expected["loglik"] - 0.02
    if fit.loglik > expected["loglik"] + 0.02:
        assert oracle.compute_fit_loglik(fit) == pytest.approx(fit.loglik, abs=1e-6)
        return
    for name, tolerance in {"bic": 0.04, "abic": 0.04, "entropy": 0.001, "scaling": 0.005}.items():
        if name in expected:
            assert getattr(fit, name) == pytest.approx(expected[name], abs=tolerance), name
    if "params" not in expected:
        return
    table, rounding = (
        align_classes(fit, expected["params"]),
        0.00051 if case["source"]["program"] == "Mplus" else 0,
    )
    for name, (estimate, se) in expected["params"].items():
        actual = table.loc[name]
        assert abs(actual["estimate"] - estimate) <= max(rounding, (se or actual["se"]) / 20), name
        assert se is None or abs(actual["se"] - se) <= max(rounding, 0.02 * se), name


@parametrize_cases(lambda case: "admissible_loglik" in case["expected"])
def test_admissible_maximum(reference, case):
    fit = fit_case(reference, case, admissible=True)
    assert fit.loglik > case["expected"]["admissible_loglik"] - 0.02
    assert np.isfinite(fit.params["se"].drop(list(fit.boundary))).all()


@parametrize_cases(lambda case: case["name"] in RARE_MAXIMUM_CASES)
def test_rare_maxima_are_found_from_every_seed(reference, case):
    logliks = [fit_case(reference, case, seed=seed, se="none").loglik for seed in range(10)]
    assert min(logliks) > case["expected"]["loglik"] - 0.02


def test_defaults_match_lme4_on_sleepstudy(reference):
    fit = gm.fit("reaction ~ time + (time | id)", pd.read_csv(reference / "data/sleepstudy.csv"))
    expected = next(case["expected"] for case in CASES if case["name"] == "lme4-sleepstudy")
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-4)
    assert fit.params["se"]["time"] == pytest.approx(expected["params"]["time"][1], rel=1e-4)
    assert fit.residual_quantiles == pytest.approx([-3.9416, -0.4656, 0.0289, 0.4636, 5.1793], abs=1e-4)
