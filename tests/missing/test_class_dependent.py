"""Class-dependent missingness and listwise deletion, against a NumPy likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

import growthmix as gm
import oracle
import simulated

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")


def simulate_incomplete(n, mechanism, seed=0):
    data, rng = simulated.two(n, seed, missing=0, visits=4), np.random.default_rng(seed + 1)
    rates = [0.05, 0.3] if mechanism == "dropout" else [0.2, 0.7]
    is_missing = (rng.random(len(data)) < np.array(rates)[data["true_class"] - 1]).reshape(n, 4)
    if mechanism == "dropout":
        is_missing = np.logical_or.accumulate(is_missing & (np.arange(4) > 0), axis=1)
    x = np.repeat(rng.normal(size=n), 4) + data["true_class"]
    return data.assign(y=data["y"].mask(is_missing.ravel()), x=x)


@pytest.mark.parametrize("mechanism", ["constant", "occasion", "dropout"])
@pytest.mark.parametrize("classes", ["2", "2, ~ x"])
def test_fit_maximises_reference_likelihood(mechanism, classes):
    formula = f"y ~ time | class({classes}), var='equal', missing='class-dependent', se='hessian'"
    fit = gm.fit(formula, simulate_incomplete(150, mechanism), mechanism=mechanism, starts=20)
    design, params = fit.members.design, dict(fit.params["estimate"])
    joint = oracle.compute_log_joint(design, params)
    assert fit.loglik == pytest.approx(logsumexp(joint, axis=1).sum(), abs=1e-7)
    assert np.allclose(fit.members.probabilities, softmax(joint, axis=1))
    free = [name for name in params if not name.endswith("share")]
    assert fit.n_params == len(free)
    information = np.linalg.inv(fit.vcov().loc[free, free]).diagonal()
    for name in (free[-1], next(n for n in free if n.startswith(("c2.observed", "c2.dropout")))):
        step = 0.01 / np.sqrt(information[free.index(name)])
        up, down = (
            oracle.compute_loglik(design, params | {name: params[name] + move}) for move in (step, -step)
        )
        assert abs(up - down) < 1e-5
        assert 2 * fit.loglik - up - down == pytest.approx(1e-4, rel=0.01)


def test_likelihood_accounts_for_unobserved_subjects():
    """A quarter of the second class is never seen, so ignoring them would put its share near 0.34."""
    data = simulate_incomplete(8000, "constant")
    fit = gm.fit("y ~ time | class(2), var='equal', missing='class-dependent'", data, starts=10)
    actual = fit.params.loc[["c2.share", "c1.observed", "c2.observed"], "estimate"]
    assert actual.tolist() == pytest.approx([0.4, 0.8, 0.3], abs=0.015)


def test_listwise_deletion_matches_complete_case_fit():
    data, formula = simulated.two(300), "y ~ time | class(2), var='equal'"
    fit = gm.fit(formula, data, missing="listwise")
    completers = data[data.groupby("id")["y"].transform("count") == 5]
    pd.testing.assert_frame_equal(fit.params, gm.fit(formula, completers).params)
    assert fit.loglik == pytest.approx(oracle.compute_fit_loglik(fit))
    assert fit.posterior.index.tolist() == completers["id"].unique().tolist()
