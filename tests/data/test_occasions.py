from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
import oracle
from design_helpers import build_test_design, replace_cells, simulate_visits
from growthmix.reporting.plots.time_axis import PredictionGrid
from growthmix.reporting.report import data_items
from simulated import two

FAST = {"threads": 1, "starts": 4}
SCHEDULED = two(200, missing=0.05).dropna().drop(columns="wave")
COMPLETER_IDS = SCHEDULED.groupby("id").size().loc[lambda sizes: sizes == 5].index


def add_visits(times):
    """The simulated data with one extra row, at each of ``times``, for successive subjects."""
    extra = SCHEDULED[SCHEDULED["time"] == 2].head(len(times))
    noise = np.random.default_rng(1).normal(0, 0.6, len(times))
    return pd.concat([SCHEDULED, extra.assign(time=times, y=extra["y"] + noise)], ignore_index=True)


UNSCHEDULED = add_visits([0.4, 1.5, 1.5, 2.2, 2.9, 3.7, 4.5])
SPARSE = add_visits([2.5] * 7)  # enough subjects for a variance, too few for a scheduled occasion


@pytest.mark.parametrize(
    ("subject_count", "occasion_count", "by_time"),
    [(40, 12, True), (40, 13, False), (20, 200, False), (18, 10, True), (6, 4, False), (2, 4, False)],
)
def test_balanced_designs_have_occasions(subject_count, occasion_count, by_time):
    data = simulate_visits(subject_count, range(occasion_count))
    fit = gm.fit("y ~ time + (1 | id)", data, threads=1)
    assert (fit.model.coding.allows_variance_by_occasion, fit.sample.n_incomplete) == (by_time, 0)
    assert f"at {occasion_count} occasions" in " ".join(str(fit.summary()).split())


def test_variances_by_occasion_on_request():
    assert (
        len(build_test_design("y ~ time", simulate_visits(times=range(13)), var="mplus").coding.occasions)
        == 13
    )
    with pytest.raises(gm.DataError, match="at least 5 subjects"):
        build_test_design("y ~ time", simulate_visits(4), var="mplus")


@pytest.mark.parametrize("transform", [lambda time: time, lambda time: (30 * time).round()])
def test_individual_times_have_no_occasions(transform):
    data = two(200, jitter=0.15)
    data["time"] = transform(data["time"].where(data["wave"] > 0, 0))
    assert build_test_design("y ~ time", data).coding.occasions is None


@pytest.mark.parametrize("data", [UNSCHEDULED, SPARSE])
@pytest.mark.parametrize("var", ["equal", "mplus", "free"])
def test_unscheduled_visits_are_not_missing_data(data, var, tmp_path):
    fit = gm.fit("y ~ time | class(2)", data, var=var, **FAST)
    assert (fit.n_obs, fit.sample.n_incomplete) == (len(data), 200 - len(COMPLETER_IDS))
    assert fit.loglik == pytest.approx(oracle.compute_fit_loglik(fit), abs=1e-6)
    assert ("resid[2.5]" in fit.params.index) == (data is SPARSE and var == "mplus")
    assert "at 5 occasions, and 7 unscheduled visits" in " ".join(str(fit.summary()).split())
    described = gm.missingness(fit)
    assert described.n_unscheduled == 7
    pd.testing.assert_frame_equal(described.patterns, gm.missingness("y ~ time", SCHEDULED).patterns)
    table = data_items._summarize_by_wave(fit.members.design, fit.members.design.y)
    assert table.loc["unscheduled", "n"] == 7
    fit.save(tmp_path / "fit.json", data=True)
    loaded = gm.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.classify(data), fit.posterior)


@pytest.mark.parametrize("cor", [None, "ar1", "cs"])
def test_unscheduled_visit_has_nearest_variance(cor):
    fit = gm.fit("y ~ time + (0 + time | id)", UNSCHEDULED, resid="time", cor=cor, threads=1)
    design = fit.members.design
    assert design.occasion[np.argsort(design.rows)[-7:]].tolist() == [0, 1, 1, 2, 3, 4, 4]
    assert fit.loglik == pytest.approx(oracle.compute_fit_loglik(fit), abs=1e-6)


def test_listwise_ignores_unscheduled_visits():
    design = build_test_design("y ~ time", UNSCHEDULED, missing="listwise")
    assert design.ids.tolist() == COMPLETER_IDS.tolist()
    assert design.n_obs == UNSCHEDULED["id"].isin(COMPLETER_IDS).sum()


@pytest.mark.parametrize(("data", "var"), [(UNSCHEDULED, "equal"), (SPARSE, "mplus")])
def test_class_dependent_missingness_ignores_unscheduled_visits(data, var):
    options = {"var": var, "missing": "class-dependent", "mechanism": "constant", **FAST}
    actual, expected = (gm.fit("y ~ time | class(2)", d, **options).params for d in (data, SCHEDULED))
    names = ["c1.observed", "c2.observed"]
    np.testing.assert_allclose(actual.loc[names, "estimate"], expected.loc[names, "estimate"], atol=1e-3)


@pytest.mark.parametrize(("data", "var"), [(UNSCHEDULED, "equal"), (UNSCHEDULED, "mplus"), (SPARSE, "mplus")])
def test_imputation_fills_only_scheduled_occasions(data, var):
    completed = gm.impute("y ~ time", data, var=var, imputations=2, seed=1, threads=1)[0]
    counts = completed.dropna(subset="y").groupby("time").size()
    assert counts[[0, 1, 2, 3, 4]].tolist() == [200] * 5
    assert len(completed) == 1007


