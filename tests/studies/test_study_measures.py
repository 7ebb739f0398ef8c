import json

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
from growthmix.studies import measures, scoring
from growthmix.studies.anova import compute_split_plot_anova
from growthmix.studies.measures import PARAMETER_MEASURES, CellRows
from growthmix.studies.true_values import compute_true_values

FAST_OPTIONS = {"starts": 10}
SLOPE_CONTRAST = "c2.time - c1.time"


@pytest.fixture(scope="module")
def result(population):
    analyses = {
        "FIML": FAST_OPTIONS,
        "listwise": FAST_OPTIONS | {"missing": "listwise"},
        "2B": FAST_OPTIONS | {"var": "2B"},
    }
    conditions = {"n": [100, 200], "missing": [0.05, 0.2]}
    return gm.study(
        population, conditions, analyses, replications=12, seed=1, contrasts=[SLOPE_CONTRAST], jobs=1
    )


@pytest.mark.parametrize("name", ["c2.time", "c1.time", "resid", SLOPE_CONTRAST])
def test_cell_measures_match_textbook_formulas(result, name):
    rows = result.where(n=100, missing=0.2, analysis="listwise").estimates.query(
        "counted and parameter == @name"
    )
    estimate, truth, n = rows["estimate"].to_numpy(), rows["truth"].iloc[0], len(rows)
    covered = (rows["lower"] <= truth) & (truth <= rows["upper"])
    sd, squares = estimate.std(ddof=1), (estimate - truth) ** 2
    expected = {
        "truth": {"c2.time": 1, "c1.time": 0, "resid": 1, SLOPE_CONTRAST: 1}[name],
        "bias": estimate.mean() - truth,
        "bias_mcse": sd / np.sqrt(n),
        "relative_bias": (estimate.mean() - truth) / (truth or 1),
        "sd": sd,
        "se_sd": np.sqrt((rows["se"] ** 2).mean()) / sd,
        "rmse": np.sqrt(squares.mean()),
        "rmse_mcse": squares.std(ddof=1) / np.sqrt(n) / (2 * np.sqrt(squares.mean())),
        "coverage": covered.mean(),
        "coverage_mcse": np.sqrt(covered.mean() * (1 - covered.mean()) / (n - 1)),
        "power": np.nan if name == "resid" else ((rows["lower"] > 0) | (rows["upper"] < 0)).mean(),
    }
    actual = result.parameters().loc[100, 0.2, "listwise", name]
    assert actual[list(expected)].to_dict() == pytest.approx(expected, nan_ok=True)


def test_margins_average_cells(result):
    cells = result.parameters()["se_sd"].xs("c2.time", level="parameter")
    table = result.table("se_sd", "analysis", "n", parameter="c2.time")
    np.testing.assert_allclose(table, cells.groupby(["analysis", "n"]).mean().unstack())
    assert (list(table.index), list(table.columns)) == (["FIML", "listwise", "2B"], [100, 200])
    errors = result.performance()["accuracy_mcse"].xs("FIML", level="analysis")
    assert result.table("accuracy_mcse").loc["FIML"].item() == pytest.approx(np.sqrt((errors**2).sum()) / 4)


@pytest.mark.parametrize("name", PARAMETER_MEASURES)
def test_monte_carlo_errors_match_empirical_sd(name):
    """1,500 studies, each of two conditions and two analyses with correlated, skewed estimates."""
    rng, shape = np.random.default_rng(1), (1500, 2, 2, 100)
    study, condition, analysis, replication = np.indices(shape).reshape(4, -1)
    noise = (rng.normal(size=(1500, 2, 1, 100)) + 0.3 * rng.exponential(size=shape)).ravel()
    estimate, se = 2 + noise * (1 + condition), (1 + condition) * np.exp(0.1 * noise)
    columns = {"study": study, "condition": condition, "analysis": analysis, "replication": replication}
    columns |= {"truth": 2.0, "estimate": estimate, "se": se, "testable": True}
    rows = pd.DataFrame(columns | {"lower": estimate - 2 * se, "upper": estimate + 2 * se})
    cells = CellRows(rows[rng.random(len(rows)) > 0.1], ["study", "condition", "analysis"])
    table = measures.average_cells(cells, ["study"], {name: PARAMETER_MEASURES[name]}, "fits")
    # An SD over 1,500 studies is itself uncertain by 1.8%.
    assert np.sqrt((table[f"{name}_mcse"] ** 2).mean()) == pytest.approx(table[name].std(), rel=0.06)


