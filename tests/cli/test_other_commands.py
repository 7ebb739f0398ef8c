import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
import simulated

COVARIATE_FORMULA = "y ~ time + common(arm) | class(2, ~ x), var='equal', starts=6"
CLASS_RANGE_FORMULA = "y ~ time | class(1:2), starts=6"


@pytest.fixture
def fit(run, data):
    fit = gm.fit(COVARIATE_FORMULA, data)
    fit.save("f.json")
    return fit


def test_summary_prints_the_saved_fit(run, fit):
    assert run("summary", "f.json").out == f"{fit.summary()}\n"
    assert run("summary", "f.json", "--json").json == fit.to_dict()


def test_classify_prints_posteriors_and_omitted_count(run, fit):
    new = simulated.with_covariates(simulated.two(10, seed=2, missing=0), seed=2).round(4)
    new.loc[new["id"] == 3, "y"] = np.nan
    new.loc[new["id"] == 4, "arm"] = None
    new.fillna({"y": -99}).to_csv("new.csv", index=False)
    assert run("classify", "f.json", "new.csv").code == 2
    result = run("classify", "f.json", "new.csv", "--na", "-99")
    table, expected = pd.read_csv(io.StringIO(result.out), index_col="id"), fit.classify(new)
    pd.testing.assert_frame_equal(table[["c1", "c2"]], expected)
    assert table["class"].tolist() == (expected.to_numpy().argmax(axis=1) + 1).tolist()
    assert "left out 1 subject" in result.err
    assert run("classify", "f.json", "new.csv", "--na", "-99", "--assignments", "a.csv").out == ""
    assert Path("a.csv").read_bytes().decode() == result.out


def test_predict_appends_curves_to_input_columns(run, fit):
    grid = pd.DataFrame({"time": [0, 1.5, 4], "arm": "drug"})
    grid.to_csv("grid.csv", index=False)
    expected = fit.predict(grid, bands=True, level=0.9)
    output = run("predict", "f.json", "grid.csv", "--bands", "--level", "0.9").out
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(output)), pd.concat([grid, expected], axis=1))
    assert run("predict", "f.json", "grid.csv", "--json").json == fit.predict(grid).to_dict("list")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["classify", "d.csv", "f.json"], "not a saved fit"),
        (["classify", "f.json", "d.csv", "--assignments", "d.csv"], "never overwritten"),
        (["predict", "f.json", "d.csv", "--level", "0.9"], "Add --bands"),
        (["select", "d.csv", CLASS_RANGE_FORMULA, "--table", "d.csv"], "never overwritten"),
        (["select", "d.csv", CLASS_RANGE_FORMULA, "--criterion", "bac"], "bic"),
        (["fit", "d.csv", CLASS_RANGE_FORMULA], "growthmix select"),
    ],
)
@pytest.mark.usefixtures("fit")
def test_invalid_arguments_are_rejected(run, arguments, message):
    result = run(*arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_select_json_matches_python_api(run, data):
    files = ["--table", "t.csv", "--save", "best.json", "--report", "s.html"]
    output = run(
        "select", "d.csv", CLASS_RANGE_FORMULA, "--var", "equal,2B", "--criterion", "aic", "--json", *files
    ).json
    selection = gm.select(CLASS_RANGE_FORMULA, data, var=["equal", "2B"], criterion="aic")
    assert output == json.loads(json.dumps(selection.to_dict()))
    assert pd.read_csv("t.csv")["aic"].tolist() == pytest.approx(selection.table["aic"].tolist())
    assert gm.load("best.json").loglik == selection.best.loglik
    assert "GRoLTS" in Path("s.html").read_text(encoding="utf-8")


def test_select_accepts_multiple_formulas_and_bootstrap(run):
    flags = ["--var", "equal", "--vlmr", "none", "--bootstrap", 19, "--table", "t.csv"]
    result = run("select", "d.csv", CLASS_RANGE_FORMULA, "y ~ time + (1 | id) | class(1:2), starts=6", *flags)
    assert result.code == 0, result.err
    table = pd.read_csv("t.csv")
    assert table["formula"].nunique() == 2
    assert table["bootstrap_p"].dropna().tolist() == [0.05, 0.05]


def test_flag_hint_uses_hyphens(run):
    result = run("select", "d.csv", "y ~ time | class(1:2)", "--early-stop", 0.05)
    assert "early_stop= is --early-stop" in result.err
