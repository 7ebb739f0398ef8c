"""Under memory and CPU limits, input above a documented limit is rejected, and other input runs."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
import simulated
from growthmix.cli import main
from growthmix.estimation.imputation.incomplete_data import IncompleteData
from growthmix.model.conditional import draw_missing_outcomes
from growthmix.model.moments import Moments

FACTORS = [f"f{i}" for i in range(30)]
SPLINES = " + ".join(f"bs(w + {i}, df=400)" for i in range(400))
GROWTH = "i s | y1@0 y2@1 y3@2 y4@3;"

# The formula, and the expected error message.
OVER_LIMIT = {
    "classes": ("y ~ time | class(1:1000000000)", "from 1 to 50"),
    "length": ("y ~ time" + " + time" * 3000, "limit is 20,000"),
    "nesting": ("y ~ " + "(" * 5000 + "time" + ")" * 5000, "40 levels"),
    "degree": ("y ~ time + poly(w, 1000000000)", "from 1 to 20"),
    "crossed terms": ("y ~ " + " * ".join(FACTORS), "limit is 500"),
    "crossed levels": ("y ~ time + " + ":".join(FACTORS), "limit is 500"),
    "many splines": (f"y ~ time + {SPLINES}", "limit is 500"),
    "sum of splines": (f"y ~ time + I({SPLINES})", "needs one column"),
    "id-like factor": ("y ~ time + factor(w)", "limit is 500"),
    "id-like class predictor": ("y ~ time | class(2, ~ factor(id):f0)", "limit is 500"),
    "random effects": ("y ~ time + (f0:f1:f2 | id)", "limit is 12"),
    "occasions": ("y ~ w, cor='toeplitz', time='w'", "more than 500"),
    "parameters": ("y ~ time + bs(w, df=400) | class(6), var='equal'", "limit is 2,000"),
    "starts": ("y ~ time | class(2), starts=1000000000", "1,000,000"),
    "stored draws": ("y ~ time, method='bayes', chains=256, draws=10000000", "200,000,000"),
}


@pytest.fixture(scope="module")
def wide(data):
    levels = np.random.default_rng(0).choice(list("abcdefghij"), (data["id"].max() + 1, len(FACTORS)))
    return data.join(pd.DataFrame(levels, columns=FACTORS), on="id")


def assert_rejected(error, expected_message):
    assert isinstance(error, gm.GrowthMixError), repr(error)
    assert re.search(expected_message, str(error))


@pytest.mark.parametrize("name", OVER_LIMIT)
def test_formula_over_limit_is_rejected(capped, fit, wide, name):
    formula, expected_message = OVER_LIMIT[name]
    assert_rejected(capped(lambda: gm.fit(formula, wide)), expected_message)


@pytest.mark.parametrize("name", ["classes", "nesting", "crossed levels", "many splines"])
def test_command_rejects_formula_over_limit(capped, fit, wide, tmp_path, name):
    wide.to_csv(tmp_path / "data.csv", index=False)

    def command():
        with pytest.raises(SystemExit) as stop:
            main(["fit", str(tmp_path / "data.csv"), OVER_LIMIT[name][0]])
        return stop.value.code

    assert capped(command) == 2


@pytest.mark.parametrize("name", ["classes", "length", "nesting", "crossed terms", "starts"])
def test_saved_fit_over_limit_is_rejected(capped, fit, tmp_path, name):
    fit.save(path := tmp_path / "fit.json")
    saved = json.loads(path.read_text())
    # A saved formula is in canonical form, which can be longer than the text that was accepted.
    cases = OVER_LIMIT | {"length": ("y ~ time" + " + time" * 30_000, "limit is 200,000")}
    saved["model"]["formula"], expected_message = cases[name]
    path.write_text(json.dumps(saved))
    assert_rejected(capped(lambda: gm.load(path)), expected_message)


@pytest.mark.parametrize("option", ["classes", "na", "imputations"])
def test_huge_range_is_rejected(capped, fit, option):
    assert_rejected(capped(lambda: fit.update(**{option: range(1, 10**9)})), "100,000 items")


@pytest.mark.parametrize("classes", [1, 50])
def test_unstructured_correlation_over_500_occasions_is_rejected(capped, fit, classes):
    long, formula = simulated.two(100, visits=500), f"y ~ time + (0 | id) | class({classes})"
    assert_rejected(capped(lambda: gm.fit(formula, long, cor="unstructured", var="free")), "parameters")


@pytest.mark.parametrize(
    ("variable", "model", "expected_message"),
    [
        ("NAMES = y1-y999999999;", GROWTH, "not a range"),
        ("NAMES = y1-y4; CLASSES = c(999);", GROWTH, "classes"),
        ("NAMES = y1-y9999;", GROWTH + "y1-y9999 WITH y1-y9999;", "at most"),
        ("NAMES = y1-y9999;", GROWTH + "y1-y4000 ON y4001-y9999;", "at most"),
        ("NAMES = y1-y9999;", GROWTH + "y1-y9999 " * 20_000 + ";", "at most"),
        ("NAMES = y1-y9999;", GROWTH + "i ON " + "y1-y9999\n" * 20_000 + ";", "at most"),
        ("NAMES = y1-y4;", GROWTH + "y1 (" + "1-9999 " * 20_000 + ");", "at most"),
        ("NAMES = y1-y9999; USEVARIABLES = " + "y1-y9999 " * 20_000 + ";", GROWTH, "at most"),
        ("NAMES = y1-y9999; MISSING = ALL (" + "1-999 " * 20_000 + ");", GROWTH, "at most"),
    ],
    ids=["names", "classes", "with", "on", "variances", "lines", "labels", "usevariables", "missing"],
)
def test_mplus_list_over_limit_is_rejected(capped, tmp_path, variable, model, expected_message):
    (path := tmp_path / "model.inp").write_text(
        f"DATA: FILE = data.dat;\nVARIABLE: {variable}\nMODEL: {model}"
    )
    translate = gm.from_mplus
    assert_rejected(capped(lambda: translate(path)), expected_message)


def test_long_compound_symmetry_fit_has_bounded_memory(capped, fit):
    long = simulated.two(8, visits=4_000, missing=0.02)
    loglik = capped(lambda: gm.fit("y ~ time + (0 | id)", long, cor="cs", starts=1, threads=1).loglik)
    assert isinstance(loglik, float), repr(loglik)
    assert np.isfinite(loglik)


@pytest.mark.parametrize("cor", ["ar1", "cs"])
def test_long_compound_symmetry_predictions_have_bounded_memory(capped, fit, cor):
    long, formula = simulated.two(8, visits=8_000, missing=0.02), f"y ~ time + (0 | id), cor='{cor}'"

    def run():
        model = gm.fit(formula, long, starts=1, threads=1)
        drawn = draw_missing_outcomes(
            Moments(model.model, model.phi, IncompleteData(model.members.design).full.design),
            np.zeros(8, int),
            np.random.default_rng(0),
        )
        return np.isfinite(drawn).all() and model.forecast(long, long).notna().all(axis=None)

    assert capped(run) is np.True_


def test_fit_continues_when_thread_creation_fails(capped, fit):
    assert capped(lambda: fit.update(threads=1024).loglik, megabytes=300) == fit.loglik


def test_core_raises_on_allocation_failure(capped, fit):
    def fit_without_memory():
        with pytest.raises(MemoryError, match="bad_alloc"):
            fit.update(method="bayes", draws=3_000_000)  # over a gigabyte: more than any freed memory
        return fit.update().loglik

    assert capped(fit_without_memory, megabytes=100) == fit.loglik
