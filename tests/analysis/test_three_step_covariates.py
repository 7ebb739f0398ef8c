"""Three-step analyses keep the subjects who lack a covariate."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import growthmix as gm

FORMULA = "y ~ time + (1 | id) | class(2), var='equal'"


@cache
def simulate_analysis(subject_count=4000):
    """A fit, the complete subject-level data, and the same with x and f missing given the first outcome."""
    rng = np.random.default_rng(3)
    x, is_exposed = rng.normal(size=subject_count), rng.random(subject_count) < 0.4
    is_second = rng.random(subject_count) < expit(x - is_exposed)
    y = (2.5 * is_second + rng.normal(size=subject_count))[:, None] + rng.normal(size=(subject_count, 4))
    y += np.outer(is_second, 0.5 * np.arange(4))
    ids = np.arange(subject_count)
    fit = gm.fit(
        FORMULA, {"id": ids.repeat(4), "time": np.tile(np.arange(4), len(ids)), "y": y.ravel()}, starts=8
    )
    distal = is_second + 0.5 * (1 + is_second) * x + rng.normal(size=subject_count)
    complete = pd.DataFrame({"id": ids, "x": x, "f": np.where(is_exposed, "b", "a"), "d": distal})
    masks = rng.random((2, subject_count)) < expit(-2.2 + y[:, 0])
    return fit, complete, complete.assign(x=complete["x"].mask(masks[0]), f=complete["f"].mask(masks[1]))


@pytest.mark.parametrize(
    ("method", "formula", "options"),
    [
        ("predictors", "~ x + f", {}),
        ("predictors", "~ x*f", {"correction": "bch"}),
        ("distal", "d ~ x + common(f)", {}),
    ],
)
def test_estimates_agree_with_complete_data(method, formula, options):
    fit, complete, incomplete = simulate_analysis()
    expected, actual = (getattr(fit, method)(formula, data, **options) for data in (complete, incomplete))
    assert (actual.n_subjects, actual.warnings) == (4000, ())
    assert ((actual.params["estimate"] - expected.params["estimate"]).abs() < 2 * actual.params["se"]).all()
    ratios = actual.params["se"] / expected.params["se"]
    assert ratios.between(0.95, 2).all()
    assert ratios.max() > 1.1


def test_one_missing_value_changes_little():
    fit, complete, _ = simulate_analysis()
    actual = fit.predictors("~ scale(x)", complete.assign(x=complete["x"].mask(complete["id"] == 0)))
    columns = ["estimate", "se"]
    np.testing.assert_allclose(
        actual.params[columns], fit.predictors("~ scale(x)", complete).params[columns], atol=3e-3
    )


def test_mplus_and_drop_leave_incomplete_subjects_out():
    fit, _, incomplete = simulate_analysis()
    for source, options in ((fit, {"mplus": True}), (fit.update(drop="row"), {})):
        with pytest.warns(gm.DataWarning, match="Left out"):
            assert source.predictors("~ x", incomplete, **options).n_subjects == incomplete["x"].count()
