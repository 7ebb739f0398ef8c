"""The starting values, the stopping rule and the reporting of the multistart search."""

import numpy as np
import pytest

import growthmix as gm
import simulated
from growthmix.data.design import build_design
from growthmix.estimation.ml import build_models
from growthmix.estimation.search import maximize_likelihood
from growthmix.formula import parse
from growthmix.results.search import SearchHistory


def run_search(formula, data, **options):
    evaluator, (model,) = build_models(build_design(parse(formula, **options), data))
    return maximize_likelihood(evaluator, model)


def test_free_logits_offset_fixed_ones_on_uncentred_predictor():
    data = simulated.three(400)
    data["year"] = 2000 + 3 * np.random.default_rng(0).normal(size=401)[data["id"]] - 2 * data["true_class"]
    formula = "y ~ time | class(3, ~ year), var='equal'"
    free = gm.fit(formula, data)
    fix = {name: free.params["estimate"][name] for name in ("c1.member(Intercept)", "c2.member(year)")}
    fixed = run_search(formula, data, fix=fix)
    assert fixed.converged
    assert fixed.best.loglik == pytest.approx(free.loglik, abs=1e-4)


def test_few_starts_degenerate_with_long_series():
    data = [simulated.two(30, seed, visits=300) for seed in range(5)]
    searches = [run_search("y ~ time | class(2), var='2B'", each, starts=100).search for each in data]
    assert np.mean([search.degeneracy_counts.total() for search in searches]) < 20


def test_pinched_starts_apply_only_to_small_classes_with_own_variances():
    def pinched(n, classes, var):
        starts = run_search(
            f"y ~ time | class({classes})", simulated.two(n), var=var, starts=200
        ).search.starts
        return (starts["kind"] == "pinched").sum()

    assert pinched(200, 3, "free") > 10
    assert pinched(5000, 2, "free") < 5
    assert pinched(200, 3, "equal") == 0


def test_optimizer_stops_when_rounding_prevents_progress():
    data = simulated.two(200, visits=300)
    fit = gm.fit("y ~ time | class(2), var='equal', cor='ar1'", data, starts=10)
    resample = fit.members.design.select_subjects(np.random.default_rng(0).integers(200, size=200))
    solution = maximize_likelihood(fit.create_evaluator(resample), fit.model, [fit.phi], starts=0)
    assert solution.best.stationary
    assert solution.search.passes < 200


def test_duplicate_classes_count_as_one_maximum():
    data = simulated.lee_harring(1000, seed=3, missing=0)
    search = run_search("y ~ time | class(2), var='equal'", data).search
    one_class = run_search("y ~ time", data, var="equal").best.loglik
    assert (abs(search.maxima.query("proper")["loglik"] - one_class) < 0.01).sum() == 1
    assert search.n_starts <= 300


def test_one_percent_class_is_found_with_screening():
    lines, shares = [[0, 0.2], [3, -0.3], [1, 1.2]], [0.6, 0.39, 0.01]
    data = simulated.mixture(25_000, lines, simulated.PSI, 0.4, shares, seed=0, missing=0)
    solution = run_search("y ~ time | class(3), var='equal'", data)
    assert solution.converged
    assert solution.search.maxima["smallest_class"].iloc[0] == pytest.approx(0.01, abs=0.002)


@pytest.mark.parametrize(
    ("loglik", "starts", "rare"),
    [
        ([0, -1, -5], [40, 1, 2], 2),
        ([0, -1, -30], [40, 9, 1], 1),
        ([0, -1, -50], [40, 9, 1], 0),
        ([0, -1, -5], [2, 30, 30], 1),
    ],
)
def test_rare_maxima_are_reported(loglik, starts, rare):
    none = np.zeros(100, int)
    maxima = {"loglik": np.array(loglik, float), "starts": np.array(starts), "flaw": none[:3]}
    search = SearchHistory({"fate": none, "flaw": none}, maxima | {"screened": none[:3] > 0}, passes=0)
    assert search.n_rare == rare
    assert ("a higher one may have been missed" in search.describe()) == (rare > 0)


def test_default_search_continues_until_caveat_is_dropped():
    data = simulated.two(150)
    short, default = (run_search("y ~ time | class(3), var='1A'", data, starts=n).search for n in (100, None))
    assert short.may_have_missed
    assert default.n_rare > 0
    assert 100 < default.n_starts < 3000
    assert "missed" not in default.describe()
