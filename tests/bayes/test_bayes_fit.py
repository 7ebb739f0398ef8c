import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
import oracle
import simulated
from growthmix.data.design import build_design
from growthmix.estimation.bayes import ChainState, advance_chain, sample_posterior
from growthmix.estimation.bayes.fit import build_bayes_result
from growthmix.estimation.ml import build_models
from growthmix.formula import parse
from growthmix.model.evaluator import LikelihoodEvaluator

TWO_CLASS_FORMULA = "y ~ time | class(2)"
LCGA = "y ~ time + (0 | id) | class(2)"
PLAIN = simulated.two(300)
DATA = simulated.with_covariates(PLAIN).assign(group=PLAIN["true_class"].where(PLAIN["id"] % 3 == 0))


def fit_bayes(formula=TWO_CLASS_FORMULA, data=PLAIN, **options):
    return gm.fit(formula, data, **{"method": "bayes", "var": "1A"} | options)


def build_evaluator_and_model(formula=TWO_CLASS_FORMULA, data=PLAIN, **options):
    evaluator, (model,) = build_models(
        build_design(parse(formula, method="bayes", var="equal", **options), data)
    )
    return evaluator, model


@pytest.fixture(scope="module")
def fit():
    return fit_bayes()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (TWO_CLASS_FORMULA, {"var": "free"}),
        (TWO_CLASS_FORMULA, {"var": "auto"}),
        (TWO_CLASS_FORMULA, {"psi": "proportional", "resid": "equal"}),
        ("y ~ time + (1 + time || id) | class(2)", {"var": "1B"}),
        ("y ~ time + common(w + arm) | class(2, ~ x + arm)", {"var": "equal"}),
        ("y ~ time", {}),
        (TWO_CLASS_FORMULA, {"var": "equal", "cor": "ar1"}),
        (LCGA, {"var": "2C", "cor": "unstructured"}),
        (LCGA, {"var": "equal", "cor": "toeplitz"}),
        (TWO_CLASS_FORMULA, {"var": "equal", "scores": "free"}),
        (TWO_CLASS_FORMULA, {"var": "1A", "known": "group"}),
        (TWO_CLASS_FORMULA, {"var": "equal", "missing": "listwise"}),
        (TWO_CLASS_FORMULA, {"var": "equal", "missing": "class-dependent"}),
        (TWO_CLASS_FORMULA, {"var": "1A", "fix": {"c1.var(time)": 0, "c1.time": 0.2, "c1.share": 0.6}}),
        (TWO_CLASS_FORMULA, {"var": "1A", "equal": [["c*.var(time)"], ["c*.share"]], "reference": 1}),
    ],
)
def test_posterior_agrees_with_ml(formula, options):
    ml, actual = (gm.fit(formula, DATA, method=method, **options) for method in ("ml", "bayes"))
    params, free = actual.params, ~actual.model.is_fixed
    assert actual.converged
    assert (params["rhat"][free] < 1.01).all()
    assert (params[["ess", "ess_tail"]][free] > 400).all(axis=None)
    assert ((params["estimate"] - ml.params["estimate"]).abs() <= 1.5 * params["se"] + 1e-9).all()
    assert (actual.posterior - ml.posterior).abs().mean(axis=None) < 0.02


def test_posterior_is_equivariant_to_rescaling():
    """The same random numbers give the same chain, until rounding errors have grown."""
    scaled = PLAIN.assign(y=1e6 * PLAIN["y"] + 3e7, time=365.25 * PLAIN["time"])
    with pytest.warns(gm.ConvergenceWarning):
        a, b = (fit_bayes(data=data, draws=10, warmup=0) for data in (PLAIN, scaled))
    level, slope = 1e6, 1e6 / 365.25
    units = [level, slope, level**2, level * slope, slope**2, level**2] * 2 + [1] * 3
    restored = (b.draws - 3e7 * b.draws.columns.str.endswith(".Intercept")) / units
    np.testing.assert_allclose(restored, a.draws, atol=1e-3)
    np.testing.assert_allclose(b.posterior, a.posterior, atol=1e-3)


