import numpy as np
import pandas as pd
import pytest

from design_helpers import assert_designs_equal, build_test_design, replace_cells, simulate_visits
from growthmix.support.errors import DataError, GrowthMixError

DATA = simulate_visits()
MODEL = "y ~ time + w | class(2, ~ x)"
WIDE = DATA.pivot(index="id", columns="time", values="y").add_prefix("y").reset_index()


@pytest.mark.parametrize(
    ("data", "pattern"),
    [
        (replace_cells(DATA, "id", [5], np.nan), "'id' is missing in row 5"),
        (replace_cells(DATA, "id", [5], " "), "'id' is missing in row 5"),
        (replace_cells(DATA, "time", [5], np.nan), "'time' is missing in row 5"),
        (DATA.assign(id=DATA.id + 1e17), "too long to be exact"),
        (replace_cells(DATA, "y", [5], np.inf), "'y' is infinite .* row 5"),
        (replace_cells(DATA, "y", [5], "n/a"), "'y' .* 'n/a' in row 5"),
        (replace_cells(DATA, "w", [5], "?"), r"'w' .* '\?' in row 5"),
        (replace_cells(DATA, "w", [5], "1,5"), "decimal"),
        (DATA.astype({"w": str}), "stored as text"),
        (DATA.assign(time=pd.to_datetime(DATA.time, unit="D")), "origin and a unit"),
        (DATA.assign(time=pd.to_datetime(DATA.time, unit="D").dt.date), "origin and a unit"),
        (DATA.assign(time=pd.to_datetime(DATA.time, unit="D").astype(str)), "origin and a unit"),
        (DATA.assign(time=pd.to_timedelta(DATA.time, unit="D")), "durations"),
        (replace_cells(DATA, "y", [5], -99), r"'y' has -99.* row 5.*na=\[-99\]"),
        (replace_cells(replace_cells(DATA, "w", [5], -999), "w", [6], 999), "'w' has -999, 999"),
        (replace_cells(DATA, "time", [5], 999), r"na=\{'time': \[999\]\}"),
        (replace_cells(DATA, "x", DATA.time > 0, np.nan), "'x' .* carry it forward"),
        (replace_cells(DATA, "w", DATA.time > 0, np.nan), "'w' .* carry it forward"),
        (replace_cells(DATA, "x", [5], 0.5), "'x' varies within subject 2"),
        (DATA.assign(w=2 * DATA.time + 1), "w is a linear combination of time"),
        (DATA.assign(w=0.1), "w is constant"),
        (DATA.assign(x=3), "class predictors, x is constant"),
        (DATA.assign(y=1), "is 1 in every"),
        (DATA.assign(y=np.nan), "missing in every row"),
        (DATA.rename(columns={"time": "Time"}), "Did you mean 'Time'"),
        (DATA.set_index("id"), "reset_index"),
        (pd.concat([DATA, DATA.y], axis=1), "more than one column"),
        (DATA.head(0), "no rows"),
        (WIDE, "to_long"),
        (DATA.assign(id=DATA.index), "to_long"),
        ("data.csv", "gm.read"),
    ],
)
def test_invalid_data_raise_data_error(data, pattern):
    with pytest.raises(DataError, match=pattern):
        build_test_design(MODEL, data)


@pytest.mark.parametrize(
    ("terms", "options", "pattern"),
    [
        ("log(time)", {}, "-inf in row 0"),
        ("scale(log(-1 - time))", {}, "at least two values"),
        ("sqrt(g)", {}, "needs numbers"),
        ("poly(time, 4)", {}, "5 distinct values"),
        ("relevel(g, 'z')", {}, "not among the levels"),
        ("factor(time, levels=c(0, 1))", {}, "exclude"),
        ("factor(w):factor(x)", {}, "limit is 500"),
        ("time + mean(x)", {}, "constant"),
        ("time", {"weights": "x"}, "negative"),
        ("time", {"cluster": "w"}, "varies within"),
        ("time", {"known": "g"}, "3 values"),
        ("time", {"na": {"yy": [1]}}, "Did you mean 'y'"),
        ("w", {"cor": "ar1"}, "time="),
    ],
)
def test_invalid_models_raise_error(terms, options, pattern):
    with pytest.raises(GrowthMixError, match=pattern):
        build_test_design(f"y ~ {terms} + (1 | id) | class(2)", DATA, **options)


