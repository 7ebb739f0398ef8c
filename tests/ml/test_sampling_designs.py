"""Frequency weights, strata, subpopulations, few clusters and design-based criteria, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import growthmix as gm

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
MIXTURE = "y ~ time + (1 | id) | class(2), starts=10"
SURVEY = {"weights": "weight", "cluster": "site", "strata": "zone", "subpopulation": "x > -1"}


@pytest.fixture(scope="module")
def data():
    rng, count, times = np.random.default_rng(1), 150, np.arange(4.0)
    site, group = np.arange(count) % 12, rng.random(count) < 0.4
    subjects = pd.DataFrame(
        {
            "id": np.arange(count),
            "site": site,
            "zone": site % 3,
            "x": rng.normal(size=count) + group,
            "count": rng.integers(0, 4, count),
            "weight": rng.lognormal(0, 0.5, count),
            "event": (rng.random(count) < np.where(group, 0.6, 0.02)).astype(int),
        }
    )
    level = 4 * group + rng.normal(size=count) + 0.5 * rng.normal(size=12)[site]
    y = level[:, None] + group[:, None] * times + rng.normal(size=(count, 4))
    long = subjects.loc[subjects.index.repeat(4)].assign(time=np.tile(times, count), y=y.ravel())
    return long[rng.random(len(long)) > 0.1].reset_index(drop=True)


@pytest.fixture(scope="module")
def expanded(data):
    return pd.concat([data[data["count"] > copy].eval(f"id = id + {1000 * copy}") for copy in range(3)])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ poly(time, 2) + scale(x) + ns(weight, 2) + (1 | id)", {}),
        ("y ~ time + (1 | id)", {"reml": True, "missing": "listwise"}),
        ("y ~ time + I(time^2)", {"se": "robust"}),
        ("y ~ time + (1 | id) | class(2, ~ x), starts=10", {}),
        (MIXTURE, {"weights": "weight", "strata": "zone", "subpopulation": "x > -1"}),
        (MIXTURE, SURVEY),
    ],
)
def test_frequencies_match_expanded_data(data, expanded, formula, options):
    actual = gm.fit(formula, data, frequency="count", **options)
    expected = gm.fit(formula, expanded, **options)
    for name in ("n_subjects", "n_obs", "var", "residual_df", "boundary"):
        assert getattr(actual, name) == getattr(expected, name)
    assert actual.loglik == pytest.approx(expected.loglik, abs=1e-5)
    assert actual.criteria == pytest.approx(expected.criteria, abs=1e-3)
    np.testing.assert_array_equal(actual.sample.assigned, expected.sample.assigned)
    np.testing.assert_allclose(actual.estimates, expected.estimates, atol=1e-4)
    np.testing.assert_allclose(actual.params["se"], expected.params["se"], rtol=1e-3)


def test_frequencies_carry_over_to_other_analyses(data, expanded):
    for analyse in (
        lambda frame, **options: gm.fit(MIXTURE, frame, **options).distal("event", frame).means,
        lambda frame, **options: gm.fit(MIXTURE, frame, **options).predictors("~ x", frame).params,
        lambda frame, **options: gm.fit("y ~ time", frame, se="robust", **options).goodness().rmsea,
    ):
        np.testing.assert_allclose(analyse(data, frequency="count"), analyse(expanded), rtol=1e-3, atol=1e-6)


def test_large_frequencies_scale_the_information(data):
    plain = gm.fit(MIXTURE, data, var="equal")
    fit = gm.fit(MIXTURE, data.assign(count=10**6), var="equal", frequency="count")
    assert fit.converged
    assert fit.n_subjects == 150 * 10**6
    np.testing.assert_allclose(fit.params["se"] * 1000, plain.params["se"], rtol=1e-3)


def test_frequencies_determine_the_occasions(data):
    few = data[data["id"] < 8].assign(count=20)
    assert "resid[0]" in gm.fit("y ~ time + (1 | id)", few, var="free", frequency="count").params.index


@pytest.mark.parametrize(
    "options", [SURVEY, {"frequency": "count"}, {"strata": "zone", "frequency": "count"}]
)
def test_design_survives_saving_updating_and_reporting(data, options, tmp_path):
    fit = gm.fit(MIXTURE, data, var="equal", **options)
    fit.save(tmp_path / "fit.json", data=True)
    loaded = gm.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(fit.summary())
    for other in (loaded, loaded.update(), fit.relabel([2, 1]).relabel([2, 1])):
        pd.testing.assert_frame_equal(other.params, fit.params)
        assert other.criteria == fit.criteria
    pd.testing.assert_frame_equal(loaded.distal("x", data).means, fit.distal("x", data).means)
    assert len(fit.classify(data[["id", "time", "y"]])) == 150
    assert gm.Population.from_fit(fit).sample(20, seed=1)["id"].nunique() == 20
    fit.report(tmp_path / "report.html")
    assert f"{fit.n_subjects} subjects" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("options", [SURVEY, {"frequency": "count"}, {"strata": "zone"}])
def test_bootstrap_errors_match_the_design(data, options):
    fit = gm.fit("y ~ time + (1 | id)", data, se="robust", **options)
    ratios = fit.bootstrap(200).params["se"] / fit.params["se"]
    np.testing.assert_allclose(ratios, 1, atol=0.2)


def test_stability_and_cross_validation_use_the_subpopulation(data):
    fit = gm.fit(MIXTURE, data, var="equal", **SURVEY)
    assert fit.stability(3).subjects.index.equals(fit.classes.index)
    assert gm.cross_validate(MIXTURE, data, 3, var="equal", **SURVEY).folds.index.equals(fit.classes.index)
    assert gm.missingness(fit).n_subjects == fit.n_subjects == data.query("x > -1")["id"].nunique()


@pytest.mark.parametrize("condition", ["x > 0", "is in", "flag", "label == 'yes'", "label %in% c('yes')"])
def test_subpopulation_alone_equals_the_subset(data, condition):
    inside = data["x"] > 0
    columns = {"is in": inside, "flag": np.where(inside, 1, np.nan), "label": np.where(inside, "yes", "no")}
    fit = gm.fit("y ~ time", data.assign(**columns), subpopulation=condition)
    pd.testing.assert_frame_equal(fit.params, gm.fit("y ~ time", data[inside]).params)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": "site", "cluster": "site"}, "only one cluster in the stratum '0'"),
        ({"strata": "id"}, "only one subject in the stratum"),
        ({"cluster": "zone", "subpopulation": "zone == 1"}, "at least two clusters"),
        ({"strata": "time"}, "varies within"),
        ({"strata": "zone", "se": "hessian"}, "strata= changes only robust"),
        ({"strata": "zone", "reml": True}, "no sandwich errors"),
        ({"strata": "zone", "missing": "mi"}, "strata= is for ML only"),
        ({"frequency": "weight"}, "whole numbers"),
        ({"frequency": "count", "method": "bayes"}, "repeat each subject's rows"),
        ({"subpopulation": "site"}, "must be true or false"),
        ({"subpopulation": "time > 0"}, "whole subjects"),
        ({"subpopulation": "x > 99"}, "selects no subject"),
        ({"subpopulation": "zome == 1"}, "zone"),
        ({"subpopulation": "x > 0", "missing": "mi"}, "subpopulation's rows"),
    ],
)
def test_invalid_design_is_refused(data, options, message):
    with pytest.raises(gm.GrowthMixError, match=message):
        gm.fit("y ~ time", data, **options)


def test_methods_without_frequencies_refuse_them(data):
    fit = gm.fit(MIXTURE, data, var="equal", frequency="count")
    for call in (
        fit.stability,
        lambda: fit.bootstrap(kind="parametric"),
        lambda: gm.missingness(fit),
        lambda: gm.cross_validate(MIXTURE, data, frequency="count"),
        lambda: gm.lrt(fit.update("y ~ time + (1 | id) | class(1)"), fit),
    ):
        with pytest.raises(gm.GrowthMixError, match="frequency="):
            call()


def test_jackknife_matches_refits_with_fewer_clusters_than_parameters(data):
    fit = gm.fit(MIXTURE, data, var="free", cluster="site")
    assert (fit.n_params, fit.se, fit.residual_df) == (15, "robust", 11)
    refits = np.array([fit.update(data=data[data["site"] != site]).estimates for site in range(12)])
    expected = np.sqrt(((refits - fit.estimates) ** 2).sum(axis=0) * 11 / 12)
    is_coefficient = fit.params.index.str.contains(r"\.Intercept|time|share")
    ratios = (fit.params["se"] / expected)[is_coefficient]  # one Newton step approximates each refit
    assert ratios.median() == pytest.approx(1, abs=0.1)
    assert ratios.between(0.9, 1.5).all()


def test_limits_and_tests_use_cluster_degrees_of_freedom(data):
    fit = gm.fit(MIXTURE, data, var="free", cluster="site")
    three_step = fit.distal("x", data)
    tables = [fit.contrast("c1.time - c2.time").table, three_step.means, fit.predictors("~ x", data).params]
    for table in tables:
        np.testing.assert_allclose((table["upper"] - table["estimate"]) / table["se"], stats.t.ppf(0.975, 11))
    names = ["c1.time", "c2.time"]
    values, test = fit.params["estimate"][names], fit.test(names)
    statistic = values @ np.linalg.solve(fit.vcov().loc[names, names], values)
    assert test.p == pytest.approx(stats.f.sf(statistic * 10 / 22, 2, 10))
    assert three_step.test("c1.x = c2.x").p == pytest.approx(three_step.p)
    with pytest.raises(gm.GrowthMixError, match="11 degrees of freedom"):
        fit.test(list(fit.params.index[:12]))


@pytest.mark.parametrize("cluster_count", [12, 50])
def test_coefficient_of_one_cluster_has_no_standard_error(data, cluster_count):
    frame = data.assign(site=data["id"] % cluster_count)
    fit = gm.fit("y ~ time + I(site == 0) + (1 | id)", frame, cluster="site")
    assert fit.params["se"].isna().tolist() == [False, False, True, False, False]
    assert "Only one cluster" in str(fit.warnings)


def test_criteria_are_design_based_under_weights(data):
    fit = gm.fit(MIXTURE, data, weights="weight")
    weights = data.groupby("id")["weight"].first()
    effect = (weights**2).mean() / weights.mean() ** 2
    assert fit.aic == pytest.approx(-2 * fit.loglik + 2 * effect * fit.n_params)
    assert fit.bic == pytest.approx(-2 * fit.loglik + effect * fit.n_params * np.log(150))
    assert fit.structures.loc[fit.var, "bic"] == pytest.approx(fit.bic)
    assert "design-based" in str(fit.summary())
    assert "design-based" in str(gm.select(MIXTURE, data, var="equal", weights="weight").summary())
    plain = fit.update(survey_adjustment=False)
    assert plain.bic == pytest.approx(-2 * plain.loglik + plain.n_params * np.log(150))


@pytest.mark.parametrize(
    "formula", ["event", "I(1 - event)", "factor(event)", "event ~ common(x)", "cbind(event, x)"]
)
def test_binary_distal_limits_are_probabilities(data, formula):
    means = gm.fit(MIXTURE, data, var="equal").distal(formula, data).means.iloc[:2]
    assert ((means["lower"] >= 0) & (means["lower"] < means["upper"]) & (means["upper"] <= 1)).all()


def test_binary_distal_limits_are_wilsons_for_known_classes(data):
    frame = data.assign(group=data["id"] % 2, event=data["event"] * (data["id"] % 2))
    means = gm.fit("y ~ time + (1 | id)", frame, known="group", var="equal").distal("event", frame).means
    counts = frame.groupby("id").first().groupby("group")["event"].sum()
    expected = [stats.binomtest(count, 75).proportion_ci(method="wilson") for count in counts]
    np.testing.assert_allclose(means[["lower", "upper"]], expected, atol=1e-6)
