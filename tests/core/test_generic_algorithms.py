"""The search and the sampler on likelihoods that offer no shortcuts, or have no Gaussian term."""

from unittest.mock import patch

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logsumexp

import growthmix as gm
import simulated
from growthmix.core import native
from growthmix.data.design import build_design
from growthmix.estimation.bayes.sampling import sample_posterior
from growthmix.estimation.search import maximize_likelihood
from growthmix.formula import parse
from growthmix.model.components.gaussian.component import GaussianOutcome
from growthmix.model.evaluator import LikelihoodEvaluator
from growthmix.model.model import Model
from growthmix.model.variance import list_variance_structures

ITEM_PROBABILITIES = np.array([[0.9, 0.8, 0.85, 0.7, 0.9], [0.2, 0.3, 0.15, 0.4, 0.25]])


def create_evaluators(formula, **options):
    """A model, its evaluator with the shortcuts, and its evaluator without them."""
    design = build_design(parse(formula, **options), simulated.with_covariates(simulated.three(200)))
    model = Model.from_design(design, list_variance_structures(design.coding)[0])
    return model, *(LikelihoodEvaluator(design, model, use_shortcuts=flag) for flag in (True, False))


def create_layout(class_count, *blocks):
    """Each block is (term index, size, domain name, role name)."""
    offsets = np.cumsum([0, *(block[1] for block in blocks)])
    independent = native.CorrelationKind.INDEPENDENT
    native_blocks = [
        native.ParameterBlock(
            term, offset, size, getattr(native.Domain, domain), getattr(native.Role, role), independent, 0
        )
        for offset, (term, size, domain, role) in zip(offsets, blocks, strict=False)
    ]
    return native.ParameterLayout(class_count, native_blocks)


def create_map(layout, is_fixed, parameterization):
    """A map in which the entries of ``is_fixed`` (classes, width) are 0 and the others are free."""
    groups = np.where(is_fixed.ravel(), -1, np.cumsum(~is_fixed) - 1)
    constraints = native.Constraints(
        groups, 1.0 - is_fixed.ravel(), [0] * len(is_fixed), len(is_fixed) - 1, False
    )
    return native.ParameterMap(layout, constraints, getattr(native.Parameterization, parameterization))


@pytest.mark.parametrize(
    "options", [{"var": "equal"}, {"var": "1A"}, {"var": "2B", "cor": "ar1", "missing": "class-dependent"}]
)
def test_search_without_shortcuts_reaches_the_same_maximum(options):
    model, *evaluators = create_evaluators("y ~ time | class(3)", **options)
    expected, actual = (maximize_likelihood(evaluator, model, starts=60) for evaluator in evaluators)
    assert not np.array_equal(actual.search.by_start["loglik"], expected.search.by_start["loglik"])
    assert actual.converged
    assert actual.best.loglik == pytest.approx(expected.best.loglik, abs=1e-6)


def test_sampler_without_shortcuts_has_the_same_posterior_means():
    model, *evaluators = create_evaluators(
        "y ~ time + (1 | id) | class(2)", var="equal", method="bayes", draws=600, chains=2
    )
    expected, actual = (sample_posterior(evaluator, model, seed=1) for evaluator in evaluators)
    means = [posterior.named.mean(axis=(0, 1)) for posterior in (expected, actual)]
    variances = sum(p.named.var(axis=(0, 1)) / p.diagnostics.bulk for p in (expected, actual))
    assert actual.diagnostics.bulk.min() > 200
    assert 0 < np.abs((means[0] - means[1]) / np.sqrt(variances)).max() < 4


@pytest.mark.parametrize("options", [{"var": "1A", "scores": "free"}, {"var": "2B", "cor": "ar1"}])
def test_fit_does_not_depend_on_block_order(options):
    data, declare_blocks = simulated.three(200), GaussianOutcome.declare_blocks
    expected = gm.fit("y ~ time | class(2)", data, **options)
    with patch.object(GaussianOutcome, "declare_blocks", lambda self: declare_blocks(self)[::-1]):
        actual = gm.fit("y ~ time | class(2)", data, **options)
        assert actual.model.layout.names != expected.model.layout.names
        assert actual.loglik == pytest.approx(expected.loglik, abs=1e-6)
        columns = ["estimate", "se"]
        np.testing.assert_allclose(
            actual.params.loc[expected.params.index, columns], expected.params[columns], rtol=1e-4, atol=1e-6
        )


