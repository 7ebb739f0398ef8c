import json

import numpy as np
import pytest
from scipy import stats

import growthmix as gm
import simulated
from growthmix import priors
from growthmix.data.design import build_design
from growthmix.estimation.bayes import build_prior
from growthmix.estimation.ml import build_models
from growthmix.formula import Spec, parse

DATA = simulated.with_covariates(simulated.two(120))
TWO_CLASS_FORMULA = "y ~ time | class(2)"


def fit_bayes(formula=TWO_CLASS_FORMULA, **options):
    return gm.fit(formula, DATA, **{"method": "bayes", "var": "1A"} | options)


def build_model_and_prior(formula=TWO_CLASS_FORMULA, **options):
    evaluator, (model,) = build_models(
        build_design(parse(formula, **{"method": "bayes", "var": "1A"} | options), DATA)
    )
    return model, build_prior(evaluator, model)


def draw_phi(model, seed):
    parameter_map = model.create_parameter_map("open")
    return parameter_map.compute_phi(0.5 * np.random.default_rng(seed).normal(size=parameter_map.size))


def test_share_prior_is_accurate_at_extreme_logits():
    model, prior = build_model_and_prior()
    phi, layout = draw_phi(model, 0), model.layout
    shifted = layout.split_by_class(phi).copy()
    shifted[:, layout.membership] += 1000
    near, far = (
        prior.density.compute_log_density(model.create_native_layout(), x) for x in (phi, shifted.ravel())
    )
    assert np.hstack(far) == pytest.approx(np.hstack(near))


def test_named_priors_match_scipy_in_user_units():
    scale = [[2.0, 0.3], [0.3, 0.5]]
    distributions = {
        "Intercept": priors.normal(1, 3),
        "time": priors.normal(0, 1),
        "c2.time": priors.normal(-1, 0.2),
    }
    distributions |= {
        "c1.psi": priors.inverse_wishart(5, scale),
        "c2.psi": priors.lkj(3),
        "share": priors.dirichlet([2, 5]),
    }
    distributions |= {"c2.var(Intercept)": priors.half_t(3, 2), "c2.var(time)": priors.inverse_gamma(2, 0.1)}
    model, prior = build_model_and_prior(priors=distributions | {"resid": priors.inverse_gamma(3, 2)})

    def compute_difference(phi):
        rows = model.to_user_rows(phi)
        psi, odds = model.layout.get_random_covariance(rows), np.exp(rows[:, -1])
        sd = np.sqrt(psi[1].diagonal())
        expected = stats.norm.logpdf(rows[:, :2], [[1, 0], [1, -1]], [[3, 1], [3, 0.2]]).sum()
        expected += (
            stats.invwishart.logpdf(psi[0], 5, scale) + stats.invgamma.logpdf(rows[:, 5], 3, scale=2).sum()
        )
        expected += (
            stats.t.logpdf(sd[0], 3, scale=2)
            - np.log(sd[0])
            + stats.invgamma.logpdf(sd[1] ** 2, 2, scale=0.1)
        )
        expected += stats.beta.logpdf((1 + psi[1, 0, 1] / sd.prod()) / 2, 3, 3) - np.log(sd.prod())
        expected += np.log(odds / odds.sum()) @ [2, 5]
        return prior.density.compute_log_density(model.create_native_layout(), phi)[0] - expected

    assert np.ptp([compute_difference(draw_phi(model, seed)) for seed in range(5)]) < 1e-8


@pytest.mark.parametrize(
    "options",
    [{}, {"priors": "diffuse"}, {"priors": {"psi": ("lkj", 2)}}, {"equal": [["c*.cov(Intercept,time)"]]}],
)
def test_prior_gradient_and_class_exchangeability(options):
    model, prior = build_model_and_prior("y ~ time | class(3, ~ x)", **options)
    phi, layout = draw_phi(model, 0), model.create_native_layout()
    density, gradient = prior.density.compute_log_density(layout, phi)
    steps = 1e-6 * np.eye(len(phi))
    ends = np.array(
        [[prior.density.compute_log_density(layout, phi + s * h)[0] for h in steps] for s in (1, -1)]
    )
    np.testing.assert_allclose(gradient, (ends[0] - ends[1]) / 2e-6, rtol=1e-5, atol=1e-6)
    rotated = model.layout.split_by_class(phi)[[2, 0, 1]].ravel()
    assert prior.density.compute_log_density(layout, rotated)[0] == pytest.approx(density)
    assert prior.exchangeable_sets == [[0, 1, 2]]


