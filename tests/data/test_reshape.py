import numpy as np
import pandas as pd
import polars as pl
import pytest

from growthmix.data.reshape import to_long
from growthmix.support.errors import DataError, DataWarning

WIDE = pd.DataFrame(
    {
        "ID": ["07", "7"],
        "y1": [1, 4],
        "a1": [8, 9],
        "y2": [2, 5],
        "y4": [3, np.nan],
        "a4": [6, 7],
        "g": [0, 1],
    },
    index=[5, 5],
)


@pytest.mark.parametrize(
    "varying", ["y", "y1-y4", "y1 y2 y4", ["y"], ["y1", "y2", "y4"], {"y": "y1 - y4"}, "y=y1,y2,y4"]
)
def test_varying_forms_are_equivalent(varying):
    long = to_long(WIDE, varying, keep=["g"])
    expected = {"ID": ["07"] * 3 + ["7"] * 3, "time": [1, 2, 4] * 2, "y": [1, 2, 3, 4, 5, np.nan]}
    pd.testing.assert_frame_equal(long, pd.DataFrame(expected | {"g": [0, 0, 0, 1, 1, 1]}))


@pytest.mark.parametrize("varying", ["y a", "y1-y4; a", "y; a=a1,.,a4"])
def test_covariates_are_matched_to_their_occasions(varying):
    np.testing.assert_array_equal(to_long(WIDE, varying).a, [8, np.nan, 6, 9, np.nan, 7])


def test_times_accept_constants_and_columns():
    assert to_long(WIDE, "y; time=-1,0,0.5").time.tolist() == [-1, 0, 0.5] * 2
    assert to_long(WIDE, "y", times=[0, 6, 18], time="month").month.tolist() == [0, 6, 18] * 2
    individual = to_long(WIDE, "y=y1,y4; time=a1,a4")
    assert (individual.time.tolist(), individual.wave.tolist()) == ([8, 6, 9, 7], [1, 4, 1, 4])


def test_polars_frame_without_id_gets_row_numbers(monkeypatch):
    monkeypatch.delattr(pl.DataFrame, "to_pandas")  # It requires pyarrow.
    long = to_long(pl.DataFrame({"pre": [1, 3], "post": [2, 4]}), "y=pre,post")
    assert long.to_dict("list") == {"id": [1, 1, 2, 2], "time": [0, 1, 0, 1], "y": [1, 2, 3, 4]}


@pytest.mark.parametrize(
    ("wide", "varying", "message"),
    [
        (WIDE, "z", "stub 'z'"),
        (WIDE, "y1-y5", "no column 'y5'"),
        (WIDE, "y; a=a1,a4", "numbers of occasions"),
        (WIDE, "y; time=0,0,1", "different numbers"),
        (WIDE, "g=y1-y4", "two columns named 'g'"),
        (WIDE.assign(ID=1), "y", "repeats 1 in row 2"),
        (WIDE.assign(y2="low"), "y", "'y2' is not numeric"),
    ],
)
def test_invalid_arguments_are_rejected(wide, varying, message):
    with pytest.raises(DataError, match=message):
        to_long(wide, varying)


def create_wide(names):
    """One subject, whose value in each column is the column's index."""
    return pd.DataFrame([range(len(names.split()))], columns=names.split())


@pytest.mark.parametrize(
    ("names", "varying", "expected"),
    [
        ("q_6 q_baseline q_18 q_total", "q", {0: 1, 6: 0, 18: 2}),
        ("q_-1 q_0 q_2", "q", {-1: 0, 0: 1, 2: 2}),
        ("wt94 wt99 wt04", "wt", {94: 0, 99: 1, 104: 2}),
        ("wt94 x wt99 wt04", "wt94-wt04", {94: 0, 99: 2, 104: 3}),
        ("wt2004 wt99", "wt", {1999: 1, 2004: 0}),
        ("y12 y6 y0", "y", {0: 2, 6: 1, 12: 0}),
        ("y0 y0.5 Y1 y2 y3", "y0-y2", {0: 0, 0.5: 1, 1: 2, 2: 3}),
        ("w1_phq9 w1_phq2 w3_phq9", "y=w1_phq9-w3_phq9", {1: 0, 3: 2}),
        ("sf36_pre sf36_2wk sf36_36wks", "y=sf36_pre,sf36_2wk,sf36_36wks", {0: 0, 2: 1, 36: 2}),
        ("phq9_pre phq9_post", "y=phq9_pre,phq9_post", {0: 0, 1: 1}),
        ("0 2 5", "y=0,2,5; time=0,2,5", {0: 0, 2: 1, 5: 2}),
    ],
)
def test_waves_get_the_times_in_their_names(names, varying, expected):
    long = to_long(create_wide(names), varying)
    assert list(zip(long["time"], long.iloc[:, 2], strict=True)) == list(expected.items())


