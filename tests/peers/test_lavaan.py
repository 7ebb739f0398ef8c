"""Fit indices, Wald tests and delta-method errors, against lavaan."""

import pytest

import growthmix as gm

GROWTH, COVARIATES = "y ~ time + (time | id)", "y ~ time * x + w + (time | id)"
CASES = {
    "complete": "complete ~ time + (time | id)",
    "missing": GROWTH,
    "robust": f"{GROWTH}, se='robust'",
    "baseline_covariate": "y ~ time * x + (time | id)",
    "covariates": COVARIATES,
    "covariates_robust": f"{COVARIATES}, se='robust'",
    "scores": f"{GROWTH}, scores='free'",
    "weights": f"{GROWTH}, weights='weight'",
    "cluster": f"{GROWTH}, cluster='site'",
}


@pytest.mark.parametrize("case", CASES)
def test_fit_indices_match_lavaan(panel, figures, case):
    actual = gm.fit(CASES[case], panel, resid="time", admissible=False).goodness().to_dict()
    expected = figures["goodness"][case]
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_absent_rows_give_the_same_indices_as_empty_cells(panel, figures):
    fit = gm.fit(CASES["baseline_covariate"], panel.dropna().sample(frac=1, random_state=0), resid="time")
    expected = figures["goodness"]["baseline_covariate"]
    assert fit.goodness().chi_square == pytest.approx(expected["chi_square"], abs=1e-4)


def test_expressions_match_lavaan(panel, figures):
    fit, expected = gm.fit(CASES["robust"], panel, resid="time"), figures["hypotheses"]
    correlation = "cov(Intercept,time) / sqrt(var(time) * var(Intercept))"
    table = fit.contrast({"level": "Intercept + 4 * time", "r": correlation}).table
    for name, pair in expected["defined"].items():
        assert table.loc[name, ["estimate", "se"]].tolist() == pytest.approx(pair, rel=1e-4)
    test = fit.test(["Intercept + 4*time = 3", "var(Intercept) = 12 * var(time)"])
    assert [test.statistic, test.df, test.p] == pytest.approx(list(expected["wald"].values()), rel=1e-3)
