"""Subjects who lack a baseline covariate stay in the likelihood."""

import json
import warnings
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import multivariate_normal, norm

import feature_matrix
import growthmix as gm
from feature_matrix import FEATURES
from growthmix.data.design import apply_coding, build_design
from growthmix.formula import parse
from growthmix.model.evaluator import LikelihoodEvaluator
from growthmix.model.model import Model
from growthmix.model.variance import list_variance_structures

TIMES = np.arange(4.0)
MIXTURE = "y ~ time + x + f + (1 | id) | class(2, ~ z), var='equal'"


def simulate_data(subject_count=300, missing=("x", "z", "f"), seed=0):
    """Simulated long data, with the columns ``missing`` missing at random given the first outcome."""
    rng = np.random.default_rng(seed)
    level = rng.integers(3, size=subject_count)
    x = 10 + 0.5 * level + rng.normal(size=subject_count)
    z = 0.4 * (x - 10) + rng.normal(size=subject_count)
    is_upper = rng.random(subject_count) < expit(z)
    intercept = 6 * is_upper + 0.8 * (x - 10) + 0.5 * (level == 2) + rng.normal(size=subject_count)
    y = intercept[:, None] + np.outer(is_upper, TIMES) + rng.normal(size=(subject_count, 4))
    columns = {
        "x": x,
        "z": z,
        "f": np.array(list("abc"))[level],
        "b": (z + rng.normal(size=len(z)) > 0) * 1.0,
    }
    baseline = pd.DataFrame(
        columns | {"positive": np.exp(x - 10), "d": x + 2 * is_upper + rng.normal(size=len(z))}
    )
    for name in missing:
        baseline[name] = baseline[name].mask(rng.random(subject_count) < expit(-2 + 0.25 * y[:, 0]))
    frame = baseline.iloc[baseline.index.repeat(4)].reset_index(names="id")
    return frame.assign(time=np.tile(TIMES, subject_count), y=y.ravel())


@cache
def fit_mixture(**options):
    return gm.fit(MIXTURE, simulate_data(), starts=10, **options)


def create_evaluation(formula, data, **options):
    """An evaluator, a model, its parameter map, and arbitrary free parameters."""
    design = build_design(parse(formula, **options), data)
    model = Model.from_design(design, list_variance_structures(design.coding)[0])
    parameter_map = model.create_parameter_map("open")
    u = parameter_map.project(model.create_initial_phi(), 0) + np.random.default_rng(1).normal(
        0, 0.1, parameter_map.size
    )
    return LikelihoodEvaluator(design, model), model, parameter_map, u


def evaluate_term(name, values):
    """The column ``name`` of a model matrix, as (points, times)."""
    columns = {"Intercept": 1.0, "time": TIMES} | {key: value[:, None] for key, value in values.items()}
    if "f" in values:
        columns |= {"fb": columns["f"] == 1, "fc": columns["f"] == 2}
    if "x" in values:
        columns["I(x^2)"] = columns["x"] ** 2
    result = np.ones((len(next(iter(values.values()))), 4))
    for part in name.split(":"):
        result = result * columns[part]
    return result


def compute_oracle_log_joint(params, coding, y, values):
    """log P(class, y, covariates) at each point of ``values``, as (classes, points)."""
    labels = [variable.label for variable in coding.covariates.continuous]
    means = np.array([[params[f"covariate.mean({a})"]] for a in labels])
    log_density = 0
    if "f" in values:
        logits = np.array([0, params["covariate.logit(f[b])"], params["covariate.logit(f[c])"]])
        log_density = (logits - logsumexp(logits))[values["f"].astype(int)]
        slopes = np.array([[0, *(params[f"covariate.slope({a},f[{v}])"] for v in "bc")] for a in labels])
        means = means + slopes[:, values["f"].astype(int)]
    covariance = np.diag([params[f"covariate.var({a})"] for a in labels])
    for (i, a), (j, b) in product(enumerate(labels), repeat=2):
        if i < j:
            covariance[i, j] = covariance[j, i] = params[f"covariate.cov({a},{b})"]
    log_density += multivariate_normal(cov=covariance).logpdf(
        (np.array([values[a] for a in labels]) - means).T
    )
    logit = sum(params[f"c1.member({name})"] * evaluate_term(name, values)[:, 0] for name in coding.g_names)
    errors = multivariate_normal(cov=params["var(Intercept)"] + params["resid"] * np.eye(4))
    curves = [sum(params[f"c{k}.{n}"] * evaluate_term(n, values) for n in coding.x_names) for k in (1, 2)]
    return log_density + np.log(expit([logit, -logit])) + np.vstack([errors.logpdf(y - c) for c in curves])