def test_constrained_posterior_is_equivariant_to_rescaling():
    formula, scaled = (
        "y ~ time + (1 + time || id) | class(2)",
        PLAIN.assign(y=PLAIN["y"] / 1e3, time=PLAIN["time"] * 10),
    )
    a, b = (fit_bayes(formula, data, equal=[["c*.var(time)"]]).params for data in (PLAIN, scaled))
    units = np.array([1e-3, 1e-4, 1e-6, 1e-8, 1e-6] * 2 + [1] * 3)
    assert ((b["mean"] / units - a["mean"]).abs() < 4 * a["se"] * np.sqrt(1 / a["ess"] + 1 / b["ess"])).all()
    np.testing.assert_allclose(b["se"] / units, a["se"], rtol=0.12)


def test_draws_depend_on_seed_but_not_threads(fit):
    assert fit_bayes(threads=1).draws.equals(fit_bayes(threads=3).draws)
    assert not fit_bayes(seed=2).draws.equals(fit.draws)


def test_params_summarise_draws(fit):
    draws, params = fit.draws, fit.params
    np.testing.assert_allclose(params["estimate"], draws.median())
    np.testing.assert_allclose(params["se"], draws.std())
    np.testing.assert_allclose(fit.confint(0.8).T, draws.quantile([0.1, 0.9]))
    text = " ".join(str(fit.summary()).split())
    assert all(part in text for part in ("WAIC", "R-hat", "share ~ dirichlet(4)", "4 chains", "PSR"))


def test_probabilities_and_logliks_match_oracle():
    with pytest.warns(gm.ConvergenceWarning):
        fit = fit_bayes("y ~ time | class(2, ~ x)", DATA[DATA["id"] <= 60], draws=8, chains=1)
    design, draws = fit.members.design, [row for _, row in fit.draws.iterrows()]
    expected = np.mean([oracle.compute_posterior(design, row) for row in draws], axis=0)
    np.testing.assert_allclose(fit.posterior, expected, atol=1e-9)
    np.testing.assert_allclose(fit.classify(DATA[DATA["id"] <= 60]), expected, atol=1e-9)
    logits = fit.draws[["c1.member(Intercept)", "c1.member(x)"]].to_numpy() @ design.G.T
    np.testing.assert_allclose(fit.draws["c1.share"], (1 / (1 + np.exp(-logits))).mean(axis=1))
    pytest.importorskip("xarray")
    tree = fit.to_datatree()
    np.testing.assert_allclose(
        tree["log_likelihood"]["y"][0], [oracle.compute_subject_logliks(design, row) for row in draws]
    )
    np.testing.assert_array_equal(tree["posterior"]["c2.time"][0], fit.draws["c2.time"])


def test_waic_and_loo_are_near_aic(fit):
    aic = gm.fit(TWO_CLASS_FORMULA, PLAIN, var="1A").aic
    assert [fit.waic, fit.loo] == pytest.approx([aic, aic], abs=4)
    assert fit.pointwise().index.equals(fit.posterior.index)


@pytest.mark.parametrize("scores", ["fixed", "free"])
def test_bands_are_quantiles_of_curve_draws(scores):
    fit = fit_bayes(scores=scores, draws=1000)
    bands, draws = fit.predict(pd.DataFrame({"time": [3]}), bands=True, level=0.9), fit.draws
    curve = draws["c2.Intercept"] + draws["c2.time"] * draws.get("score[3]", 3)
    np.testing.assert_allclose(bands.loc[0, ["c2_lower", "c2_upper"]], curve.quantile([0.05, 0.95]))


def test_relabel_permutes_draws(fit):
    swapped = fit.relabel([2, 1])
    np.testing.assert_array_equal(swapped.draws["c1.time"], fit.draws["c2.time"])
    pd.testing.assert_series_equal(
        swapped.params.loc["c1.time"], fit.params.loc["c2.time"], check_names=False
    )
    np.testing.assert_allclose(swapped.classify(PLAIN), swapped.posterior)


def test_replicated_outcomes_match_data_moments(fit):
    replicated = fit.posterior_predictive(200, seed=1)
    assert replicated[0].isna().equals(PLAIN["y"].isna())
    for statistic in ("mean", "std"):
        assert 0.05 < (replicated.agg(statistic) < PLAIN["y"].agg(statistic)).mean() < 0.95