def test_missing_interval_counts_as_not_covering():
    limits = {"lower": [0.5, np.nan, np.nan, np.nan], "upper": [2, np.nan, np.nan, np.nan]}
    rows = pd.DataFrame({"condition": [0, 0, 1, 1], "truth": 1.0} | limits)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(
            PARAMETER_MEASURES["coverage"](CellRows(rows, ["condition"])).value, [0.5, np.nan]
        )


def test_split_plot_anova_matches_r():
    """R 4.2: summary(aov(y ~ a*b*m + Error(replication))), with 111.6870753 as the total sum of squares."""
    a, b, m, r = np.indices((2, 3, 3, 5))
    y = (
        np.sin(np.arange(90.0) ** 2).reshape(a.shape)
        + 0.5 * a
        + 0.3 * m * b
        + np.cos(7 * (r + 5 * b + 15 * a))
    )
    table = compute_split_plot_anova(y, ["a", "b", "m"], 3)
    assert list(table.index) == ["a", "b", "m", "a:b", "a:m", "b:m", "a:b:m"]
    squares = np.array([18.7625073, 10.0261839, 5.15556948, 9.7409662, 0.21197636, 1.71608443, 1.7557734])
    errors = np.where(table.index.str.contains("m"), 25.15451763, 39.1634967)
    np.testing.assert_allclose(table["eta2"], squares / 111.6870753, rtol=1e-6)
    np.testing.assert_allclose(table["partial_eta2"], squares / (squares + errors), rtol=1e-6)
    np.testing.assert_allclose(table["eta2_cells"], squares / squares.sum(), rtol=1e-6)
    np.testing.assert_allclose(
        table["F"], [11.49796, 3.0721, 4.91894, 2.98471, 0.20225, 0.81866, 0.83759], atol=1e-5
    )
    np.testing.assert_allclose(
        table["p"], [0.0024111, 0.0648768, 0.011394, 0.0695658, 0.817585, 0.51966, 0.508137], atol=1e-6
    )


def test_eta_squared_equals_explained_variance(result):
    fits = result.fits
    between = fits.groupby("missing")["accuracy"].transform("mean").var() / fits["accuracy"].var()
    assert result.eta_squared("accuracy", fits="all").loc["missing", "eta2"] == pytest.approx(between)
    assert result.eta_squared("sd", "c2.time")["eta2"].idxmax() in ("n", "analysis", "missing")


def test_criteria_compare_only_fits_to_same_data(result):
    wide = result.where(n=100).fits.pivot(index=["missing", "replication"], columns="analysis")
    choices = result.choices("n", among=["FIML", "2B"], fits="all").loc[100]
    for criterion, sign in (("aic", 1), ("bic", 1), ("entropy", -1)):
        simpler = (sign * wide[criterion]["FIML"] < sign * wide[criterion]["2B"]).mean()
        assert choices.loc[criterion, ["true_var", "picks FIML", "picks 2B"]].tolist() == pytest.approx(
            [simpler, simpler, 1 - simpler]
        )
    with pytest.raises(gm.GrowthMixError, match="same data"):
        result.choices()


def get_true_values(population, formula, **options):
    fit = gm.fit(formula, population.sample(150, seed=1), starts=5, se="none", **options)
    return dict(zip(fit.model.names, compute_true_values(fit.model, population), strict=True))


@pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
def test_true_values_in_other_models(params):
    population = gm.Population(
        "y ~ time | class(2)", params | {"resid": [1, 2]}, times=range(4), covariates={"x": "normal"}
    )
    larger_model = get_true_values(
        population, "y ~ time + I(time^2) | class(2, ~ x), var='free'", reference=1
    )
    expected = {"c2.time": 1, "c1.I(time^2)": 0, "c2.var(time)": 0.1, "c2.resid[3]": 2, "c2.member(x)": 0}
    expected |= {"c2.member(Intercept)": np.log(3 / 7), "c1.share": 0.7}
    assert {name: larger_model[name] for name in expected} == pytest.approx(expected)
    assert np.isnan(get_true_values(population, "y ~ time | class(2), var='equal'")["resid"])
    assert np.isnan(
        get_true_values(population, "y ~ factor(time) + (1 | id) | class(2), var='2B'")["c1.factor(time)1"]
    )
    assert np.isnan(get_true_values(population, "I(2*y) ~ time | class(2), var='2B'")["c2.time"])
    scaled = gm.Population(
        "y ~ scale(time) + (0 | id)", {"Intercept": 0, "scale(time)": 1, "resid": 2}, times=range(4)
    )
    assert get_true_values(scaled, scaled.formula) == pytest.approx(
        {"Intercept": np.nan, "scale(time)": np.nan, "resid": 2}, nan_ok=True
    )


@pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
def test_recovery_and_accuracy_match_confusion_matrix(population):
    data = population.sample(200, seed=1)
    for formula in ("y ~ time | class(1)", "y ~ time | class(2)", "y ~ time | class(3)"):
        fit = gm.fit(formula, data, var="equal", starts=10)
        truth = scoring.get_true_classes(fit, data, population)
        row = scoring.describe_fit(scoring.align_classes(fit, truth, 2), truth, population)
        counts = pd.crosstab(data.groupby("id")["true_class"].first(), fit.classes).to_numpy()
        assert row["recovered"] == (fit.n_classes > 1)
        assert row["true_k"] == (fit.n_classes == 2)
        assert row["accuracy"] * 200 == pytest.approx(
            counts.max(axis=1).sum() if row["recovered"] else counts.max()
        )


def test_negative_variances_and_boundaries_are_counted(params):
    population = gm.Population("y ~ time | class(2)", params | {"var(time)": 0.001}, times=range(4))
    analyses = {
        "bounded": FAST_OPTIONS,
        "unbounded": FAST_OPTIONS | {"admissible": False},
        "none": FAST_OPTIONS | {"se": "none"},
    }
    result = gm.study(
        population, None, analyses, n=80, replications=12, seed=1, jobs=1, contrasts=SLOPE_CONTRAST
    )
    fits = result.fits.pivot(index="replication", columns="analysis")
    slopes = result.where(analysis="unbounded").estimates.query("parameter == 'var(time)'")["estimate"]
    assert fits["negative_variance"]["unbounded"].tolist() == (slopes < 0).tolist()
    assert fits["boundary"]["bounded"].tolist() == (~fits["admissible"]["unbounded"]).tolist()
    assert 0 < (slopes < 0).sum() < 12 == fits["admissible"]["bounded"].sum()
    assert result.parameters().loc["none", SLOPE_CONTRAST][["bias", "coverage"]].isna().tolist() == [
        False,
        True,
    ]


def test_summary_and_plots_match_tables(result):
    import matplotlib.pyplot as plt

    plt.switch_backend("Agg")
    cell = result.performance(["analysis", "n"]).loc["listwise", 200]
    assert f"{cell['accuracy']:.3f} ({cell['accuracy_mcse']:.3f})" in result.summary()
    assert len(json.loads(json.dumps(result.to_dict(), allow_nan=False))["performance"]) == 12
    axes = result.plot("accuracy", "n", panels="missing")
    plotted = [bars[0].get_ydata() for bars in axes[1].containers]
    np.testing.assert_allclose(
        np.array(plotted, float), result.where(missing=0.2).table("accuracy", "analysis", "n")
    )
    assert len(result.plot("coverage", parameter=["c1.time", "c2.time"])) == 2
    plt.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.table("acuracy"), "Did you mean 'accuracy'"),
        (lambda s: s.table("bias"), "one parameter"),
        (lambda s: s.table("accuracy", parameter="resid"), "whole fits"),
        (lambda s: s.table("accuracy", "n", "n"), "each once"),
        (lambda s: s.performance("size"), "by takes"),
        (lambda s: s.parameters(fits="some"), "fits must be"),
        (lambda s: s.where(n=150), "n takes"),
        (lambda s: s.eta_squared("bias", "resid"), "no value in 4 cells"),
    ],
)
def test_invalid_table_request_is_refused(result, call, message):
    with pytest.raises(gm.GrowthMixError, match=message):
        call(result)


def test_tables_exist_without_accepted_fits(population):
    reject_all = gm.Analysis(accept=lambda fit: False, **FAST_OPTIONS)
    result = gm.study(population, None, reject_all, n=50, replications=2, seed=1, jobs=1)
    assert result.performance()[["converged", "counted", "fits"]].to_numpy().tolist() == [[1, 0, 0]]
    assert result.parameters().empty
    assert "1.000 (0.000)" in result.summary()


def test_sample_size_matches_normal_approximation():
    """A slope of 0.1 has the variance (0.1 + 1 / 5) / n, and so the power 0.25, 0.63 and 0.95 here."""
    params = {"Intercept": 0, "time": 0.1, "var(Intercept)": 1, "var(time)": 0.1, "resid": 1}
    population = gm.Population("y ~ time", params, times=range(4))
    plan = gm.sample_size(
        population, {"time": 0.8, "converged": 0.9}, n=[400, 50, 160, 900], replications=100, seed=1, jobs=1
    )
    assert plan.n == 400
    assert list(plan.table.index) == [50, 160, 400]
    assert (np.abs(plan.table["time"] - [0.25, 0.63, 0.95]) < 3 * plan.table["time_mcse"]).all()
    assert "400 subjects" in plan.summary()
    assert (
        "No size up to 20"
        in gm.sample_size(population, {"time": 0.99}, n=[20], replications=5, seed=1, jobs=1).summary()
    )
