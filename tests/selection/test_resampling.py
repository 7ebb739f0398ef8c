"""Bootstrap intervals, and stability across subsamples."""

import json

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
import simulated
from growthmix.analysis.stability import _compute_similarities

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")


@pytest.fixture(scope="module")
def crossing():
    """Two classes with one mean level, so that their order changes from draw to draw."""
    data = simulated.mixture(400, [[2, -1], [-2, 1]], simulated.PSI, 0.4, [0.7, 0.3], seed=0)
    return gm.fit("y ~ time | class(2), var='2B'", data.sample(frac=1, random_state=0), starts=10)


@pytest.mark.parametrize("kind", ["subjects", "parametric"])
def test_bootstrap_errors_match_sandwich(crossing, kind):
    result, wald = crossing.bootstrap(299, kind=kind), crossing.params
    assert result.failed == 0
    np.testing.assert_allclose(result.params["se"], wald["se"], rtol=0.2)
    for limit in ("lower", "upper"):
        assert ((result.params[limit] - wald[limit]).abs() < 0.7 * wald["se"]).all()
    assert result.confint(0.9).loc["c1.time", "lower"] == pytest.approx(
        np.sort(result.estimates["c1.time"])[14]
    )


def test_bootstrap_is_thread_invariant_and_keeps_labels(crossing):
    one, three = (crossing.bootstrap(10, starts=4, threads=n) for n in (1, 3))
    pd.testing.assert_frame_equal(one.estimates, three.estimates, check_exact=True)
    swapped = crossing.relabel([2, 1]).bootstrap(10, starts=4)
    np.testing.assert_allclose(swapped.estimates["c2.time"], one.estimates["c1.time"], atol=1e-4)
    assert "97.5%" in one.summary()
    assert json.loads(json.dumps(one.to_dict(), allow_nan=False))["draws"] == 10


def test_clusters_are_resampled_whole():
    data = simulated.two(n=60)
    copies = pd.concat([data.assign(school=data["id"], id=data["id"] + 100 * i) for i in range(4)])
    result = gm.fit("y ~ time", copies, cluster="school").bootstrap(30)
    assert result.kind == "clusters"
    np.testing.assert_allclose(result.estimates, gm.fit("y ~ time", data).bootstrap(30).estimates, atol=1e-4)


def test_draws_without_factor_level_are_excluded():
    data = simulated.two(n=50)
    with pytest.warns(gm.ConvergenceWarning, match="lacked a factor level"):
        result = gm.fit("y ~ time + rare", data.assign(rare=data["id"] == 1)).bootstrap(100)
    assert 22 < result.failed < 52  # 1 / e of them
    assert len(result.estimates) == 100 - result.failed


def test_true_classes_are_stable(crossing):
    result = crossing.stability(10)
    assert min(result.agreement, result.adjusted_rand, *result.classes["jaccard"]) > 0.97
    assert result.subjects.index.equals(crossing.classes.index)
    assert result.subjects.mean() == pytest.approx(result.agreement)
    assert not result.warnings
    assert "adjusted Rand" in result.summary()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["classes"]["c1"]["recovered"] == 1


def test_spurious_classes_are_unstable():
    data = simulated.mixture(150, [[0, 0.2]], simulated.PSI, 0.4, [1], seed=1)
    with pytest.warns(gm.SolutionWarning, match="do not reproduce"):
        gm.fit("y ~ time | class(3), var='equal'", data, starts=10).stability(10, fraction=0.5)


def test_similarities_match_manual_calculation():
    """Of 45 pairs, 21 and 20 share a class in each assignment, 10 in both, and 28/3 would by chance."""
    assert _compute_similarities(np.array([[4.0, 2], [1, 3]])) == pytest.approx(
        [0.7, (10 - 28 / 3) / (20.5 - 28 / 3), 4 / 7, 3 / 6]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.bootstrap(1), "draws must be"),
        (lambda fit: fit.bootstrap(level=95), "level must"),
        (lambda fit: fit.bootstrap(kind="rows"), "kind must"),
        (lambda fit: fit.bootstrap(threads=0), "threads must"),
        (lambda fit: fit.stability(fraction=80), "fraction must"),
        (lambda fit: fit.update(classes=1).stability(), "has none"),
    ],
)
def test_invalid_arguments_are_rejected(crossing, call, message):
    with pytest.raises(gm.GrowthMixError, match=message):
        call(crossing)
