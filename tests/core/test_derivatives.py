"""Likelihoods, scores and Hessians of random models at random parameters, compared with the oracle."""

from unittest.mock import patch

import numpy as np
import pytest

import oracle
import simulated
from growthmix.core import native
from growthmix.data.design import build_design
from growthmix.formula import parse
from growthmix.model.blocks import Role
from growthmix.model.components.gaussian.component import GaussianOutcome
from growthmix.model.evaluator import LikelihoodEvaluator
from growthmix.model.model import Model
from growthmix.model.variance import list_variance_structures

INVERSION_METHODS = {"auto": 0, "dense": 1, "series": 3}


def draw_model(seed):
    rng = np.random.default_rng(seed)

    def draw_choice(*choices):
        return choices[rng.integers(len(choices))]

    classes, visits, has_individual_times = (
        draw_choice(1, 2, 2, 3),
        draw_choice(4, 5, 7, 15),
        rng.random() < 0.3,
    )
    cor = draw_choice(None, None, None, "ar1", "ar1", "cs", "toeplitz", "unstructured")
    scores = None if has_individual_times else draw_choice(None, None, "free")
    effects = draw_choice("0", "1", "1 + time", "1 + time", "1 + time |", "1 + time + w")
    effects = {"cs": draw_choice("0", "0 + time"), "unstructured": "0"}.get(cor, effects)
    visits = min(visits, 5) if cor in ("unstructured", "toeplitz") else visits
    fixed = draw_choice("time", "time + x", "time + common(w)", "time + common(x + x:time)", "time + arm")
    fixed += "" if scores else draw_choice("", " + I(time^2)")
    options = {"wave": "wave" if has_individual_times else None, "cor": cor, "scores": scores}
    options["resid"] = draw_choice("equal", "class", "time", "class:time")
    options["psi"] = "equal" if effects == "0" else draw_choice("equal", "class", "class", "proportional")
    data = simulated.with_covariates(
        simulated.three(40, seed, visits=visits, missing=0.15, jitter=0.3 * has_individual_times), seed
    )
    if rng.random() < 0.25:
        data["size"], options["weights"] = 1 + data["id"] % 3, "size"
    if classes > 1 and rng.random() < 0.2:
        data["group"], options["known"] = (1 + data["id"] % classes).where(data["id"] % 5 < 2), "group"
    if classes > 1 and options["psi"] == "class" and effects in ("1 + time", "1 + time + w"):
        options |= draw_choice(
            {},
            {"equal": [["c*.var(Intercept)"], ["c*.var(time)"]]},
            {"equal": [["c*.cov(Intercept,time)"], ["c*.var(time)"]]},
            {"fix": {"c1.var(time)": 0, "c2.time": 0.1}},
            {"fix": {"c2.var(Intercept)": 0.4}, "equal": [["c1.Intercept", "c2.Intercept"]]},
        )
    predictors = draw_choice("", "", ", ~ x") if classes > 1 else ""
    if classes == 3 and not predictors and "fix" not in options:
        options["fix"] = draw_choice(None, {"c3.share": 0.2})
    formula = f"y ~ {fixed} + ({effects}| id) | class({classes}{predictors})"
    design = build_design(parse(formula, **options), data)
    return design, Model.from_design(design, list_variance_structures(design.coding)[0]), rng


def get_named_parameters(evaluator, model, phi):
    return dict(
        zip(
            model.names,
            model.compute_named_parameters(phi, evaluator.compute_shares(model, phi)[0]),
            strict=True,
        )
    )


def evaluate_by_method(method, design, model, phi, jacobian):
    """One pass with the Gaussian term forced to use this method of matrix inversion."""
    options = model.layout.outcome.get_term_options() | {"inversion_method": INVERSION_METHODS[method]}
    with patch.object(GaussianOutcome, "get_term_options", return_value=options):
        return LikelihoodEvaluator(design, model).evaluate_subjects(model, phi, True, jacobian)


def compute_central_differences(function, u, directions, step=1e-5):
    return np.array([(function(u + step * d) - function(u - step * d)) / (2 * step) for d in directions])


