"""Variance structures, the automatic choice among them, and constraints by name."""

import numpy as np
import pytest

import growthmix as gm
import oracle
import simulated
from growthmix.studies.papers import sijbrandij

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning")


@pytest.fixture(scope="module")
def data():
    return simulated.three(500)


@pytest.fixture(scope="module")
def auto(data):
    return gm.fit("y ~ time | class(3)", data)


def test_auto_reports_every_structure_and_selects_lowest_bic(auto, data):
    table = auto.structures
    assert table["n_params"].to_dict() == {
        "equal": 12,
        "2B": 14,
        "2C": 16,
        "2A": 18,
        "1A": 20,
        "1B": 22,
        "1C": 26,
        "free": 32,
    }
    assert auto.var == table["bic"].idxmin()
    assert auto.bic == pytest.approx(table["bic"].min())
    for inner, outer in [
        ("equal", "2A"),
        ("2A", "1A"),
        ("2B", "1C"),
        ("2C", "1B"),
        ("1A", "free"),
        ("1C", "free"),
    ]:
        assert table["loglik"][inner] < table["loglik"][outer]
    assert gm.fit("y ~ time | class(3), var='mplus'", data).loglik == pytest.approx(table["loglik"]["2C"])
    assert "conditional on this choice" in " ".join(str(auto.summary()).split())


@pytest.mark.parametrize(
    ("formula", "options", "remaining"),
    [
        ("y ~ time | class(2)", {"resid": "class"}, ["2B", "1A"]),
        ("y ~ time + (0 | id) | class(2)", {}, ["equal", "2B", "2C", "1C"]),
        ("y ~ time | class(1)", {}, ["equal", "2C"]),
    ],
)
def test_auto_selects_among_remaining_structures(data, formula, options, remaining):
    assert list(gm.fit(formula, data, starts=20, **options).structures.index) == remaining


def test_no_time_varying_structure_without_occasions():
    data = simulated.three(300, jitter=0.3)
    assert list(gm.fit("y ~ time | class(2)", data, starts=20).structures.index) == [
        "equal",
        "2B",
        "2A",
        "1A",
    ]
    assert gm.fit("y ~ time | class(2), var='free'", data, starts=20).var == "1A"
    assert (
        "c1.resid[4]" in gm.fit("y ~ time | class(2), var='free'", data, wave="wave", starts=20).params.index
    )


@pytest.mark.parametrize(
    ("options", "lost", "holds"),
    [
        ({"fix": {"c1.var(time)": 0}}, 2, lambda p: p["c1.var(time)"] == p["c1.cov(Intercept,time)"] == 0),
        ({"fix": {"c*.cov(time,Intercept)": 0.01}}, 3, lambda p: p["c3.cov(Intercept,time)"] == 0.01),
        (
            {"fix": {"c3.time": 0, "c3.share": 0.5}},
            2,
            lambda p: p["c3.Intercept"] < 0.5 == round(p["c3.share"], 9),
        ),
        (
            {"equal": [["c*.var(Intercept)"], ["c*.var(time)"]]},
            4,
            lambda p: np.isclose(p["c1.var(time)"], p["c3.var(time)"]),
        ),
        ({"equal": [["c1.share", "c2.share"]]}, 1, lambda p: np.isclose(p["c1.share"], p["c2.share"])),
        (
            {"equal": [["c1.var(Intercept)", "c1.resid"]]},
            1,
            lambda p: np.isclose(p["c1.var(Intercept)"], p["c1.resid"]),
        ),
        (
            {"psi": "proportional"},
            4,
            lambda p: np.isclose(
                p["c1.var(time)"] / p["c2.var(time)"], p["c1.var(Intercept)"] / p["c2.var(Intercept)"]
            ),
        ),
    ],
)
def test_constraints_hold_and_reduce_parameter_count(data, auto, options, lost, holds):
    fit = gm.fit("y ~ time | class(3), var='1A'", data, **options)
    assert fit.converged
    assert fit.n_params == 20 - lost
    assert holds(fit.params["estimate"])
    assert fit.loglik == pytest.approx(oracle.compute_fit_loglik(fit), abs=1e-7)
    assert auto.structures["loglik"]["1A"] - 25 < fit.loglik <= auto.structures["loglik"]["1A"]


def test_search_permutes_constrained_classes(data):
    fits = [gm.fit("y ~ time | class(3), var='2B'", data, fix={f"c{k}.time": 0}) for k in (1, 2, 3)]
    assert np.ptp([fit.loglik for fit in fits]) < 1e-6
    assert [fit.fixef().loc["Intercept"].idxmin() for fit in fits] == ["c1", "c2", "c3"]
    with pytest.raises(gm.GrowthMixError, match="tell apart"):
        fits[0].relabel([2, 1, 3])


def test_named_starting_values_are_used(data, auto):
    start = {"c1.Intercept": 0, "c2.Intercept": 2, "c3.Intercept": 4, "var(Intercept)": 0.5, "c1.share": 0.5}
    with pytest.warns(gm.ConvergenceWarning):
        fit = gm.fit("y ~ time | class(3), var='equal'", data, start=start, starts=1)
    assert list(fit.search.starts["kind"]) == ["given"]
    assert fit.loglik == pytest.approx(auto.structures["loglik"]["equal"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fix": {"c1.var(time)": 0}}, "Give var"),
        ({"var": "equal", "fix": {"c1.var(time)": 0}}, "all classes share"),
        ({"var": "free", "fix": {"c1.tiem": 0}}, "Did you mean 'c1.time'"),
        ({"var": "free", "fix": {"c4.time": 0}}, "from 1 to 2"),
        ({"var": "free", "fix": {"c1.var(time)": -1}}, "0 or more"),
        ({"var": "free", "fix": {"c1.time": 0, "c2.time": 1}, "equal": [["c*.time"]]}, "other constraints"),
        ({"var": "free", "equal": [["c1.time", "c1.var(time)"]]}, "different kinds"),
        ({"var": "free", "fix": {"c2.member(Intercept)": 1}}, "reference class"),
        ({"var": "free", "fix": {"c1.share": 0.7, "c2.share": 0.7}}, "add up to"),
        ({"var": "equal", "start": 100}, "starts="),
    ],
)
def test_invalid_constraints_are_rejected(data, options, message):
    with pytest.raises(gm.FormulaError, match=message):
        gm.fit("y ~ time | class(2)", data, **options)


@pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
def test_auto_penalizes_sparse_class():
    data = sijbrandij.create_population((100, 1), sijbrandij.SCENARIOS[5]).sample(
        100, seed=705, sizes="fixed"
    )
    truth = data.groupby("id")["true_class"].first()
    chosen, free = (gm.fit("y ~ time | class(3)", data, var=var) for var in ("auto", "free"))
    assert 0 < chosen.bic - free.bic < 20
    assert free.shares.min() * 100 < 2 * 10
    assert (chosen.classes == truth).mean() > 0.75 > (free.classes == truth).mean()
    assert "but for 'free'" in dict(chosen.notes)["Choice of structure"]