def test_class_specific_prior_determines_labels():
    fit = fit_bayes(priors={"c1.Intercept": priors.normal(4.5, 1), "c2.time": priors.normal(0.7, 0.001)})
    assert fit.params.loc["c1.Intercept", "estimate"] > fit.params.loc["c2.Intercept", "estimate"] + 2
    assert fit.params.loc["c2.time", ["estimate", "se"]].tolist() == pytest.approx([0.7, 0.001], abs=2e-4)


def test_tuples_dicts_and_json_give_the_same_fit():
    actual = {"time": priors.normal(0, 1), "psi": priors.inverse_wishart(4, np.eye(2))}
    plain = {"time": {"family": "normal", "mean": 0, "sd": 1}, "psi": ["inverse_wishart", 4, 1]}
    fit = fit_bayes(priors=actual)
    restored = Spec.from_dict(json.loads(json.dumps(fit.model.spec.to_dict()))).options.priors
    assert fit.draws.equals(fit_bayes(priors=plain).draws)
    assert fit.draws.equals(fit_bayes(priors=restored).draws)
    assert "time ~ normal(0, 1)" in dict(fit.notes)["Priors"]


def test_flat_priors_warn_and_match_analytic_posterior():
    with pytest.warns(gm.SolutionWarning, match="improper"):
        fit_bayes(priors="mplus")
    fit, rows = fit_bayes("y ~ time + (0 | id)", var="equal", priors="mplus"), DATA.dropna()
    squares = np.polyfit(rows["time"], rows["y"], 1, full=True)[1][0]
    exact = stats.invgamma(len(rows) / 2 - 2, scale=squares / 2)
    assert stats.kstest(fit.draws["resid"][::4], exact.cdf).pvalue > 0.01


def test_diffuse_preset_matches_explicit_priors():
    distributions = {"psi": priors.inverse_wishart(3, 1), "resid": priors.inverse_gamma(0.001, 0.001)}
    assert fit_bayes(priors="diffuse").draws.equals(fit_bayes(priors=distributions).draws)


def test_data_priors_are_centred_on_ml_estimates():
    ml = gm.fit(TWO_CLASS_FORMULA, DATA, var="equal").params["estimate"]
    message_pattern = fit_bayes(var="equal", priors="data").priors
    assert message_pattern["resid"] == f"inverse_gamma(2, {ml['resid']:.4g})"
    assert float(
        message_pattern["psi"].removeprefix("inverse_wishart(4, [[").partition(",")[0]
    ) == pytest.approx(ml["var(Intercept)"], rel=0.01)


def test_order_constraint_holds_in_every_draw():
    data = simulated.lee_harring(200)
    draws = gm.fit(TWO_CLASS_FORMULA, data, method="bayes", var="equal", order=["-Intercept", "time"]).draws
    assert (draws["c1.Intercept"] > draws["c2.Intercept"]).all()
    assert (draws["c1.time"] < draws["c2.time"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": "vague"}, "not a set of priors"),
        ({"priors": {"tme": ("normal", 0, 1)}}, "Did you mean"),
        ({"priors": {"time": 3}}, "Give a prior such as"),
        ({"priors": {"time": ("normal", 0)}}, "takes mean and sd"),
        ({"priors": {"time": ("normal", 0, -1)}}, "sd must be positive"),
        ({"priors": {"time": ("normal", "a", 1)}}, "finite number"),
        ({"priors": {"resid": ("normal", 0, 1)}}, "inverse_gamma or half_t"),
        ({"priors": {"cov(Intercept,time)": ("normal", 0, 1)}}, "Give 'psi'"),
        ({"priors": {"psi": ("inverse_wishart", 1, 1)}}, "df must be above 1"),
        ({"priors": {"psi": ("inverse_wishart", 3, [[1, 2], [2, 1]])}}, "positive definite"),
        ({"priors": {"c1.psi": ("lkj", 1)}, "var": "equal"}, "share Psi"),
        ({"priors": {"psi": ("inverse_wishart", 3, 1)}, "fix": {"c1.var(time)": 0}}, "whole, unconstrained"),
        ({"priors": {"share": ("dirichlet", [1, 2, 3])}}, "there are 2 classes"),
        ({"priors": {"c1.share": ("dirichlet", 1)}}, "Give 'share'"),
        ({"priors": {"c1.time": ("normal", 0, 1)}, "fix": {"c1.time": 0}}, "is fixed"),
        (
            {"priors": {"c1.time": ("normal", 0, 1), "c2.time": ("normal", 1, 1)}, "equal": [["c*.time"]]},
            "one parameter",
        ),
        ({"order": "c1.time"}, "without a class"),
        ({"order": "resid", "var": "equal"}, "shared by classes"),
        ({"draws": 10_000_000}, "use at most"),
    ],
)
def test_invalid_priors_are_rejected(options, message):
    with pytest.raises(gm.FormulaError, match=message):
        fit_bayes(**options)
