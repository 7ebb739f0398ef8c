import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
import simulated

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning")


@pytest.fixture(scope="module")
def data():
    return simulated.three(400, seed=2, missing=0.35).dropna()


@pytest.fixture(scope="module")
def fit(data):
    return gm.fit("y ~ time | class(3), var='2B', starts=20", data)


def test_diagnostics_match_posterior_probabilities(fit, data):
    result, highest = fit.diagnostics(), fit.posterior.max(axis=1)
    certainty, share = highest.groupby(fit.classes).mean().to_numpy(), fit.shares.to_numpy()
    np.testing.assert_allclose(result.classes["occ"], certainty * (1 - share) / ((1 - certainty) * share))
    assert result.error_rate == pytest.approx(1 - highest.mean())
    by_visits = result.by_visits
    np.testing.assert_allclose(by_visits["certainty"], highest.groupby(data.groupby("id").size()).mean())
    assert np.average(by_visits["entropy"], weights=by_visits["subjects"]) == pytest.approx(fit.entropy)
    assert "By number of visits" in result.summary()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["entropy"] == fit.entropy


def test_diagnostics_without_data_or_with_one_class(fit, data):
    fit_without_data = replace(fit, members=None).diagnostics()
    assert fit_without_data.by_visits is None
    assert fit_without_data.classes.equals(fit.diagnostics().classes)
    with pytest.raises(gm.GrowthMixError, match="two or more classes"):
        gm.fit("y ~ time", data).diagnostics()


def test_visit_counts_are_binned():
    data = simulated.two(200, visits=40, missing=0).query("time <= id % 40")
    table = gm.fit("y ~ time | class(2), var='equal', starts=5", data).diagnostics().by_visits
    assert len(table) == 12
    assert table["subjects"].sum() == 200
    assert (table.index[0], table.index[-1]) == ("1-3", "37-40")


def test_crosstab_aligns_relabelled_classes(fit):
    result = gm.crosstab(fit, fit.relabel([3, 1, 2]))
    assert (result.matches, result.agreement, result.adjusted_rand) == ({1: 2, 2: 3, 3: 1}, 1, 1)
    np.testing.assert_array_equal(result.table, np.diag(fit.sample.assigned))


def test_crosstab_with_different_classes_and_subjects(fit, data):
    metrics = pytest.importorskip("sklearn.metrics")
    other = gm.fit("y ~ time | class(2), var='equal', starts=10", data[data["id"] > 50].iloc[::-1])
    both = pd.concat({"a": other.classes, "b": fit.classes}, axis=1, join="inner")
    result = gm.crosstab(other, fit)
    np.testing.assert_array_equal(result.table.sort_index(axis=1), pd.crosstab(both["a"], both["b"]))
    assert result.adjusted_rand == pytest.approx(metrics.adjusted_rand_score(both["a"], both["b"]))
    assert result.agreement == (both["a"].map(result.matches) == both["b"]).mean()
    assert f"Left out {fit.n_subjects - other.n_subjects} subjects" in result.summary()
    assert json.loads(json.dumps(result.to_dict()))["n_subjects"] == len(both)


def test_crosstab_rejects_invalid_input(fit, data):
    with pytest.raises(gm.DataError, match="one row for each subject"):
        gm.crosstab(fit, data.set_index("id")["true_class"])
    with pytest.raises(gm.DataError, match="no subject in common"):
        gm.crosstab(fit, fit.classes.rename(str))
    with pytest.raises(gm.GrowthMixError, match="not a list"):
        gm.crosstab(fit, [1, 2])
