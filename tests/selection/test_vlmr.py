"""The VLMR test against Mplus's TECH11, and its tail areas against SciPy."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import growthmix as gm
import oracle
import simulated
from growthmix.analysis.vlmr import compute_weighted_chi2_tail
from reference_cases import parametrize_cases

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")


def drop_first_class(options):
    """Mplus's null model drops the first class, with its constraints."""

    def shifted(name):
        return re.sub(r"^c(\d+)\.", lambda match: f"c{int(match[1]) - 1}.", name)

    equal = [[shifted(name) for name in group[1:]] for group in options.get("equal", []) if len(group) > 2]
    fix = {shifted(name): value for name, value in options.get("fix", {}).items()}
    return options | {"equal": equal or None, "fix": fix or None}


@parametrize_cases(lambda case: "vlmr" in case["expected"])
def test_vlmr_matches_mplus_tech11(reference, case):
    data, expected = pd.read_csv(reference / case["data"]), case["expected"]["vlmr"]
    start = {name: estimate for name, (estimate, _) in case["expected"]["params"].items()}
    near = {"start": start, "starts": 1} if case["name"].startswith("lsay") else {}  # large data
    larger = gm.fit(case["formula"], data, **case["options"], **near)
    formula = case["formula"].replace(f"class({larger.n_classes}", f"class({larger.n_classes - 1}")
    options = drop_first_class(case["options"])
    # Mplus's null can be a local maximum, so look for that one.
    fits = (gm.fit(formula, data, **options, starts=4, seed=seed) for seed in range(200))
    smaller = next(fit for fit in fits if abs(fit.loglik - expected["h0_loglik"]) < 0.01)
    assert larger.loglik == pytest.approx(case["expected"]["loglik"], abs=0.01)
    test = gm.lrt(smaller, larger, "vlmr")
    assert test.adjusted == pytest.approx(expected["adjusted"], abs=0.002)
    assert (test.mean, test.sd) == pytest.approx(
        (expected["mean"], expected["sd"]), abs=0.002 * expected["sd"]
    )
    assert (test.p, test.adjusted_p) == pytest.approx((expected["p"], expected["adjusted_p"]), abs=2e-4)


@pytest.mark.parametrize("df", [1, 2, 7, 30, 200])
@pytest.mark.parametrize("p", [1, 0.999, 0.5, 0.05, 1e-12, 1e-100])
def test_equal_weights_give_the_chi_square(df, p):
    assert compute_weighted_chi2_tail(np.full(df, 3.0), 3 * stats.chi2.isf(p, df)) == pytest.approx(
        p, rel=1e-6, abs=0
    )


@pytest.mark.parametrize("x", [0, 0.5, 8, 40])
def test_mixed_weights_give_imhofs_integral(x):
    weights = np.random.default_rng(0).normal(0.2, 2, 15)

    def integrand(u):
        return np.sin((np.arctan(weights * u).sum() - x * u) / 2) / (
            u * np.prod(1 + (weights * u) ** 2) ** 0.25
        )

    assert compute_weighted_chi2_tail(weights, x) == pytest.approx(
        0.5 + integrate.quad(integrand, 0, 50, limit=500)[0] / np.pi, abs=1e-7
    )


def test_negative_weights_have_no_upper_tail():
    assert compute_weighted_chi2_tail(np.array([-1.0, -2.0]), 0.1) == 0


def test_vuong_mean_matches_trace_difference():
    data = simulated.two(n=30)
    fits = [gm.fit(f"y ~ time + (1 | id) | class({k}), var='equal'", data) for k in (1, 2)]

    def trace(fit):
        estimates = fit.params["estimate"].drop(["c1.share", "c2.share"], errors="ignore")
        steps = 1e-3 * np.eye(len(estimates))

        def slope(at):
            at_each = [
                oracle.compute_subject_logliks(fit.members.design, at + sign * s)
                for s in steps
                for sign in (1, -1)
            ]
            return (np.array(at_each[::2]) - at_each[1::2]) / 2e-3

        scores = slope(estimates)
        hessian = [(slope(estimates + s) - slope(estimates - s)).sum(axis=1) / 2e-3 for s in steps]
        return np.trace(np.linalg.solve(-np.array(hessian), scores @ scores.T))

    assert gm.lrt(*fits, variant="vuong").mean == pytest.approx(trace(fits[1]) - trace(fits[0]), abs=0.005)