def test_missing_outcome_intervals_cover_true_values():
    complete = simulated.two(300, missing=0).set_index(["id", "time"])["y"]
    fit = fit_bayes(data=complete.sample(frac=0.75, random_state=0).reset_index())
    drawn = fit.missing_outcomes(200, seed=1)
    true_values, (lower, upper) = complete[drawn.index], np.quantile(drawn, [0.1, 0.9], axis=1)
    assert len(drawn) == 5 * fit.n_subjects - fit.n_obs
    assert ((lower < true_values) & (true_values < upper)).mean() == pytest.approx(0.8, abs=0.06)
    assert np.mean(upper - lower) < complete.std() * 1.3


def test_too_few_draws_are_reported():
    with pytest.warns(gm.ConvergenceWarning, match=r"After 40 draws per chain, 'c\d\..*Try draws=\d+"):
        fit = fit_bayes(draws=40)
    assert not fit.converged
    assert "Converged: NO" in str(fit.summary())


def test_chains_in_different_modes_are_reported():
    """Two classes for three equal, distant groups: the middle one can join either side."""
    lines = [[0, 0], [4, 0], [8, 0]]
    data = simulated.mixture(300, lines, 0.01 * simulated.PSI, 0.1, [1 / 3] * 3, seed=0)
    evaluator, model = build_evaluator_and_model(LCGA, data)
    names = ("c1.Intercept", "c1.time", "c2.Intercept", "c2.time")
    modes = [dict(zip(names, values, strict=True)) for values in ([0, 0, 6, 0], [2, 0, 8, 0])]
    posterior = sample_posterior(
        evaluator,
        model,
        seed=1,
        start=[model.assign_values(model.create_initial_phi(), m, "start") for m in modes],
    )
    assert posterior.is_multimodal
    assert not posterior.converged
    assert "different modes" in str(build_bayes_result(posterior).warnings[0])


def test_label_switching_between_chains_is_undone(fit):
    evaluator, model = fit.create_evaluator(fit.members.design), fit.model
    swapped = model.layout.split_by_class(fit.phi)[::-1].ravel()
    posterior = sample_posterior(evaluator, model, seed=1, start=[swapped, fit.phi])
    assert posterior.converged
    np.testing.assert_allclose(posterior.named.mean(axis=(0, 1)), fit.params["mean"], atol=0.03)


@pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
def test_empty_classes_are_drawn_from_prior():
    fit = fit_bayes("y ~ time | class(6)", simulated.two(15), priors={"share": ("dirichlet", 0.3)}, draws=200)
    assert np.isfinite(fit.draws).all(axis=None)
    assert fit.draws.filter(like="share").min(axis=None) < 1e-3
    np.testing.assert_allclose(fit.posterior.sum(axis=1), 1)


def test_variance_collapse_at_floor_is_rejected():
    floored = PLAIN.assign(y=PLAIN["y"].clip(0).where(PLAIN["id"] % 3 > 0, 0))
    with pytest.raises(gm.FitError, match=r"c1.resid has collapsed to 0. y has a floor at 0"):
        fit_bayes(data=floored, family="gaussian", draws=50)


def test_progress_and_interruption():
    evaluator, model = build_evaluator_and_model(draws=1_000_000, threads=2)
    observed = []

    def progress(completed, total):
        observed.append(completed)
        raise KeyboardInterrupt  # real signals are in tests/faults

    with pytest.raises(KeyboardInterrupt):
        sample_posterior(evaluator, model, seed=1, progress=progress)
    assert 0 < observed[-1] < 1_000_000


def test_memory_is_less_than_draws_times_subjects():
    data = simulated.two(4000, missing=0)
    tracemalloc.start()
    fit_bayes(LCGA, data, var="equal", draws=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000 * 4000 / 8  # an eighth of one table of draws by subjects


def test_advance_chain_preserves_known_class_labels():
    evaluator, model = build_evaluator_and_model()
    posterior = sample_posterior(evaluator, model, seed=1, ess=100, rhat=1.05)
    reversed_classes = LikelihoodEvaluator(
        replace(evaluator.design, known=1 - posterior.probabilities.argmax(axis=1)), model
    )
    for state in (posterior.states[0], ChainState(posterior.phi[0, 0], posterior.prior)):
        for data, intercepts in ((evaluator, [0, 4]), (reversed_classes, [4, 0])):
            advanced = advance_chain(data, model, advance_chain(data, model, state, 30, seed=1), 3, seed=2)
            np.testing.assert_allclose(model.to_user_rows(advanced.phi)[:, 0], intercepts, atol=0.4)
