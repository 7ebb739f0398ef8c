"""Validation of factor levels, and conversion of categorical dtypes."""

import pandas as pd
import pytest

import growthmix as gm
from design_helpers import assert_designs_equal, build_test_design, replace_cells, simulate_visits

DATA = simulate_visits().assign(sex=lambda d: (d["id"] % 2).map({0: "Male", 1: "Female"}))
MODEL = "y ~ time + sex"
SUBJECT = DATA["id"] == 2


@pytest.mark.parametrize("text", ["Male ", " Male", "Male\u00a0"])
def test_surrounding_whitespace_is_ignored(text):
    assert_designs_equal(
        build_test_design(MODEL, replace_cells(DATA, "sex", [5], text)), build_test_design(MODEL, DATA)
    )


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("terms", ["sex", "factor(sex)", "I(sex == 'Male')", "w | class(2, ~ sex)"])
@pytest.mark.parametrize(
    ("rows", "text", "reason"),
    [
        ([5], "Mael", "in no other row"),
        (SUBJECT, "n/a", "missing value"),
        (SUBJECT, "?", "missing value"),
        (SUBJECT, "male", "from 'Male'"),
        (SUBJECT, "Male\u200b", "from 'Male'"),
    ],
)
def test_invalid_level_raises_data_error(rows, text, reason, terms, dtype):
    with pytest.raises(gm.DataError, match=f"'sex' has .* in row [45], .*{reason}"):
        build_test_design(
            f"y ~ time + {terms}", replace_cells(DATA, "sex", rows, text).astype({"sex": dtype})
        )


def test_missing_value_string_in_known_column_raises():
    with pytest.raises(gm.DataError, match="'n/a' in row 4"):
        build_test_design("y ~ time", replace_cells(DATA, "sex", SUBJECT, "n/a"), known="sex")


def test_level_of_one_subject_warns():
    (warning,) = build_test_design(MODEL, replace_cells(DATA, "sex", SUBJECT, "Other")).warnings
    assert "'Other' in row 4, and for no other subject" in str(warning)


def test_suggested_options_resolve_level_error():
    data = replace_cells(DATA, "sex", [5], "n/a")
    assert_designs_equal(
        build_test_design(MODEL, data, na={"sex": ["n/a"]}, drop="row"),
        build_test_design(MODEL, DATA.drop(5)),
    )
    assert "sexn/a" in build_test_design(MODEL, data, na={"sex": []}).coding.x_names
    assert (
        build_test_design("y ~ time + factor(sex, levels = c('Male', 'Female', 'n/a'))", data).X.shape[1] == 4
    )


def test_invalid_level_on_row_without_outcome_is_ignored():
    data = replace_cells(replace_cells(DATA, "sex", [5], "n/a"), "y", [5], float("nan"))
    assert_designs_equal(build_test_design(MODEL, data), build_test_design(MODEL, DATA.drop(5)))


def test_three_step_rejects_invalid_level():
    data = gm.example_data(100).assign(sex=lambda d: (d["id"] % 2).map({0: "Male", 1: "Female"}))
    fit = gm.fit("y ~ time | class(2)", data, var="equal")
    with pytest.raises(gm.DataError, match="'n/a'"):
        fit.predictors("~ sex", replace_cells(data, "sex", data["id"] == 2, "n/a"))


@pytest.mark.parametrize("levels", [[30, 10, 20], ["placebo", "low", "high"]])
@pytest.mark.parametrize("as_table", [False, True])
def test_arrow_dictionary_is_a_categorical(levels, as_table):
    pa = pytest.importorskip("pyarrow")
    data = DATA.assign(arm=pd.Categorical.from_codes(DATA["id"] % 3, levels))
    table = pa.concat_tables(
        [pa.Table.from_pandas(part, preserve_index=False) for part in (data[:6], data[6:])]
    )
    actual = build_test_design(
        "y ~ time + arm", table if as_table else table.to_pandas(types_mapper=pd.ArrowDtype)
    )
    assert actual.coding.x_names[2:] == (f"arm{levels[1]}", f"arm{levels[2]}")
    assert_designs_equal(actual, build_test_design("y ~ time + arm", data))