def test_missing_codes_apply_only_if_declared():
    expected = build_test_design(
        MODEL, replace_cells(replace_cells(DATA, "y", [5], np.nan), "w", [9], np.nan)
    )
    coded = replace_cells(replace_cells(DATA, "y", [5], -99), "w", [9], ".")
    assert_designs_equal(
        build_test_design(MODEL, coded, na=[-99, ".", 1]), expected
    )  # 1 is also an id and a time
    assert_designs_equal(build_test_design(MODEL, coded, na={"y": -99, "w": "."}), expected)
    assert build_test_design(MODEL, replace_cells(DATA, "y", [5], -99), na=[]).y[5] == -99
    assert build_test_design(MODEL, replace_cells(DATA.assign(y=DATA.y * 5), "y", [5], 99)).y[5] == 99


def test_numeric_strings_parse_without_precision_loss():
    assert_designs_equal(build_test_design(MODEL, DATA.astype({"y": str})), build_test_design(MODEL, DATA))


def test_calendar_years_are_not_collinear_and_do_not_overflow():
    data = DATA.assign(time=(DATA.time + 2000).astype("int16"))
    design = build_test_design("y ~ time + I(time^2) + I(time^3)", data)
    assert (design.X[1, 3], design.warnings) == (2001**3, ())
    assert "outside the observed 2000 to 2003" in str(
        build_test_design("y ~ time + (time || id)", data).warnings[0]
    )
    assert build_test_design("y ~ time + (time || id)", DATA).warnings == ()


def test_times_equal_up_to_rounding_are_one_occasion():
    data = DATA.assign(time=np.where(DATA.id % 2, DATA.time * 0.1, DATA.time / 10))
    design = build_test_design("y ~ time", data)
    assert design.coding.occasions == ("0", "0.1", "0.2", "0.3")
    assert np.unique(design.Z[:, 1]).tolist() == [0, 0.1, 0.2, 0.3]


def test_waves_give_occasions_to_individual_times():
    data = DATA.assign(wave=DATA.time + 1, time=DATA.time + DATA.w / 10)
    coding = build_test_design("y ~ time", data, wave="wave").coding
    assert (coding.occasions, coding.allows_variance_by_occasion, coding.common_times) == (
        ("1", "2", "3", "4"),
        True,
        False,
    )
    np.testing.assert_allclose(coding.occasion_times, data.groupby("wave").time.mean())
    assert not build_test_design(
        "y ~ time", replace_cells(data, "wave", [3], 5), wave="wave", var="free"
    ).coding.allows_variance_by_occasion
    with pytest.raises(DataError, match="varies within the waves"):
        build_test_design("y ~ time", data, wave="wave", scores="free")


@pytest.mark.parametrize(
    "options", [{"var": "free"}, {"resid": "time"}, {"cor": "ar1"}, {"missing": "listwise"}]
)
def test_repeated_occasions_raise_if_option_needs_occasions(options):
    with pytest.raises(DataError, match="subject 2 at time 1: row 5 and row 160"):
        build_test_design(MODEL, pd.concat([DATA, DATA.loc[[5]]], ignore_index=True), **options)


def test_repeated_occasions_otherwise_warn():
    copied = pd.concat([DATA, DATA.loc[[5]]], ignore_index=True)
    assert "1 duplicate row" in str(build_test_design(MODEL, copied, var="equal").warnings[0])
    remeasured = replace_cells(copied, "y", [160], 9.0)
    assert build_test_design(MODEL, remeasured, var="equal").warnings == ()
    automatic = build_test_design(MODEL, remeasured)
    assert not automatic.coding.allows_variance_by_occasion
    assert "not tried" in str(automatic.warnings[0])