@pytest.mark.parametrize(
    ("names", "varying", "message"),
    [
        ("q1 q2 q_post", "q", "'q_post'"),
        ("q_0 q_6 q_2yr", "q", "'q_2yr'"),
        ("q0 q1 q_pre", "q", "'q_pre'"),
        ("wt02 wt04 wt98", "wt", "both sides of 2000"),
        ("q_6mo q_9mo q_12yr", "q=q_6mo,q_9mo,q_12yr", "times="),
        ("pre post fu12", "q=pre,post,fu12", "times="),
        ("y1 y2 y4 x1 x3 x4", "y1-y4; x1-x4", "waves of 'x'"),
        ("y1 y2 y3 x2 x3 x4", "y1-y3; x", "numbers of occasions"),
    ],
)
def test_ambiguous_waves_are_rejected(names, varying, message):
    with pytest.raises(DataError, match=message):
        to_long(create_wide(names), varying)


@pytest.mark.parametrize("options", [{"keep": ["q_bl"]}, {"times": [1, 2]}])
def test_baseline_column_can_be_a_covariate(options):
    long = to_long(create_wide("q_bl q1 q2"), "q", **options)
    assert (long["q"].tolist(), long["q_bl"].tolist()) == ([1, 2], [0, 0])


def test_unknown_suffix_on_the_same_scale_gives_a_warning():
    with pytest.warns(DataWarning, match="'q_home' is kept as a covariate"):
        to_long(create_wide("q1 q_home q2"), "q")


@pytest.mark.parametrize("labels", [[-1, 0, 4], [0.0, 0.5, 2.0]])
def test_numeric_labels_select_columns(labels):
    wide = pd.DataFrame([[7, 8, 9]], columns=labels)
    for varying in (labels, {"y": labels}):
        assert to_long(wide, varying).to_dict("list") == {"id": [1] * 3, "time": labels, "y": [7, 8, 9]}


def test_id_is_inferred_or_composite():
    wide = pd.DataFrame({"family_id": [1, 1], "participant": [30, 20], "y1": [1, 2], "y2": [3, 4]})
    assert to_long(wide, "y")["id"].tolist() == [30, 30, 20, 20]
    assert list(to_long(wide, "y", id=["family_id", "participant"])) == [
        "family_id",
        "participant",
        "time",
        "y",
    ]
    with pytest.raises(DataError, match="id="):
        to_long(wide.assign(family_id=[1, 2]), "y")


def test_value_labels_order_categories_and_are_carried_over():
    labels = {1: "never", 2: "former", 3: "current"}
    wide = pd.DataFrame({"s1": pd.Categorical(["current"]), "s2": pd.Categorical(["never"]), "s3": [4]})
    wide.attrs["value_labels"] = dict.fromkeys(wide, labels)
    assert to_long(wide, "s1-s2")["s"].cat.categories.tolist() == ["never", "current"]
    long = to_long(wide, "s")
    assert (long["s"].tolist(), long.attrs) == ([3, 1, 4], {"value_labels": {"s": labels}})
    assert len(wide.attrs["value_labels"]) == 3


def test_stacking_preserves_category_order_and_float32_values():
    wide = pd.DataFrame(
        {
            "s1": pd.Categorical(["mid"], ["mid", "high"]),
            "s2": pd.Categorical(["low"], ["low", "mid"]),
            "y1": np.float32([99.9]),
            "y2": [1.5],
        }
    )
    long = to_long(wide, "y s")
    assert (long["s"].cat.categories.tolist(), long["y"].tolist()) == (["low", "mid", "high"], [99.9, 1.5])