def integrate_oracle(params, coding, rows):
    """log P(class, observed data) of one subject, by the trapezoidal rule."""
    first, step, axes, log_step = rows.iloc[0], 0.3, {}, 0
    for variable in coding.covariates.variables:
        value = first[variable.name]
        if variable.levels:
            axes["f"] = np.arange(3.0) if pd.isna(value) else ["abc".index(value)]
        elif np.isnan(value):
            axes[variable.label] = params[f"covariate.mean({variable.label})"] + np.arange(-9, 10, step)
            log_step += np.log(step)
        else:
            axes[variable.label] = [np.log(value) if variable.is_log else value]
    values = {name: grid.ravel() for name, grid in zip(axes, np.meshgrid(*axes.values()), strict=True)}
    log_joint = compute_oracle_log_joint(params, coding, rows["y"].to_numpy(), values)
    return logsumexp(log_joint.reshape(2, -1), axis=1) + log_step


# The terms, the class predictors, and the tolerance: closed forms are exact, unlike quadrature.
LIKELIHOOD_CASES = {
    "closed-form": ("time*x + z", "1", 1e-9),
    "factor": ("time + x*f", "f", 1e-9),
    "logarithm": ("time + log(positive)", "1", 1e-9),
    "class-predictor": ("time + x", "z", 1e-6),
    "both-roles": ("time + x + z + f", "x + z", 1e-5),
    "interaction": ("time + x*z", "1", 1e-6),
    "square": ("time + x + I(x^2)", "1", 1e-6),
}


def create_likelihood_case(name, **options):
    terms, predictors, _ = LIKELIHOOD_CASES[name]
    data = simulate_data(40, ("x", "z", "f", "positive"))
    return data, *create_evaluation(
        f"y ~ {terms} + (1 | id) | class(2, ~ {predictors})", data, var="equal", **options
    )


@pytest.mark.parametrize("name", LIKELIHOOD_CASES)
def test_likelihood_matches_oracle(name):
    data, evaluator, model, parameter_map, u = create_likelihood_case(name, covariates="joint")
    phi = parameter_map.compute_phi(u)
    params = dict(zip(model.names, model.compute_named_parameters(phi, np.full(2, 0.5)), strict=True))
    expected = np.array([integrate_oracle(params, model.coding, rows) for _, rows in data.groupby("id")])
    actual, tolerance = evaluator.evaluate_subjects(model, phi), LIKELIHOOD_CASES[name][2]
    np.testing.assert_allclose(actual.loglik, logsumexp(expected, axis=1), rtol=0, atol=tolerance)
    np.testing.assert_allclose(actual.posterior, np.exp(expected - actual.loglik[:, None]), atol=tolerance)


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in LIKELIHOOD_CASES), ("both-roles", {"missing": "class-dependent"})],
)
def test_scores_match_finite_differences(name, options):
    _, evaluator, model, parameter_map, u = create_likelihood_case(name, covariates="joint", **options)

    def compute_logliks(point):
        return evaluator.evaluate_subjects(model, parameter_map.compute_phi(point)).loglik

    expected = [(compute_logliks(u + h) - compute_logliks(u - h)) / 2e-5 for h in 1e-5 * np.eye(len(u))]
    actual = evaluator.evaluate_subjects(
        model, parameter_map.compute_phi(u), scores=parameter_map.compute_jacobian(u)
    )
    np.testing.assert_allclose(actual.scores.T, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["lsay-covariates", "curran-class-predictor-k2"])
