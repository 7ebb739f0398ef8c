"""`update` keeps the class numbers that the caller has seen."""

import numpy as np
import pandas as pd
import pytest

import growthmix as gm

SLOPES = np.array([1.0, 0.0, 0.5])


@pytest.fixture(scope="module")
def data():
    rng, time = np.random.default_rng(3), np.arange(5.0)
    classes = np.repeat([0, 1, 2], [120, 80, 50])
    intercepts, slopes = rng.normal(9 * classes, 1), rng.normal(SLOPES[classes], 0.3)
    y = intercepts[:, None] + slopes[:, None] * time + rng.normal(size=(250, 5))
    return pd.DataFrame({"id": np.repeat(np.arange(250), 5), "time": np.tile(time, 250), "y": y.ravel()})


@pytest.fixture(scope="module")
def fit(data):
    return gm.fit("y ~ time | class(3), var='equal'", data)


@pytest.mark.parametrize(
    "changes",
    [
        {"var": "2B"},
        {"reference": 1},
        {"method": "bayes"},
        {"formula": "y ~ poly(time, 2) + (1 | id) | class(3)"},
    ],
    ids=str,
)
def test_relabelled_order_is_kept(fit, changes):
    relabelled = fit.relabel([3, 1, 2])
    assert (relabelled.update(**changes).classes == relabelled.classes).mean() > 0.98


def test_order_is_kept_on_other_subjects_and_through_two_updates(fit, data):
    relabelled = fit.relabel([2, 3, 1])
    updated = relabelled.update(data=data[data["id"] % 2 == 0]).update(se="hessian")
    np.testing.assert_allclose(updated.shares, relabelled.shares, atol=0.02)


@pytest.mark.parametrize("order", [[1, 2, 3], [3, 1, 2]])
def test_constraint_applies_to_the_numbered_class(fit, order):
    """A global search would put the class whose slope is 0 first."""
    previous = fit.relabel(order)
    constrained = previous.update(fix={"c1.time": 0})
    assert constrained.converged
    assert (constrained.classes == previous.classes).mean() > 0.98
    assert gm.anova(constrained, previous, scaled=False).p < 1e-6
    assert constrained.update(se="hessian").loglik == pytest.approx(constrained.loglik, abs=1e-5)


@pytest.mark.parametrize(
    "order", [{1: 2, 2: 1, 3: 3}, {1: "Low", 2: "Middle", 3: "High"}, {1, 2, 3}], ids=str
)
def test_relabel_rejects_unordered_collections(fit, order):
    with pytest.raises(gm.GrowthMixError, match="list each class once"):
        fit.relabel(order)
