"""Equivalent forms of input give the same fit, and invalid input gives a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import growthmix as gm
import oracle
import simulated

FREE = "y ~ time | class(2), var='free'"


@pytest.fixture(scope="module")
def data():
    return simulated.two()


@pytest.fixture(scope="module")
def clean(data):
    return gm.fit(FREE, data)


def assert_same(fit, clean, log_scale=0.0):
    assert fit.loglik == pytest.approx(clean.loglik - clean.n_obs * log_scale, abs=1e-4)
    np.testing.assert_allclose(fit.posterior.sort_index(), clean.posterior.sort_index(), atol=1e-4)


@pytest.mark.parametrize("relabel", [lambda i: f"{i:05d}", lambda i: 9_000_000_000_000_000_000 + i])
def test_ids_are_kept_exactly(data, clean, relabel):
    ids = [relabel(i) for i in data["id"]]
    fit = gm.fit(FREE, data.assign(id=ids))
    assert_same(fit, clean)
    assert list(fit.classes.index) == [relabel(i) for i in clean.classes.index]


def test_row_order_and_index_affect_only_output_order(data, clean):
    shuffled = data.sample(frac=1, random_state=0)
    position = shuffled.index
    shuffled = shuffled.set_axis(position % 7)
    before = shuffled.copy()
    fit = gm.fit(FREE, shuffled)
    assert fit.loglik == clean.loglik
    assert list(fit.posterior.index) == [i for i in shuffled["id"].unique() if i in clean.posterior.index]
    np.testing.assert_array_equal(fit.fitted(), clean.fitted()[position])
    assert fit.fitted().index.equals(shuffled.index)
    pd.testing.assert_frame_equal(shuffled, before)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"id": "category"}),
        pd.DataFrame.dropna,
        pl.from_pandas,
    ],
)
def test_dtypes_frames_and_absent_rows_give_the_same_fit(data, clean, convert):
    assert gm.fit(FREE, convert(data)).loglik == clean.loglik


@pytest.mark.parametrize(
    ("days", "factor", "shift"), [(365.25, 1, 0), (1, 1e6, 0), (1, 1e-6, 0), (1, 1, 1e6)]
)
def test_fit_is_equivariant_to_units(data, clean, days, factor, shift):
    fit = gm.fit(FREE, data.assign(time=data["time"] * days, y=data["y"] * factor + shift))
    assert_same(fit, clean, np.log(factor))
    for name, unit in {"c1.time": factor / days, "c2.var(time)": (factor / days) ** 2}.items():
        np.testing.assert_allclose(
            fit.params.loc[name, ["estimate", "se"]].astype(float) / unit,
            clean.params.loc[name, ["estimate", "se"]].astype(float),
            rtol=1e-3,
        )
    assert fit.fixef().loc["Intercept", "c1"] - shift == pytest.approx(
        factor * clean.fixef().iloc[0, 0], rel=1e-3
    )
    assert not fit.warnings


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ time + I(time^2) + I(time^3) | class(2)", {"var": "free"}),
        ("y ~ time + common(I(time^2) + I(time^3)) | class(2)", {"var": "equal"}),
        ("y ~ time | class(2)", {"var": "1A", "equal": [["c*.var(time)"]], "fix": {"c1.time": -0.3}}),
        ("y ~ time + I(time^2) + (time + I(time^2) | id)", {}),
    ],
)
@pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning")
def test_calendar_years_give_the_same_fit_and_curves(data, formula, options):
    years = data.assign(time=data["time"] + 2019)
    near, far = gm.fit(formula, data, **options), gm.fit(formula, years, **options)
    assert_same(far, near)
    np.testing.assert_allclose(
        far.predict(years[:5], bands=True), near.predict(data[:5], bands=True), atol=1e-3
    )
    assert far.boundary == near.boundary
    assert [type(warning) for warning in far.warnings] == [type(warning) for warning in near.warnings]


def test_uncorrelated_effects_far_from_the_origin_warn(data):
    with pytest.warns(gm.GrowthMixWarning) as caught:
        fit = gm.fit("y ~ time + (time || id)", data.assign(time=data["time"] + 2019))
    assert any("||" in str(warning.message) for warning in caught)
    assert oracle.compute_fit_loglik(fit) == pytest.approx(fit.loglik, abs=1e-4)


def test_subjects_without_an_outcome_are_counted_and_single_visits_kept(data):
    thinned = data.assign(y=data["y"].mask((data["id"] <= 4) | ((data["id"] == 5) & (data["time"] != 2))))
    thinned.loc[(thinned["id"] == 5) & (thinned["time"] == 2), "y"] = 1.0
    fit = gm.fit(FREE, thinned)
    assert fit.n_subjects == thinned.dropna()["id"].nunique()
    assert 5 in fit.classes.index
    assert f"{300 - fit.n_subjects} subjects with no outcome" in " ".join(str(fit.summary()).split())


@pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning", "ignore::growthmix.SolutionWarning")
def test_floor_warns_and_collapsed_solution_is_discarded(data):
    floored = data.assign(y=(data["y"] + 5).where(data["id"] % 3 > 0, data["y"] * 0))
    with pytest.warns(gm.DataWarning, match="floor at 0"):
        fit = gm.fit("y ~ time | class(3)", floored, family="gaussian")
    residual = fit.varcorr().query("group == 'Residual'").groupby("class")["vcov"].mean()
    assert residual.min() > 0.05
    assert "improper: collapsed variance" in set(fit.structures["status"])


def test_fit_error_names_parameter_and_feasible_structures(data):
    floored = data.assign(y=(data["y"] + 20).where(data["id"] % 3 > 0, data["y"] * 0))
    with pytest.raises(gm.FitError, match=r"c\d\.resid went to 0.*floor at 0.*do fit: var='equal'") as caught:
        gm.fit("y ~ time | class(2), var='1A'", floored, family="gaussian", starts=8)
    assert caught.value.search.n_starts == 8


def test_zero_variance_warns_and_keeps_other_errors():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(100, 4))
    y = (noise - 0.5 * noise.mean(axis=1, keepdims=True) + np.arange(4)).ravel()
    data = pd.DataFrame({"id": np.repeat(range(100), 4), "time": np.tile(range(4), 100), "y": y})
    with pytest.warns(gm.BoundaryWarning, match=r"singular.*var\(Intercept\) is 0"):
        fit = gm.fit("y ~ time + (1 | id)", data)
    x = np.column_stack([np.ones(400), data["time"]])
    variance = np.linalg.lstsq(x, y)[1][0] / 400
    assert fit.converged
    assert fit.params.loc["var(Intercept)", ["estimate", "status"]].tolist() == [0, "boundary"]
    assert fit.params["se"]["time"] == pytest.approx(
        np.sqrt(variance * np.linalg.inv(x.T @ x)[1, 1]), rel=1e-5
    )
    with pytest.warns(gm.BoundaryWarning, match=r"negative variance: var\(Intercept\)"):
        unbounded = gm.fit("y ~ time + (1 | id)", data, admissible=False)
    assert unbounded.params["estimate"]["var(Intercept)"] < 0 < unbounded.loglik - fit.loglik
    assert oracle.compute_fit_loglik(unbounded) == pytest.approx(unbounded.loglik)


def test_perfect_correlation_warns():
    data = simulated.mixture(150, [[0, 1]], [[1, 0.3], [0.3, 0.09000001]], 0.5, [1], seed=0)
    with pytest.warns(gm.BoundaryWarning, match="perfectly correlated"):
        fit = gm.fit("y ~ time", data)
    assert fit.varcorr()["sdcor"][2] == pytest.approx(1, abs=1e-8)
    assert fit.converged
    assert (fit.params["se"] > 0).all()


@pytest.mark.parametrize("cor", [None, "ar1"])
@pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning")
def test_long_series_do_not_underflow(cor):
    data = simulated.two(30, visits=300, jitter=0.3).eval("y = y * 1000")
    fit = gm.fit("y ~ time | class(2), var='2B'", data, cor=cor, starts=20)
    assert oracle.compute_fit_loglik(fit) == pytest.approx(fit.loglik, rel=1e-8)


def test_separation_warning_names_predictor(data):
    with pytest.warns(gm.SolutionWarning) as caught:
        gm.fit(
            "y ~ time | class(2, ~ marker + noise), var='equal'",
            data.assign(marker=data["true_class"] * 1.0, noise=np.sin(data["id"])),
        )
    assert any("'marker' (nearly) separates" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("visits", "options"), [(2, {}), (3, {"resid": "time", "fix": {}}), (3, {"cor": "toeplitz"})]
)
def test_unidentified_variances_are_reported(visits, options):
    terms = "time + I(time^2)" if options.get("resid") else "time"
    with pytest.raises(gm.DataError, match=r"do not identify.*'var\(Intercept\)'"):
        gm.fit(f"y ~ time + ({terms} | id)", simulated.two(visits=visits), **options)


def test_too_many_classes():
    with pytest.raises(gm.DataError, match=r"5 subjects, too few for class\(4\)"):
        gm.fit("y ~ time | class(4)", simulated.two(5, missing=0))
    y = np.tile([0, 2, 1, 3.5, 9, 12, 10, 13], 20)  # two distinct subjects
    copies = pd.DataFrame({"id": np.repeat(range(40), 4), "time": np.tile(range(4), 40), "y": y})
    with pytest.raises(gm.FitError, match="the data hold fewer classes"):
        gm.fit("y ~ time + (0 | id) | class(3), var='equal'", copies)


def test_text_waves_are_ordered_by_time(data):
    names = ["base", "m3", "m6", "m12", "end"]
    model = "y ~ time + (0 | id), cor='toeplitz', wave='wave'"
    named = gm.fit(model, data.assign(wave=data["wave"].map(dict(enumerate(names)))))
    assert list(named.model.coding.occasions) == names
    assert named.loglik == pytest.approx(gm.fit(model, data).loglik)