@pytest.mark.filterwarnings("ignore:anti has a floor")
def test_reference_cases_match(reference, name):
    directory = reference / "joint"
    case = next(case for case in json.loads((directory / "cases.json").read_text()) if case["name"] == name)
    data, expected, tolerance = pd.read_csv(directory / case["data"]), case["expected"], case["tolerance"]
    joint = gm.fit(case["formula"], data, **{"family": "gaussian"} | case["options"])
    conditional = joint.update(covariates="conditional")
    assert (joint.n_subjects, joint.n_params) == (expected["n_subjects"], expected["n_params"])
    assert conditional.n_params == expected["conditional_n_params"]
    assert joint.loglik == pytest.approx(expected["loglik"], abs=tolerance["loglik"])
    assert joint.bic == pytest.approx(expected["bic"], abs=2 * tolerance["loglik"])
    assert conditional.loglik == pytest.approx(expected["conditional_loglik"], abs=tolerance["loglik"])
    estimates, errors = pd.DataFrame(expected["params"]).to_numpy()
    actual = joint.params.loc[list(expected["params"])]
    assert (np.abs(actual["estimate"] - estimates) < tolerance["estimate"] * errors).all()
    np.testing.assert_allclose(actual["se"], errors, rtol=tolerance["se"])


def test_default_keeps_subjects_and_hides_the_covariate_model():
    fit = fit_mixture()
    with pytest.warns(gm.DataWarning, match="Dropped"):
        dropped = fit_mixture(drop="row")
    assert (fit.n_subjects, fit.warnings, fit.converged) == (300, (), True)
    assert dropped.n_subjects == simulate_data().dropna()["id"].nunique()
    assert (fit.n_params, list(fit.params.index)) == (dropped.n_params, list(dropped.params.index))
    assert "integrates over the missing baseline covariates" in str(fit.summary())
    assert fit.shares.tolist() == pytest.approx(fit.posterior.mean().tolist(), abs=1e-6)


def test_joint_likelihood_of_complete_covariates_adds_their_density():
    data = simulate_data(100, ())
    conditional, joint = (
        gm.fit("y ~ time + x", data, covariates=value) for value in ("conditional", "joint")
    )
    x = data.groupby("id")["x"].first()
    assert conditional.model.coding.covariates is None
    assert joint.n_params == conditional.n_params + 2
    assert joint.loglik == pytest.approx(conditional.loglik + norm(x.mean(), x.std(ddof=0)).logpdf(x).sum())


def test_value_recorded_on_some_rows_applies_to_the_subject():
    data = simulate_data(100, ())
    gaps = data.assign(x=data["x"].mask((data["id"] < 30) & (data["time"] > 1)))
    fit = gm.fit("y ~ time + x + (1 | id) | class(2), var='equal'", gaps, starts=5)
    assert fit.loglik == pytest.approx(fit.update(data=data).loglik)
    np.testing.assert_allclose(fit.classify(gaps), fit.posterior, atol=1e-9)


def test_time_varying_covariate_drops_rows_with_a_warning():
    data = simulate_data(100, ("x",))
    data["dose"] = np.where(data.index % 7 == 0, np.nan, np.sin(data.index))
    with pytest.warns(gm.DataWarning, match=r"\(dose: 58 rows"):
        fit = gm.fit("y ~ time + x + dose + (1 | id)", data)
    assert (fit.n_subjects, fit.n_obs) == (100, 342)


def test_baseline_value_of_a_time_varying_covariate_may_be_missing():
    data = simulate_data(100, ("x",))
    data["current"] = np.where(data["time"] == 0, data["x"], 10 + np.sin(data.index))
    with pytest.warns(gm.DataWarning, match=r"\(current: "):
        assert gm.fit("y ~ time + x + current + (1 | id)", data).n_subjects == 100


def test_scaling_uses_the_recorded_values():
    data = simulate_data(100, ("x",))
    raw, scaled = (gm.fit(f"y ~ time + {term}", data) for term in ("x", "scale(x)"))
    assert scaled.loglik == pytest.approx(raw.loglik)
    assert scaled.fixef().iloc[2, 0] == pytest.approx(raw.fixef().iloc[2, 0] * data["x"].std(), rel=1e-5)


