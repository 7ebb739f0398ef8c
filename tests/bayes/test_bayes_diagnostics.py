import numpy as np
import pytest
from scipy.signal import lfilter

from growthmix.results.diagnostics import ChainDiagnostics, detect_multimodality
from growthmix.results.predictive import compute_pointwise_elpd

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def simulate_chains(chains, length):
    """Columns: independent, autocorrelated, antithetic, tied, one chain shifted, one chain rescaled."""
    noise = np.random.default_rng(length).normal(size=(6, chains, length))
    x = np.stack(
        [lfilter([1], [1, -rho], e) for rho, e in zip([0, 0.95, -0.6, 0.5, 0.3, 0], noise, strict=True)], -1
    )
    x[..., 3] = x[..., 3].round(1)
    x[0, :, 4] += 1
    x[0, :, 5] *= 3
    return x


@pytest.mark.parametrize(("chains", "length"), [(4, 500), (2, 101), (3, 20)])
def test_rhat_and_ess_match_arviz(chains, length):
    arviz, x = pytest.importorskip("arviz"), simulate_chains(chains, length)
    actual, columns = ChainDiagnostics.from_draws(x), np.moveaxis(x, -1, 0)
    np.testing.assert_allclose(actual.rhat, [arviz.rhat(c) for c in columns], rtol=1e-9)
    np.testing.assert_allclose(actual.bulk, [arviz.ess(c, method="bulk") for c in columns], rtol=1e-9)
    np.testing.assert_allclose(
        actual.tail, [arviz.ess(c, method="tail", prob=(0.05, 0.95)) for c in columns], rtol=1e-9
    )


def test_psr_matches_manual_calculation():
    x = np.array([[0.0, 2] * 4, [2, 4] * 4])[..., None]  # W = 1, and the means 1 and 3 give B = 2
    assert ChainDiagnostics.from_draws(x).psr[0] == pytest.approx(3**0.5)
    assert ChainDiagnostics.from_draws(x.reshape(1, -1, 1)).psr[0] == pytest.approx(3**0.5)


def test_constant_parameters_pass_and_constant_chains_fail():
    x = np.ones((4, 600, 2))
    x[0, :, 1] = 2
    assert ChainDiagnostics.from_draws(x).find_failing(400, 1.01).tolist() == [False, True]


def test_multimodality_is_distinguished_from_slow_mixing():
    noise = np.random.default_rng(0).normal(size=(4, 1000, 1))
    multimodal, slow = noise + np.array([0, 0, 0, 5])[:, None, None], noise.cumsum(axis=1)
    assert detect_multimodality(multimodal, ChainDiagnostics.from_draws(multimodal))
    assert not detect_multimodality(slow, ChainDiagnostics.from_draws(slow))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_loo_matches_arviz_and_waic_matches_its_definition():
    arviz = pytest.importorskip("arviz")
    rng = np.random.default_rng(1)
    draw_count = 900  # the tail has 3 sqrt(draws) values, which ArviZ rounds down and we round up
    loglik = -0.5 * (np.linspace(0, 6, 25)[:, None] - 0.5 * rng.standard_t(8, draw_count)) ** 2
    tree = arviz.from_dict(
        {"posterior": {"a": rng.normal(size=(1, draw_count))}, "log_likelihood": {"y": loglik.T[None]}}
    )
    actual, loo = compute_pointwise_elpd(loglik), arviz.loo(tree, pointwise=True, reff=1.0)
    assert actual["pareto_k"].max() > 0.7
    np.testing.assert_allclose(actual["pareto_k"], loo.pareto_k, atol=1e-8)
    np.testing.assert_allclose(actual["elpd_loo"], loo.elpd_i, atol=1e-8)
    expected_waic = np.log(np.exp(loglik).mean(axis=1)) - loglik.var(axis=1)  # ArviZ has no WAIC
    np.testing.assert_allclose(actual["elpd_waic"], expected_waic, atol=1e-8)
