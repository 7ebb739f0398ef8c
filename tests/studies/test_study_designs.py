"""Study files, and the bundled designs."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import multivariate_normal

import growthmix as gm
from growthmix.data.design import build_design
from growthmix.formula import parse
from growthmix.simulation import ClassDependent, Dropout
from growthmix.studies.design_files import read_design
from growthmix.studies.papers import lee_harring, sijbrandij
from growthmix.studies.papers.ordered import fit_ordered_ml

STUDY_FILE = """
seed = 1
replications = 2
contrasts = ["c2.time - c1.time"]

[population]
formula = "y ~ time | class(2)"
times = [0, 1, 2, 3]

[population.params]
Intercept = [5, 0]
time = [0, 1]
c1.share = 0.7
"var(Intercept)" = 1
"var(time)" = 0.1
resid = 1

[conditions]
n = [60]
c2.time = [1, 2]
missing = { none = 0, dropout = { dropout = 0.1, slope = 2 }, informative = { class-dependent = [0.1, 0.3] } }

[analyses]
plain = { starts = 5 }
"flat é" = { starts = 5, fix = { c1.time = 0 } }
"""


@pytest.mark.parametrize(("prefix", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_study_file_matches_python_design(params, tmp_path, prefix, newline):
    def population(**factors):
        return gm.Population("y ~ time | class(2)", params | factors, times=range(4))

    (tmp_path / "plan.toml").write_bytes((prefix + STUDY_FILE.replace("\n", newline)).encode())
    missing = {"none": 0, "dropout": Dropout(0.1, 2), "informative": ClassDependent([0.1, 0.3])}
    analyses = {"plain": {"starts": 5}, "flat é": {"starts": 5, "fix": {"c1.time": 0}}}
    conditions = {"n": [60], "c2.time": [1, 2], "missing": missing}
    expected = gm.study(
        population, conditions, analyses, replications=2, seed=1, contrasts="c2.time - c1.time", jobs=1
    )
    pd.testing.assert_frame_equal(gm.study(tmp_path / "plan.toml", jobs=1).estimates, expected.estimates)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed", "sead", "Did you mean 'seed'"),
        ("times = [0, 1, 2, 3]", "", "lacks 'times'"),
        ("times = [0, 1, 2, 3]", "times = 0:3", "line 8"),
        ("n = [60]", "n = 60", "list of levels"),
        ("c2.time = [1, 2]", "slope = [1, 2]", "'slope', which is not a parameter"),
        ("{ dropout = 0.1, slope = 2 }", "0.1, slope = 1", "levels with those labels"),
        ('"y ~ time | class(2)"', "“y ~ time | class(2)”", "line 7.*straight quotes"),
        ("slope = 2", "slop = 2", "Give a rate"),
        ("plain = { starts = 5 }", "plain = { accept = 'print' }", "accept must be a function"),
        ('"y ~ time', '"y ~ __import__(time)', "__import__"),
        ("[population]", "[population]\nreplications = 5", "Unknown option 'replications'"),
    ],
)
def test_invalid_study_file_is_refused(tmp_path, old, new, message):
    (tmp_path / "plan.toml").write_text(STUDY_FILE.replace(old, new), encoding="utf-8")
    with pytest.raises(gm.GrowthMixError, match=message):
        gm.study(tmp_path / "plan.toml", jobs=1)


def test_unknown_design_name_is_refused():
    with pytest.raises(gm.DataError, match="Did you mean 'sijbrandij'"):
        gm.study("sijbrandi")


def test_lee_harring_distances_and_correlations_match_paper():
    for distance in lee_harring.SECOND_CLASS:
        assert lee_harring.create_population(distance).separation("effects").iloc[0, 1] == pytest.approx(
            distance, abs=0.06
        )
    for rate, correlation in {5: 0.25, 10: 0.34, 20: 0.36, 30: 0.37, 40: 0.36}.items():
        a, b = lee_harring.create_mechanism("class", rate).rates
        assert (a - b) / np.sqrt((a + b) * (2 - a - b)) == pytest.approx(correlation, abs=0.01)


def test_sijbrandij_scenario_2_matches_paper():
    sd = sijbrandij.create_population((100, 1), sijbrandij.SCENARIOS[2]).params.abs() ** 0.5
    assert sd["c3.resid[0]"] / sd["c1.resid[0]"] == pytest.approx(3)
    assert sd["c3.var(time)"] / sd["c1.var(time)"] == pytest.approx(3)
    assert sd["c2.resid[4]"] / sd["c2.resid[0]"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("name", "cells", "analyses"),
    [("lee-harring", 160, 8), ("lee-harring-protocol", 160, 9), ("sijbrandij", 32, 8)],
)
def test_bundled_design_runs(name, cells, analyses):
    conditions = read_design(name)["conditions"]
    assert np.prod([len(levels) for levels in conditions.values()]) == cells
    single_condition = {
        factor: dict(list(levels.items())[-1:])
        if isinstance(levels, dict)
        else levels[-1:]
        if factor == "distance"
        else levels[:1]
        for factor, levels in conditions.items()
    }
    result = gm.study(name, single_condition, replications=1, jobs=1)
    assert len(result.analyses) == len(result.fits.dropna(subset="accuracy")["analysis"].unique()) == analyses
    if name == "lee-harring-protocol":
        means = result.table("mean", "analysis", "parameter")
        assert (means["c1.Intercept"] > means["c2.Intercept"]).all()
        assert (means["c1.time"] < means["c2.time"])[["complete ML", "listwise", "FIML", "MI"]].all()


@pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
def test_ordered_fit_is_local_maximum_if_global_maximum_violates_order():
    formula = f"{lee_harring.FORMULA}, admissible=False, starts=100"
    for seed in range(20):
        data = lee_harring.create_population(0.5).sample(100, seed=seed)
        best = gm.fit(formula, data)
        if best.fixef().diff(axis=1)["c2"].prod() > 0:
            break
    fit = fit_ordered_ml(build_design(parse(formula), data))
    differences = fit.fixef().diff(axis=1)["c2"]
    assert differences["Intercept"] < 0 < differences["time"]
    assert fit.loglik < best.loglik

    y, z = data["y"].to_numpy().reshape(-1, 4), np.vander(range(4), 2, increasing=True)

    def compute_negative_loglik(p):
        sigma = z @ [[p[4], p[5]], [p[5], p[6]]] @ z.T + p[7] * np.eye(4)
        densities = [multivariate_normal(z @ beta, sigma).pdf(y) for beta in (p[:2], p[2:4])]
        return -np.log(expit([p[8], -p[8]]) @ densities).sum()

    assert -minimize(compute_negative_loglik, fit.estimates[:9]).fun == pytest.approx(fit.loglik, abs=1e-4)