def test_weights_of_two_equal_duplicated_subjects():
    data = simulate_data(100).assign(w=lambda frame: 1 + frame["id"] % 2)
    repeated = pd.concat([data, data[data["w"] == 2].assign(id=lambda frame: frame["id"] + 100)])
    weighted, expected = gm.fit(MIXTURE, data, weights="w", starts=10), gm.fit(MIXTURE, repeated, starts=10)
    np.testing.assert_allclose(weighted.params["estimate"], expected.params["estimate"], atol=1e-4)


def test_known_classes_have_probability_one():
    data = simulate_data(100).assign(
        group=fit_mixture().classes.reindex(range(40)).reindex(np.arange(400) // 4).to_numpy()
    )
    fit = gm.fit("y ~ time + x + z | class(2), var='equal'", data, known="group", starts=5)
    assert np.isfinite(fit.loglik)
    assert fit.posterior.iloc[:40].max(axis=1).tolist() == pytest.approx([1] * 40)


def test_indicator_columns_of_one_factor_equal_that_factor():
    data = simulate_data(200, ("f",))
    indicators = {level: (data["f"] == level).astype(float).mask(data["f"].isna()) for level in "bc"}
    fit, expected = gm.fit("y ~ time + b + c", data.assign(**indicators)), gm.fit("y ~ time + f", data)
    assert fit.converged
    np.testing.assert_allclose(fit.params[["estimate", "se"]], expected.params[["estimate", "se"]], atol=1e-4)


def test_subject_results_match_the_normal_closed_form():
    data = simulate_data(100, ("x",))
    fit = gm.fit("y ~ time + x + (1 | id)", data, covariates="joint")
    p, rows = fit.params["estimate"], data[data["id"] == data.loc[data["x"].isna(), "id"].iloc[0]]
    variance = p["var(Intercept)"] + p["x"] ** 2 * p["covariate.var(x)"]
    curve = p["Intercept"] + p["x"] * p["covariate.mean(x)"] + p["time"] * np.arange(5)
    shrinkage = variance / (variance + p["resid"] / 4)
    shift = shrinkage * (rows["y"] - curve[:4]).mean()
    np.testing.assert_allclose(fit.fitted()[rows.index], curve[:4] + shift)
    assert fit.ranef().loc[rows["id"].iloc[0]].item() == pytest.approx(shift * p["var(Intercept)"] / variance)
    forecast = fit.forecast(rows, {"time": [4]}).iloc[0]
    assert forecast["estimate"] == pytest.approx(curve[4] + shift)
    assert forecast["sd"] == pytest.approx(np.sqrt(variance * (1 - shrinkage) + p["resid"]))


def test_forecast_at_observed_times_equals_weighted_fitted_values():
    fit, data = fit_mixture(), simulate_data()
    np.testing.assert_allclose(
        fit.forecast(data, data, of="curve")["estimate"], fit.fitted(weighted=True), atol=1e-8
    )


def test_saved_and_relabelled_fits_keep_the_covariate_model(tmp_path):
    fit, data = fit_mixture(), simulate_data()
    fit.relabel([2, 1]).save(tmp_path / "fit.json", data=True)
    loaded = gm.load(tmp_path / "fit.json")
    assert (loaded.loglik, loaded.objective) == (fit.loglik, fit.objective)
    np.testing.assert_allclose(loaded.classify(data), fit.posterior[["c2", "c1"]], atol=1e-9)
    np.testing.assert_allclose(loaded.fitted(), fit.fitted(), atol=1e-9)


def test_fit_saved_without_data_has_no_exact_extreme_value(tmp_path):
    data = simulate_data(100, ("x",))
    fit = gm.fit("y ~ time + sqrt(x - 5) + (1 | id)", data)
    fit.save(tmp_path / "fit.json")
    assert repr(float(data["x"].min()))[:8] not in (tmp_path / "fit.json").read_text()
    np.testing.assert_allclose(
        gm.load(tmp_path / "fit.json").forecast(data, data), fit.forecast(data, data), atol=0.01
    )


def test_profile_limits_are_where_the_joint_likelihood_falls():
    fit = gm.fit("y ~ time + x + (1 | id)", simulate_data(60, ("x",)), intervals="profile")
    constrained = fit.update(fix={"x": fit.params.loc["x", "upper"]})
    assert 2 * (fit.objective - constrained.objective) == pytest.approx(3.84, abs=0.25)


def test_simulation_draws_the_missing_covariates():
    data = simulate_data(2000, ("x",))
    fit = gm.fit("y ~ time + x + (1 | id)", data, fix={"var(Intercept)": 0.01, "x": 3})
    simulated = fit.simulate(seed=1)
    assert simulated["x"].equals(data["x"])
    means = simulated[simulated["x"].isna()].groupby("id")["y"].mean()
    variance = fit.update(covariates="joint").params.loc["covariate.var(x)", "estimate"]
    assert means.var() == pytest.approx(9 * variance + fit.params.loc["resid", "estimate"] / 4, rel=0.2)
    assert gm.Population.from_fit(fit_mixture()).sample(200, seed=1).notna().all(axis=None)


def test_anova_compares_joint_likelihoods():
    data, formula = simulate_data(200, ("x",)), "y ~ time + x + z + (1 | id)"
    larger, smaller = gm.fit(formula, data), gm.fit("y ~ time + x + (1 | id)", data)
    joint = larger.update(covariates="joint")
    expected = 2 * (joint.loglik - joint.update(fix={"z": 0}).loglik)
    test = gm.anova(smaller, larger)
    assert (test.statistic, test.df) == (pytest.approx(expected, abs=1e-5), 1)


def test_selection_and_resampling_keep_every_subject():
    data, formula = simulate_data(200, ("x", "f")), "y ~ time + x + (1 | id) | class({}, ~ f), var='equal'"
    fit, selection = (
        gm.fit(formula.format(2), data, starts=5),
        gm.select(formula.format("1:2"), data, starts=5),
    )
    assert (selection.best.n_subjects, selection.best.loglik) == (200, pytest.approx(fit.loglik))
    assert len(gm.cross_validate(formula.format(2), data, folds=2, starts=5).by_subject.dropna()) == 200
    ratio = fit.bootstrap(20, seed=1).params["se"] / fit.params["se"]
    assert ratio.between(0.5, 2).all()


def test_formulas_of_one_selection_share_the_covariate_model(tmp_path):
    data = simulate_data(200)
    formulas = [
        f"y ~ {terms} + (1 | id)" for terms in ("time", "time + x", "time + z + f", "time + x + z + f")
    ]
    fits = list(gm.select(formulas, data).fits.values())
    assert [fit.n_subjects for fit in fits] == [200] * 4
    assert fits[0].loglik == pytest.approx(gm.fit(formulas[0], data).loglik)
    assert fits[1].loglik == pytest.approx(gm.fit(formulas[3], data, fix={"z": 0, "fb": 0, "fc": 0}).loglik)
    fits[1].save(tmp_path / "fit.json", data=True)
    loaded, history = gm.load(tmp_path / "fit.json"), data[["id", "time", "x", "y"]]
    np.testing.assert_allclose(loaded.forecast(data, data, of="curve")["estimate"], loaded.fitted())
    assert loaded.forecast(history, history).notna().all(axis=None)
    assert len(gm.Population.from_fit(loaded).sample(10, seed=1)) == 40


def test_lrt_accepts_a_smaller_model_without_the_incomplete_covariate():
    data = simulate_data(200, ("b",))
    larger = gm.fit("y ~ time + (1 | id) | class(2, ~ b), var='equal'", data, starts=5)
    test = gm.lrt(gm.fit("y ~ time + (1 | id)", data), larger, draws=19, seed=1)
    assert (test.df, test.exceedances) == (4, 0)


def test_spline_of_a_missing_covariate_is_not_extrapolated():
    data = simulate_data(100, ("x",))
    fit = gm.fit("y ~ time + bs(x, df=4) + (1 | id)", data)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(fit.forecast(data, data, of="curve")["estimate"], fit.fitted())


def assert_integral_matches(design, model, phi, name, grid):
    """For a subject who lacks only ``name``, compare the likelihood with a sum over complete copies."""
    baseline = pd.DataFrame(design.baseline_columns).isna()
    subject = np.argmax(baseline[name] & (baseline.sum(axis=1) == 1))
    rows = design.frame.iloc[design.rows[design.subject == subject]]
    copies = pd.concat([rows.assign(**{name: value}, id=index) for index, value in enumerate(grid)])
    logliks = (
        LikelihoodEvaluator(apply_coding(model.coding, copies), model).evaluate_subjects(model, phi).loglik
    )
    actual = LikelihoodEvaluator(design, model).evaluate_subjects(model, phi).loglik[subject]
    assert actual == pytest.approx(logsumexp(logliks) + np.log(grid[1] - grid[0]), abs=1e-6)


@pytest.mark.parametrize(
    "name", [name for name in FEATURES if name not in ("common", "lacking", "listwise", "reml")]
)
def test_missing_covariate_combines_with_feature(name):
    data, terms = feature_matrix.make_data(80, missing=0.08), FEATURES[name].get("terms", "time + w")
    data["v"] = np.where(data["lacking"].isna(), np.nan, np.sin(pd.factorize(data["id"])[0] ** 2))
    options = {"terms": f"{terms} + common(v)", "starts": 30, "covariates": "joint"}
    fit, data = feature_matrix.fit_features(data, FEATURES[name], options)
    assert (fit.n_obs, fit.converged) == (data["y"].count(), True)
    assert_integral_matches(fit.members.design, fit.model, fit.phi, "v", np.arange(-6, 6, 0.1))


@pytest.mark.parametrize(
    "options",
    [{"family": "binomial"}, {"family": "poisson", "zero": "~ z"}, {"family": "censored", "bounds": [0, 1]}],
    ids=lambda options: options["family"],
)
def test_other_families_integrate_by_quadrature(options):
    data = simulate_data(24, ("x", "z"))
    data["y"] = (data["y"] / 8).clip(0, 1) if "bounds" in options else (data["y"] > 4) * 1
    formula = "y ~ time + x + (0 | id) | class(2)"
    evaluator, model, parameter_map, u = create_evaluation(formula, data, covariates="joint", **options)
    assert_integral_matches(evaluator.design, model, parameter_map.compute_phi(u), "x", np.arange(3, 18, 0.2))


def test_bayes_agrees_with_maximum_likelihood():
    data = simulate_data(200, ("x", "b"))
    ml = gm.fit("y ~ time + x + (1 | id) | class(2, ~ b), var='equal'", data, starts=10)
    bayes = ml.update(method="bayes", chains=2)
    assert (bayes.n_subjects, bayes.converged) == (200, True)
    assert ((bayes.params["estimate"] - ml.params["estimate"]).abs() < 0.6 * ml.params["se"]).all()
    assert bayes.waic == pytest.approx(ml.aic, abs=8)
    gaps = ml.update(data=data.assign(y=data["y"].mask(data.index % 9 == 3)))
    with pytest.warns(gm.ConvergenceWarning):
        draws = gaps.update(method="bayes", chains=1, draws=40).missing_outcomes(40, seed=1)
    assert np.corrcoef(draws.mean(axis=1), data["y"][3::9])[0, 1] > 0.9


def test_too_many_level_combinations_are_refused():
    data, rng = simulate_data(600, ()), np.random.default_rng(0)
    for name in "pqrst":
        data[name] = pd.Series(rng.choice(list("abcdefgh"), 600).repeat(4)).mask(data["id"] == 0)
    with pytest.raises(gm.DataError, match=r"32,768 points for each; the limit is 20,000.*drop='row'"):
        gm.fit("y ~ time + p + q + r + s + t", data)


def test_covariate_determined_by_others_is_refused():
    data = simulate_data(100, ("z",))
    with pytest.raises(gm.DataError, match="'x2' is an exact function"):
        gm.fit("y ~ time + x | class(2, ~ x2)", data.assign(x2=2 * data["x"].mask(data["z"].isna())))