@pytest.mark.parametrize("seed", range(60))
def test_random_model_matches_oracle_and_finite_differences(seed):
    design, model, rng = draw_model(seed)
    evaluator, parameter_map = (
        LikelihoodEvaluator(design, model),
        model.create_parameter_map(("closed", "open")[seed % 2]),
    )
    assert parameter_map.size == model.constraints.free_count
    u = parameter_map.project(model.create_initial_phi(), 0.05) + 0.08 * rng.normal(size=parameter_map.size)
    phi, weights = parameter_map.compute_phi(u), 1 if design.weights is None else evaluator.weights
    subjects = evaluator.evaluate_subjects(model, phi, effects=True, scores=parameter_map.compute_jacobian(u))

    def compute_logliks(point):
        return oracle.compute_subject_logliks(
            design, get_named_parameters(evaluator, model, parameter_map.compute_phi(point))
        )

    np.testing.assert_allclose(subjects.loglik, compute_logliks(u), rtol=1e-9)
    np.testing.assert_allclose(
        subjects.posterior,
        oracle.compute_posterior(design, get_named_parameters(evaluator, model, phi)),
        atol=1e-9,
    )
    np.testing.assert_allclose(parameter_map.compute_phi(parameter_map.project(phi, 0)), phi, atol=1e-7)

    directions = rng.normal(size=(2, parameter_map.size))
    expected_scores = compute_central_differences(compute_logliks, u, directions) * weights
    np.testing.assert_allclose(directions @ subjects.scores.T, expected_scores, rtol=1e-5, atol=1e-5)

    derivatives = native.compute_derivatives(evaluator.create_likelihood(model), parameter_map, u)
    information = derivatives.information
    assert derivatives.loglik + evaluator.compute_loglik_offset(model) == pytest.approx(
        np.sum(weights * compute_logliks(u)), rel=1e-11
    )
    np.testing.assert_allclose(derivatives.gradient, subjects.scores.sum(axis=0), rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(
        derivatives.outer_product, subjects.scores.T @ subjects.scores, rtol=1e-8, atol=1e-8
    )
    first, second = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    corners = [
        a * b * np.sum(weights * compute_logliks(u + 1e-4 * (a * first + b * second)))
        for a in (1, -1)
        for b in (1, -1)
    ]
    assert -first @ information @ second == pytest.approx(sum(corners) / 4e-8, rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("resid", ["class", "class:time"])
@pytest.mark.parametrize("jitter", [0, 0.3])
def test_inversion_methods_agree(resid, jitter):
    data = simulated.with_covariates(simulated.three(150, visits=8, jitter=jitter))
    design = build_design(parse("y ~ time + w | class(2)", psi="class", resid=resid, wave="wave"), data)
    model = Model.from_design(design, list_variance_structures(design.coding)[0])
    parameter_map = model.create_parameter_map("unbounded")
    u = parameter_map.project(model.create_initial_phi(), 0) + 0.02 * np.random.default_rng(1).normal(
        size=parameter_map.size
    )
    u[model.layout.get_indices(Role.RANDOM_COVARIANCE)[-1]] = -0.005  # an indefinite Psi
    point = parameter_map.compute_phi(u), parameter_map.compute_jacobian(u)
    first, *others = (
        evaluate_by_method(method, design, model, *point) for method in ("dense", "series", "auto")
    )
    assert np.isfinite(first.loglik).all()
    for other in others:
        for name in ("loglik", "posterior", "effects", "scores"):
            np.testing.assert_allclose(getattr(other, name), getattr(first, name), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("resid", ["class", "class:time"])
@pytest.mark.parametrize("effects", ["0", "0 + time"])
@pytest.mark.parametrize("rho", [-0.04, 0.0, 0.6])
def test_inversion_methods_agree_under_compound_symmetry(resid, effects, rho):
    data = simulated.three(60, visits=16)
    spec = parse(f"y ~ time + ({effects} | id) | class(2)", psi="equal", resid=resid, wave="wave", cor="cs")
    design = build_design(spec, data)
    model = Model.from_design(design, list_variance_structures(design.coding)[0])
    phi = model.create_initial_phi() + 0.02 * np.random.default_rng(1).normal(size=model.layout.size)
    model.layout.split_by_class(phi)[:, model.layout.get_indices(Role.RESIDUAL_CORRELATION)] = rho
    dense, series = (
        evaluate_by_method(method, design, model, phi, np.eye(len(phi))) for method in ("dense", "series")
    )
    assert np.isfinite(dense.loglik).all()
    for name in ("loglik", "posterior", "effects", "scores"):
        np.testing.assert_allclose(getattr(series, name), getattr(dense, name), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("min_variance", [0.3, 2e-3, 5e-4, 0.0])
@pytest.mark.parametrize("effects", ["1", "time", "time + w"])
@pytest.mark.parametrize("visits", [9, 20])
def test_inversion_methods_agree_for_small_variances(visits, effects, min_variance):
    data = simulated.with_covariates(simulated.three(60, visits=visits))
    design = build_design(parse(f"y ~ time + ({effects} | id) | class(2)", var="free", wave="wave"), data)
    model = Model.from_design(design, list_variance_structures(design.coding)[0])
    phi = model.create_initial_phi() + 0.01 * np.random.default_rng(1).normal(size=model.layout.size)
    phi[model.layout.get_indices(Role.RESIDUAL_VARIANCE)[0]] = (
        min_variance if visits < 12 else max(min_variance, 1e-4)
    )
    dense, automatic = (
        evaluate_by_method(method, design, model, phi, np.eye(len(phi))) for method in ("dense", "auto")
    )
    assert np.isfinite(dense.loglik).all()
    for name in ("loglik", "posterior", "effects", "scores"):
        np.testing.assert_allclose(getattr(automatic, name), getattr(dense, name), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("resid", ["class", "class:time"])
@pytest.mark.parametrize("options", [{}, {"cor": "ar1"}, {"cor": "cs"}, {"scores": "free"}])
def test_long_series_of_unequal_lengths_agree_with_the_oracle(options, resid):
    data = simulated.with_covariates(simulated.three(30, visits=30))
    spec = parse("y ~ time + w + (0 + time | id) | class(2)", psi="class", resid=resid, **options)
    design = build_design(spec, data)
    model, rng = (
        Model.from_design(design, list_variance_structures(design.coding)[0]),
        np.random.default_rng(2),
    )
    evaluator, parameter_map = LikelihoodEvaluator(design, model), model.create_parameter_map("closed")
    u = parameter_map.project(model.create_initial_phi(), 0.05) + 0.05 * rng.normal(size=parameter_map.size)
    subjects = evaluator.evaluate_subjects(
        model, parameter_map.compute_phi(u), scores=parameter_map.compute_jacobian(u)
    )

    def compute_logliks(point):
        return oracle.compute_subject_logliks(
            design, get_named_parameters(evaluator, model, parameter_map.compute_phi(point))
        )

    directions = rng.normal(size=(2, parameter_map.size))
    np.testing.assert_allclose(subjects.loglik, compute_logliks(u), rtol=1e-9)
    np.testing.assert_allclose(
        directions @ subjects.scores.T,
        compute_central_differences(compute_logliks, u, directions),
        rtol=1e-5,
        atol=1e-5,
    )
