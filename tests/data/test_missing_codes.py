"""Undeclared missing-value codes are refused, and valid columns are not. All data are simulated."""

import re
import warnings
from ast import literal_eval

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
from design_helpers import assert_designs_equal, build_test_design, simulate_visits
from growthmix.data.code_detection import CodeDetector

DATA = simulate_visits(100)
IS_CODED = DATA["id"] % 9 == 0
SCORES = DATA.assign(y=DATA.index * 7 % 31, x=DATA["id"] * 7 % 31)

VALID_COLUMNS = {
    "lognormal": lambda rng, n: rng.lognormal(2, 1.5, n),
    "rounded lognormal": lambda rng, n: rng.lognormal(2, 1.2, n).round(),
    "heaped lognormal": lambda rng, n: np.array([float(f"{v:.2g}") for v in rng.lognormal(10, 1, n)]),
    "poisson": lambda rng, n: rng.poisson(rng.uniform(0.1, 6), n),
    "negative binomial": lambda rng, n: rng.negative_binomial(0.4, 0.04, n),
    "zero-inflated": lambda rng, n: rng.binomial(1, 0.3, n) * rng.poisson(rng.uniform(2, 100), n),
    "two-part": lambda rng, n: rng.binomial(1, 0.5, n) * rng.normal(500, 5, n),
    "ceiling": lambda rng, n: np.minimum(rng.normal(90, 15, n).round(), 99),
    "floor": lambda rng, n: np.maximum(rng.normal(0, 6, n).round(), -9),
    "student t": lambda rng, n: (15 + 3 * rng.standard_t(3, n)).round(),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "separated classes": lambda rng, n: rng.normal(rng.choice([5, 98], n, p=[0.8, 0.2]), 1.5).round(),
    "distant classes": lambda rng, n: rng.normal(rng.choice([-500, 10, 1000], n), 1).round(),
    "doses": lambda rng, n: rng.choice([0, 1, 10, 100, 1000], n),
    "threefold doses": lambda rng, n: rng.choice([0, 11, 33, 99], n),
    "one high dose": lambda rng, n: rng.choice([0, 5, 10, 400], n),
    "binary dose": lambda rng, n: rng.choice([0, 250], n),
    "study days": lambda rng, n: rng.choice([-7, 0, 7, 14, 28], n),
    "years": lambda rng, n: rng.choice([96, 97, 98, 99], n),
    "contrast": lambda rng, n: rng.choice([-3, 1], n),
}


def find_codes(values):
    values = np.asarray(values, dtype=float)
    return CodeDetector(values, np.arange(len(values)), [], is_design_column=False).find_codes()