@pytest.mark.parametrize(
    ("data", "options"),
    [(UNSCHEDULED, {"cor": "toeplitz"}), (UNSCHEDULED, {"scores": "free"}), (SPARSE, {"cor": "toeplitz"})],
)
def test_options_that_require_exact_occasions_refuse_unscheduled_visits(data, options):
    with pytest.raises(gm.DataError, match=r"(0\.4|2\.5).*wave="):
        build_test_design("y ~ time + (1 | id)", data, **options)


def test_goodness_names_unscheduled_visits():
    with pytest.raises(gm.DataError, match=r"unscheduled visits.* 7"):
        gm.fit("y ~ time", UNSCHEDULED, threads=1).goodness()


def test_schedule_is_frozen_for_new_data():
    fit = gm.fit("y ~ time | class(2)", SCHEDULED, var="free", **FAST)
    design = fit.build_new_design({"id": [1, 1], "time": [0.9, 3.0], "y": [1.0, 2.0]})
    assert design.occasion.tolist() == [1, 3]


def subtract_visit(data, wave, constant=0.0):
    reference = data["y"].where(data["wave"] == wave).groupby(data["id"]).transform("max")
    return data.assign(y=data["y"] - reference + constant)


INDIVIDUAL = two(100, jitter=0.3, missing=0)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (subtract_visit(two(100), 0), "constant 0 at occasion 0"),
        (subtract_visit(two(100), 2, 100), "constant 100 at occasion 2"),
        (subtract_visit(two(8, missing=0), 0), "constant 0 at occasion 0"),
        (subtract_visit(INDIVIDUAL, 0, 1), "constant 1 at the subjects' first visits"),
        (subtract_visit(INDIVIDUAL, 0).sample(frac=0.85, random_state=1), "first visits"),
        (subtract_visit(INDIVIDUAL, 4), "last visits"),
        (INDIVIDUAL.assign(y=INDIVIDUAL.groupby("id")["y"].transform("mean")), "within every subject"),
    ],
)
def test_outcome_without_variance_is_refused(data, message):
    with pytest.raises(gm.DataError, match=message):
        gm.fit("y ~ time", data)


def test_discrete_outcome_may_be_constant_by_chance():
    data = simulate_visits(10).assign(y=np.tile([0, 0, 0, 0, 0, 1, 0, 2], 5))
    assert gm.fit("y ~ time + (0 | id)", data, threads=1).n_obs == 40


def test_too_many_classes_are_refused():
    with pytest.raises(gm.DataError, match=r"too few for class\(50\)"):
        gm.fit("y ~ time | class(50)", two(100))


def test_missingness_applies_column_limit():
    data = two(600).assign(household=lambda d: "H" + d["id"].astype(str))
    with pytest.raises(gm.DataError, match="'household' has 600 levels"):
        gm.missingness("y ~ time + household", data)


def test_subjects_without_outcome_get_prior_probabilities():
    data = two(100, missing=0).assign(x=lambda d: (d["id"] % 3).astype(float))
    fit = gm.fit("y ~ time | class(2, ~ x)", data, var="equal", **FAST)
    new = replace_cells(data.head(20), "y", range(5, 15), np.nan)
    new = replace_cells(new, "x", range(10, 15), np.nan)[::-1]
    posterior = fit.classify(new)
    logit = fit.params.loc[["c1.member(Intercept)", "c1.member(x)"], "estimate"] @ [1, 2]
    assert posterior.index.tolist() == [4, 3, 2, 1]
    assert posterior.loc[2, "c1"] == pytest.approx(1 / (1 + np.exp(-logit)))
    np.testing.assert_allclose(posterior.loc[3], fit.shares)
    np.testing.assert_allclose(posterior.loc[[1, 4]], fit.posterior.loc[[1, 4]])
    pd.testing.assert_frame_equal(fit.classify(new[new["id"] == 2]), posterior.loc[[2]])


@pytest.mark.parametrize("jitter", [0, 0.4])
def test_saved_fit_keeps_functions_of_time(jitter, tmp_path):
    data = two(100, jitter=jitter)
    data = data.assign(time2=data["time"] ** 2, phase=np.where(data["time"] > 1.5, "late", "early"))
    data["stress"] = np.random.default_rng(0).normal(size=len(data))
    fit = gm.fit("y ~ time + time2 + phase + stress + (1 | id)", data, threads=1)
    fit.save(tmp_path / "fit.json")
    loaded = gm.load(tmp_path / "fit.json")
    rows = PredictionGrid.from_fit(loaded).rows
    pd.testing.assert_frame_equal(rows, PredictionGrid.from_fit(fit).rows)
    np.testing.assert_allclose(rows["time2"], rows["time"] ** 2, atol=0.02)
    assert (rows["phase"].iloc[[0, -1]].tolist(), rows["stress"].nunique()) == (["early", "late"], 1)
    assert not jitter or not rows["time"][1:-1].isin(data["time"]).any()

    format1_model = replace(fit.model, coding=replace(fit.model.coding, time_functions=None))
    pd.testing.assert_frame_equal(rows, PredictionGrid.from_fit(replace(fit, model=format1_model)).rows)
    with pytest.raises(gm.GrowthMixError, match=r"format 1.*time2.*at="):
        replace(loaded, model=format1_model).plot()
