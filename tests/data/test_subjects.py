"""Subjects are neither merged nor split by their ids. All data are simulated."""

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
from design_helpers import assert_designs_equal, build_test_design, simulate_visits

DATA = simulate_visits()
IS_LATE = DATA["time"] > 1
ID = ["site", "id"]
OPTIONS = {"var": "equal", "starts": 5}
UNIQUE = gm.example_data(120)
REUSED = UNIQUE.assign(site=np.where(UNIQUE["id"] <= 60, "a", "b"), id=(UNIQUE["id"] - 1) % 60)


@pytest.fixture(scope="module")
def fits():
    formula = "y ~ time | class(2)"
    return gm.fit(formula, REUSED, id=ID, **OPTIONS), gm.fit(formula, UNIQUE, **OPTIONS)


@pytest.mark.parametrize(
    ("early", "late"),
    [
        (int, str),
        (float, str),
        (str, "{}.0".format),
        (int, "{:04}".format),
        ("S{}".format, "S{} ".format),
        ("S{}".format, "\u00a0S{}".format),
        ("S{}".format, "s{}".format),
    ],
)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_variants_of_one_id_are_refused(early, late, dtype):
    ids = [(late if is_late else early)(number) for number, is_late in zip(DATA["id"], IS_LATE, strict=True)]
    with pytest.raises(gm.DataError) as error:
        build_test_design("y ~ time", DATA.assign(id=pd.Series(ids, dtype=object).astype(dtype)))
    assert f"'id' has both {early(1)!r} and {late(1)!r}" in str(error.value)


def test_equal_integers_and_floats_are_one_id():
    ids = DATA["id"].astype(object).mask(IS_LATE, DATA["id"].astype(float).astype(object))
    assert_designs_equal(
        build_test_design("y ~ time", DATA.assign(id=ids)), build_test_design("y ~ time", DATA)
    )


def test_zero_padding_distinguishes_text_ids():
    ids = DATA["id"].astype(str).replace({"2": "01", "3": "1.1", "4": "1.10"})
    assert build_test_design("y ~ time", DATA.assign(id=ids)).n_subjects == 40


@pytest.mark.parametrize("text", ["#REF!", "#N/A", "nan"])
def test_error_string_is_a_missing_id(text):
    with pytest.raises(gm.DataError, match="'id' is missing in row 0"):
        build_test_design("y ~ time", DATA.assign(id=DATA["id"].astype(str).mask(DATA["id"] < 3, text)))


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "category"])
def test_inexact_float32_ids_are_refused(dtype):
    with pytest.raises(gm.DataError, match="too long to be exact"):
        build_test_design("y ~ time", DATA.assign(id=(DATA["id"] + 3e7).astype("float32").astype(dtype)))


@pytest.mark.parametrize("period", [20, 35])
@pytest.mark.parametrize("formula", ["y ~ time + (1 | id)", "y ~ time | class(2), var='equal'"])
def test_reused_ids_are_refused_unless_replicates(formula, period):
    data = DATA.assign(id=DATA["id"] % period)
    with pytest.raises(gm.DataError, match=r"id=\['site', 'id'\].*replicates=True"):
        build_test_design(formula, data)
    design = build_test_design(formula, data, replicates=True)
    assert (design.n_subjects, design.warnings) == (period, ())


def test_reused_ids_are_detected_by_wave():
    data = DATA.assign(id=DATA["id"] % 20, wave=DATA["time"], time=DATA["time"] + DATA["w"] / 10)
    with pytest.raises(gm.DataError, match="one value of 'wave'"):
        build_test_design("y ~ time + (1 | id)", data, wave="wave")


@pytest.mark.parametrize(
    "formula", ["y ~ time", "y ~ time + (time | id)", "y ~ time + (1 | id), id=['site', 'id']"]
)
def test_composite_id_gives_the_design_of_unique_ids(formula):
    actual = build_test_design(formula, REUSED.sample(frac=1, random_state=1), id=ID)
    assert_designs_equal(actual, build_test_design(formula.split(",")[0], UNIQUE))


def test_composite_id_errors_name_the_column():
    with pytest.raises(gm.DataError, match="'site' is missing in row 0"):
        build_test_design("y ~ time", REUSED.assign(site=REUSED["site"].mask(REUSED.index == 0)), id=ID)
    with pytest.raises(gm.DataError, match="groups by 'site'"):
        build_test_design("y ~ time + (1 | site)", REUSED, id=ID)
    with pytest.raises(gm.FormulaError, match="groups by 'x'"):
        build_test_design("y ~ time + (1 | x)", REUSED, id=ID)


def test_composite_id_indexes_results(fits):
    fit, expected = fits
    assert (fit.posterior.index.names, fit.classes.index[-1]) == (ID, ("b", 59))
    assert "groups: site:id, 120" in str(fit.summary())
    for table in (
        fit.posterior,
        fit.classify(REUSED),
        fit.update("y ~ time + (time | id) | class(2)").posterior,
    ):
        np.testing.assert_allclose(table, expected.posterior, atol=1e-6)
        assert table.index.equals(fit.posterior.index)
    assert fit.simulate(seed=1)["y"].equals(expected.simulate(seed=1)["y"])
    assert gm.crosstab(fit, fit).agreement == 1


def test_composite_id_in_forecast_and_three_step(fits):
    fit, expected = fits
    np.testing.assert_allclose(
        fit.forecast(REUSED, REUSED.tail(7)).select_dtypes("float"),
        expected.forecast(UNIQUE, UNIQUE.tail(7)).select_dtypes("float"),
    )
    by_subject = REUSED.groupby(ID).first()
    np.testing.assert_allclose(
        fit.distal("distal", by_subject).means, expected.distal("distal", UNIQUE).means
    )
    np.testing.assert_allclose(
        fit.predictors("~ x", REUSED).params, expected.predictors("~ x", UNIQUE).params
    )


def test_three_step_refuses_id_variants(fits):
    with pytest.raises(gm.DataError, match="'site' has both 'b' and 'B'"):
        fits[0].distal("distal", REUSED.replace({"site": {"b": "B"}}))


def test_composite_id_is_saved(fits, tmp_path):
    fits[0].save(tmp_path / "fit.json", data=True)
    loaded = gm.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.posterior, fits[0].posterior)
    assert loaded.update(classes=1).n_subjects == 120


def test_composite_id_in_selection_and_missing_data(fits):
    assert gm.select("y ~ time | class(1:2)", REUSED, id=ID, **OPTIONS).best.n_subjects == 120
    assert gm.missingness(fits[0]).n_subjects == gm.missingness("y ~ time", REUSED, id=ID).n_subjects == 120
    completed = gm.impute("y ~ time", REUSED.dropna().iloc[1:], id=ID, imputations=2, seed=1)[0]
    assert (completed.groupby(ID)["y"].count() == UNIQUE["time"].nunique()).all()


@pytest.mark.filterwarnings("ignore::growthmix.ConvergenceWarning")
def test_composite_id_indexes_posterior_draws():
    fit = gm.fit("y ~ time + (1 | id)", REUSED.iloc[1:], id=ID, method="bayes", chains=2, draws=50)
    draws = fit.missing_outcomes(n=2, seed=1)
    assert (draws.index.names, draws.index[0]) == ([*ID, "time"], ("a", 0, 0))