@pytest.mark.parametrize("use_shortcuts", [True, False])
def test_likelihood_without_gaussian_term_is_maximized_and_sampled(use_shortcuts):
    """A latent class model of five binary items, made of the membership and missingness terms."""
    rng, n = np.random.default_rng(0), 601
    items = rng.random((n, 5)) < ITEM_PROBABILITIES[(rng.random(n) < 0.4).astype(int)]
    counts, partition = np.hstack([items, ~items]).astype(float), native.SubjectPartition(np.arange(n), n)
    arrays = {"counts": counts, "unobserved_counts": np.zeros(10)}
    terms = [
        native.LikelihoodTerm("membership", {}, {"predictor_count": 1}, partition, 1),
        native.LikelihoodTerm("missingness", arrays, {"probability_count": 5}, partition, 1),
    ]
    layout = create_layout(2, (0, 1, "REAL", "MEMBERSHIP"), (1, 5, "PROBABILITY", "AUXILIARY"))
    likelihood = native.CompositeLikelihood(layout, terms, use_shortcuts)
    closed, opened = (
        create_map(layout, np.arange(12).reshape(2, 6) == 6, name) for name in ("CLOSED", "OPEN")
    )

    def compute_deviance(u):
        p = expit(u[1:].reshape(2, 5))
        return -2 * logsumexp(log_softmax([u[0], 0]) + counts @ np.log(np.hstack([p, 1 - p])).T, axis=1).sum()

    expected = minimize(compute_deviance, np.append(0, 4 * ITEM_PROBABILITIES - 2))
    problem = native.SearchProblem(likelihood, likelihood, closed, closed, np.tile([0] + [0.5] * 5, 2), True)
    result = problem.search_maximum(native.SearchSettings(20, 20, 1), [], 1, None)
    assert result.maximum_is_stationary[0]
    assert result.maximum_logliks[0] == pytest.approx(-expected.fun / 2, abs=1e-6)

    prior, conjugates = native.Prior([], [], np.ones(2), [], 0), native.ConjugatePriors(True, [], [])
    sampler = native.Sampler(likelihood, opened, prior, conjugates, 1, 1, None)
    assert sampler.start_chains([result.maximum_phis[0]], [[0, 1]], False)
    sampler.warm_up(150)
    draws = sampler.run_iterations(500, False).phi.T.reshape(-1, 2, 6)[..., 1:]
    np.testing.assert_allclose(
        np.sort(draws.mean(axis=0), axis=0), np.sort(expit(expected.x[1:].reshape(2, 5)), axis=0), atol=0.01
    )
    assert 0.01 < draws.std(axis=0).min() < draws.std(axis=0).max() < 0.05


@pytest.mark.parametrize("parameterization", ["CLOSED", "OPEN", "UNBOUNDED"])
def test_map_respects_increasing_and_positive_domains(parameterization):
    layout = create_layout(
        1,
        (0, 4, "INCREASING", "SHAPE"),
        (0, 1, "POSITIVE", "RESIDUAL_VARIANCE"),
        (1, 1, "REAL", "MEMBERSHIP"),
    )
    parameter_map = create_map(layout, np.arange(6)[None] == 5, parameterization)
    for u in np.random.default_rng(0).normal(size=(10, 5)):
        phi = parameter_map.compute_phi(u)
        assert (np.diff(phi[:4]) > 0).all()
        assert phi[4] > 0
        np.testing.assert_allclose(parameter_map.compute_phi(parameter_map.project(phi, 0)), phi, atol=1e-12)


def test_terms_must_match_their_layout_and_partition():
    first, second = (native.SubjectPartition(np.arange(3), 3) for _ in range(2))
    arrays, options = {"counts": np.ones((3, 2)), "unobserved_counts": np.zeros(2)}, {"probability_count": 1}
    membership = native.LikelihoodTerm("membership", {}, {"predictor_count": 1}, first, 1)
    same, other = (native.LikelihoodTerm("missingness", arrays, options, p, 1) for p in (first, second))
    layout = create_layout(1, (0, 1, "REAL", "MEMBERSHIP"), (1, 2, "PROBABILITY", "AUXILIARY"))
    with pytest.raises(ValueError, match="same partition"):
        native.CompositeLikelihood(layout, [membership, other], True)
    with pytest.raises(ValueError, match="do not match its data"):
        native.CompositeLikelihood(layout, [membership, same], True).evaluate_subjects(
            np.zeros(3), None, False, 1
        )
    with pytest.raises(ValueError, match="unexpected type or size"):
        native.LikelihoodTerm("missingness", arrays, {"probability_count": 2}, first, 1)