def insert_codes(data, column, codes):
    return data.assign(**{column: data[column].mask(IS_CODED, np.take(codes, data["id"] // 9, mode="wrap"))})


def attach_labels(data, **labels):
    labelled = data.copy()
    labelled.attrs["value_labels"] = labels
    return labelled


@pytest.mark.parametrize(
    ("valid", "codes"),
    [
        (range(31), [99]),
        (range(61), [99]),
        (range(101), [-99]),
        (range(101), [-444]),
        (range(101), [500]),
        (range(31), [97, 98, 99]),
        (range(31), [96, 98, 99, 999]),
        (range(37), [-9, -8]),
        (range(37), [-9, -7, -2, -1]),
        (range(31), [-999, 999]),
        (range(31), [-9, 99]),
        (range(1, 8), [-2147483648]),
        (range(1, 8), [255]),
        (range(1, 6), [8, 9]),
        (range(2), [9]),
        (range(2), [-1234]),
        (range(0, 40, 10), [99]),
        (range(1940, 2000), [-1]),
        (range(0, 90_000, 500), [-9]),
        (np.linspace(-3, 3, 200), [-99]),
        (np.linspace(15, 40, 200), [float(np.float32(99.9))]),
        (np.linspace(15, 40, 200), [float(np.finfo(np.float32).min)]),
    ],
)
def test_codes_are_detected(valid, codes):
    assert find_codes([*np.resize(valid, 600), *codes * 6]) == codes


def test_unique_outlier_does_not_hide_a_code():
    assert find_codes([*np.resize(range(31), 600), *[99] * 10, 250]) == [99]


@pytest.mark.parametrize("size", [60, 300, 2000])
@pytest.mark.parametrize("name", VALID_COLUMNS)
def test_valid_simulated_columns_have_no_codes(name, size):
    rng = np.random.default_rng(size)
    assert [code for _ in range(20) for code in find_codes(VALID_COLUMNS[name](rng, size))] == []


@pytest.mark.parametrize("directory", ["data", "families/data", "joint/data", "three_step", "files"])
def test_valid_reference_columns_have_no_codes(reference, directory):
    paths = [path for path in (reference / directory).iterdir() if path.suffix in (".csv", ".dat", ".sav")]
    assert paths
    for path in paths:
        with warnings.catch_warnings(action="ignore", category=gm.DataWarning):
            frame = pd.read_csv(path) if path.suffix == ".csv" else gm.read(path)
        for name, column in frame.select_dtypes("number").items():
            expected = [-999] if path.name == "PTSD.dat" and column.min() == -999 else []
            assert find_codes(column.dropna()) == expected, (path.name, name)


@pytest.mark.parametrize(
    ("column", "formula"), [("y", "y ~ time"), ("x", "y ~ time + x"), ("x", "y ~ time | class(2, ~ x)")]
)
@pytest.mark.parametrize("codes", [[99], [-9, -8], [-2147483648], [float(np.float32(99.9))], [-3.5e38]])
def test_both_suggested_options_work(column, formula, codes):
    data = insert_codes(SCORES, column, codes)
    with pytest.raises(gm.DataError, match=f"'{column}' has .* row 32") as error:
        build_test_design(formula, data)
    as_missing, as_valid, _ = map(literal_eval, re.findall(r"na=(\[.*?\]|\{.*?\})", str(error.value)))
    assert_designs_equal(
        build_test_design(formula, data, na=as_missing),
        build_test_design(formula, insert_codes(data, column, [np.nan])),
    )
    assert build_test_design(formula, data, na=as_valid).n_obs == len(data)


@pytest.mark.parametrize("na", [[99], {"y": [99]}])
def test_declared_code_does_not_exempt_another(na):
    with pytest.raises(gm.DataError, match=r"has 98, .*\[99, 98\]"):
        build_test_design("y ~ time", insert_codes(SCORES, "y", [98, 99]), na=na)


def test_code_in_weights_is_refused():
    with pytest.raises(gm.DataError, match=r"na=\{'x': \[999\]\}"):
        build_test_design("y ~ time", insert_codes(SCORES, "x", [999]), weights="x")


def test_outlier_of_one_subject_is_valid_on_all_their_rows():
    assert (
        build_test_design("y ~ time + x", SCORES.assign(x=SCORES["x"].mask(DATA["id"] == 1, 500))).X[0, 2]
        == 500
    )


@pytest.mark.parametrize("times", [(0, 1, 2, 365), (-7, 0, 1, 2, 3), (0, 1, 2, 3, 9)])
def test_distant_scheduled_time_is_valid(times):
    assert build_test_design("y ~ time", simulate_visits(times=times)).coding.time_range == (
        times[0],
        times[-1],
    )


def test_imputation_checks_rows_without_an_outcome():
    data = DATA.assign(y=DATA["y"].mask(IS_CODED & (DATA["time"] == 3)))
    data["w"] = data["w"].mask(data["y"].isna(), -99)
    with pytest.raises(gm.DataError, match="'w' has -99"):
        build_test_design("y ~ time + w", data, missing="mi")


@pytest.mark.parametrize(("code", "text"), [(31, "Don\u2019t know"), (31, "REFUSED"), (-1, "nicht erhoben")])
def test_nonresponse_label_is_refused_until_declared(code, text):
    data = attach_labels(insert_codes(SCORES, "y", [code]), y={code: text, 0: "none", 30: "worst"})
    with pytest.raises(gm.DataError, match=f"'y' has {code} .*{text}.* labelled as non-response"):
        build_test_design("y ~ time", data)
    expected = build_test_design("y ~ time", SCORES[~IS_CODED])
    assert_designs_equal(build_test_design("y ~ time", data, na=[text.lower()]), expected)
    assert_designs_equal(build_test_design("y ~ time", data, na={"y": [code]}), expected)
    assert build_test_design("y ~ time", data, na=[]).n_obs == len(data)
    assert data["y"].notna().all()


@pytest.mark.parametrize("text", ["#REF!", "#DIV/0!", "#NAME?", "#WERT!", "Err:502", "-99"])
def test_error_strings_are_not_factor_levels(text):
    data = DATA.assign(g=DATA["g"].mask(IS_CODED, text))
    with pytest.raises(gm.DataError, match=f"'g' has '{re.escape(text)}'.*na="):
        build_test_design("y ~ time + g", data)
    assert build_test_design("y ~ time + g", data, na=[text], drop="row").n_obs == (~IS_CODED).sum()


def test_fully_labelled_outcome_names_the_labels_option():
    data = DATA.assign(y=pd.Categorical.from_codes(DATA.index % 3, ["never", "often", "always"]))
    with pytest.raises(gm.DataError, match="labels=False"):
        build_test_design("y ~ time", data)


@pytest.fixture(scope="module")
def example():
    data = gm.example_data(150)
    return data, gm.fit("y ~ time + common(x) | class(2)", data, var="equal", starts=5)


@pytest.mark.parametrize("code", [-999, 99, -444])
def test_codes_in_new_data_are_refused(example, code):
    data, fit = example
    history = data[data["id"] == 1]
    calls = [
        lambda: fit.predict({"time": [0, 1], "x": [0, code]}),
        lambda: fit.classify(history.assign(x=code)),
        lambda: fit.classify(history.assign(y=history["y"].mask(history["time"] == 0, code))),
        lambda: fit.forecast(history, {"time": [5], "x": [code]}),
        lambda: fit.distal("z", data.assign(z=(data["id"] % 31).mask(data["id"] % 9 == 0, code))),
        lambda: fit.predictors("~ z", data.assign(z=(data["id"] % 31).mask(data["id"] % 9 == 0, code))),
    ]
    for call in calls:
        with pytest.raises(gm.DataError, match=f"has {code}.*na="):
            call()


def test_prediction_grid_may_extrapolate(example):
    grid = pd.DataFrame({"time": [0, 99, 0, 99], "x": [0, 0, 50, 50]})
    assert np.isfinite(example[1].predict(grid)).all(axis=None)


def test_nonresponse_category_is_refused_until_declared():
    labels = {1: "no", 2: "yes", 9: "refused"}
    answers = (DATA["id"] % 2 + 1).mask(IS_CODED, 9).map(labels).astype("category")
    data = attach_labels(DATA.assign(g=answers), g=labels)
    with pytest.raises(gm.DataError, match=r"'refused' in row 32.*non-response"):
        build_test_design("y ~ time + g", data)
    for na in ([9], ["Refused"]):
        assert build_test_design("y ~ time + g", data, na=na, drop="row").coding.x_names[2:] == ("gyes",)
