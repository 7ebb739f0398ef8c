"""Studies with misspecified models, unusual labels, and functions that read global state."""

import importlib
import sys
import threading

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
from growthmix.simulation import Dropout
from growthmix.studies.measures import PARAMETER_MEASURES, CellRows

FORMULA = "y ~ time | class(2)"
FAST_OPTIONS = {"starts": 5}

pytestmark = pytest.mark.filterwarnings(
    "ignore::growthmix.ConvergenceWarning", "ignore::growthmix.BoundaryWarning"
)


def run_study(population, analyses=None, conditions=None, **options):
    options = {"replications": 1, "seed": 1, "jobs": 1} | options
    return gm.study(population, conditions or {"n": [80]}, analyses or {"a": FAST_OPTIONS}, **options)


def get_true_values(result, analysis):
    return result.where(analysis=analysis).estimates.set_index("parameter")["truth"]


def fit_equal_variances(data, seed):
    return gm.fit(FORMULA, data, var="equal", **FAST_OPTIONS)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [("y", {"missing": "listwise", "se": "none", "seed": 7}), ("log(e)", {"weights": "w", "cluster": "w"})],
)
def test_population_from_fit_omits_estimation_options(population, outcome, options):
    data = population.sample(150, seed=1).assign(e=lambda d: np.exp(d["y"]), w=lambda d: 1 + d["id"] % 20)
    fit = gm.fit(f"{outcome} ~ time | class(2)", data, **FAST_OPTIONS, **options)
    source = gm.Population.from_fit(fit)
    result = run_study(source, missing=0.2)
    seed = int(result.fits["seed"][0])
    sample = source.sample(80, missing=0.2, seed=seed).rename(columns={outcome: "y"})
    expected = gm.fit(FORMULA, sample, var=fit.var, seed=seed + 1, **FAST_OPTIONS)
    assert result.fits["loglik"][0] == pytest.approx(expected.loglik)
    assert result.estimates["se"].notna().any()
    np.testing.assert_allclose(result.estimates["truth"], fit.params["estimate"], rtol=0.05)


def test_default_analysis_uses_selected_variance_structure(params):
    data = gm.Population(FORMULA, params | {"resid": [1, 2]}, times=range(4)).sample(600, seed=1)
    fit = gm.fit(FORMULA, data, **FAST_OPTIONS)
    result = run_study(gm.Population.from_fit(fit), conditions={"n": [40]}, replications=4)
    assert set(result.fits["fitted_var"].dropna()) == {fit.var} == {"2B"}


def test_true_values_under_misspecified_models():
    params = {
        "Intercept": [4, 0],
        "time": [0, 1],
        "c1.member(x)": 2,
        "var(Intercept)": 1,
        "resid": 1,
        "rho": 0.5,
    }
    formula = "y ~ time + (1 | id) | class(2, ~ x), cor='ar1'"
    population = gm.Population(formula, params, times=[1, 3, 5, 7], covariates={"x": [0, 1]})
    analyses = {
        "own": {},
        "no predictor": {"formula": "y ~ time + (1 | id) | class(2)"},
        "centred": {"formula": "y ~ I(time - 4) + (1 | id) | class(2, ~ I(x - 1))", "time": "time"},
        "cs": {"formula": "y ~ time + (0 | id) | class(2), cor='cs'"},
        "scores": {"scores": "free"},
        "stretched": {"scores": "free", "fix": {"score[1]": 0, "score[7]": 1}},
    }
    result = run_study(
        population,
        {name: one | FAST_OPTIONS | {"var": "equal"} for name, one in analyses.items()},
        {"n": [200]},
    )
    share = (0.5 + 1 / (1 + np.exp(-2))) / 2
    assert get_true_values(result, "no predictor")["c1.member(Intercept)"] == pytest.approx(
        np.log(share / (1 - share)), abs=0.03
    )
    assert get_true_values(result, "centred")[["c2.Intercept", "c1.member(Intercept)"]].isna().all()
    assert get_true_values(result, "centred")["var(Intercept)"] == 1
    assert np.isnan(get_true_values(result, "cs")["rho"])
    assert get_true_values(result, "scores")[["score[5]", "score[7]", "c2.time", "rho"]].tolist() == [
        5,
        7,
        1,
        0.5,
    ]
    assert get_true_values(result, "stretched")[["score[5]", "c2.time"]].isna().all()
    assert result.fits["true_var"].tolist() == [True, False, False, False, True, True]


def test_relative_bias_equals_bias_if_true_value_rounds_to_zero():
    rows = pd.DataFrame({"condition": [0, 1], "truth": [0.3 - 0.2 - 0.1, 1e-20], "estimate": [0.25, 3e-20]})
    assert PARAMETER_MEASURES["relative_bias"](CellRows(rows, ["condition"])).value == pytest.approx(
        [0.25, 2]
    )


def test_constraint_on_wrong_class_warns(population):
    analyses = {
        "correct": FAST_OPTIONS | {"fix": {"c1.time": 0}},
        "wrong": FAST_OPTIONS | {"fix": {"c2.time": 0}},
    }
    with pytest.warns(gm.SolutionWarning, match="'wrong' classifies worse than chance"):
        assert len(run_study(population, analyses, replications=3).failures()) == 1


def test_function_that_changes_ids_fails(population):
    with pytest.warns(gm.SolutionWarning, match="Keep the sample's ids"):
        run_study(population, lambda data, seed: fit_equal_variances(data.assign(id=data["id"] - 1), seed))


def test_contrast_may_apply_to_one_condition_only(population, params):
    one = gm.Population(
        "y ~ time", {name: np.mean(v) for name, v in params.items() if name != "c1.share"}, times=range(4)
    )
    result = run_study(
        lambda k: [one, population][k - 1],
        conditions={"k": [1, 2]},
        n=80,
        contrasts={"gap": "c2.time - c1.time"},
    )
    assert result.estimates.query("parameter == 'gap'")[["k", "truth"]].to_numpy().tolist() == [[2, 1]]


def test_levels_of_any_type_are_printed_and_selectable(population):
    rates = run_study(population, conditions={"n": [80], "missing": [0, 0.2]})
    assert f"0.0    0.2\n a         {rates.fits['accuracy'][0]:.3f}" in str(rates.summary())
    assert len(rates.where(missing=np.array([0.2])).fits) == 1
    kinds = run_study(
        population,
        conditions={"size": [(40, 2), (30, 2)], "missing": [None, Dropout(0.1)]},
        n=lambda size: size[0] * size[1],
    )
    assert kinds.where(missing=None, size=(30, 2)).fits["n_subjects"].tolist() == [60]
    assert len(kinds.where(missing=[Dropout(0.1)]).fits) == 2


def test_extras_with_reserved_names_get_suffix(population):
    result = run_study(
        population, lambda data, seed: (fit_equal_variances(data, seed), {"replications": 7, "a_mcse": 2})
    )
    assert result.performance()[["replications", "replications_", "a_mcse_"]].to_numpy().tolist() == [
        [1, 7, 2]
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"conditions": {"n": [50], "sd": [1, 2]}}, "another name"),
        ({"conditions": {"n": [50], "missing": {1: 0, "1": 0.1}}}, "no level twice"),
        (
            {"conditions": {"n": [50], "rate": [1, 2]}, "missing": lambda rate: 0.2},
            "Every level of the factor 'rate'",
        ),
        ({"analyses": lambda data: data}, r"function\(data, seed\)"),
        ({"analyses": {"a": {"start": {"tim": 1}}}}, "start= names 'tim'"),
        ({"analyses": {"a": {"method": "bayes", "order": "tim"}}}, "order= names 'tim'"),
        ({"analyses": {"a": {"method": "bayes", "priors": "mplu"}}}, "Did you mean 'mplus'"),
        ({"analyses": {"a": {"classes": "1:3"}}}, "Each of classes"),
        ({"analyses": {"a": {"var": []}}}, "empty list"),
        ({"analyses": {"a": {"classes": 1}}, "contrasts": "c2.time - c1.time"}, "not a parameter"),
        ({"sizes": np.array([30, 50])}, "sizes must be"),
        ({"store": True}, "store must be"),
    ],
)
def test_invalid_argument_is_refused(population, changes, message):
    with pytest.raises(gm.GrowthMixError, match=message):
        run_study(population, **changes)


def test_invalid_table_arguments_are_refused(population):
    result = run_study(
        population,
        {"ML": FAST_OPTIONS, "MI": FAST_OPTIONS | {"missing": "mi", "imputations": 2}},
        missing=0.05,
    )
    assert result.choices(fits="all")["picks ML"].eq(1).all()
    with pytest.raises(gm.GrowthMixError, match="not all such fits"):
        result.choices(among=["ML", "MI"], fits="all")
    with pytest.raises(gm.GrowthMixError, match="rows or columns"):
        result.table("accuracy", [])


def test_sample_size_refuses_unmeasurable_goal(population):
    options = {"seed": 1, "replications": 2, "jobs": 1}
    with pytest.raises(gm.GrowthMixError, match="No fit has an interval"):
        gm.sample_size(
            population, {"c2.time": 0.8}, analysis=FAST_OPTIONS | {"se": "none"}, n=[80], **options
        )
    with pytest.raises(gm.GrowthMixError, match="Each of n"):
        gm.sample_size(population, {"c2.time": 0.8}, n=[80, "100"], **options)
    reject_all = gm.Analysis(accept=lambda fit: False, **FAST_OPTIONS)
    assert gm.sample_size(population, {"accuracy": 0.5}, analysis=reject_all, n=[80], **options).n is None


def test_function_that_mutates_its_variables_resumes(population, tmp_path):
    calls, options = [], {"starts": 5}

    def fit_and_log(data, seed):
        calls.append(seed)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return gm.fit(FORMULA, data, var="equal", **options)

    design = {"analyses": fit_and_log, "store": tmp_path / "s.sqlite", "replications": 3}
    run_study(population, fit_and_log)
    with pytest.raises(KeyboardInterrupt):
        run_study(population, **design)
    assert len(run_study(population, **design).fits) == 3
    calls.clear()  # as in a new process
    assert len(run_study(population, **design).fits) == 3
    options["starts"] = 6
    with pytest.raises(gm.DataError, match="a variable that it reads"):
        run_study(population, **design)


HELPERS = """
from functools import cached_property

LIMIT, UNUSED = 1, 1

class Settings:
    scale = 1

    def __init__(self):
        self.shift = 1

    @cached_property
    def rest(self):
        return 1 - 1

def get_double():
    return 2 * 1
"""
ANALYSIS = """
import growthmix as gm
import study_helpers
from study_helpers import Settings, get_double

settings = Settings()

def analysis(data, seed):
    total = study_helpers.LIMIT + settings.scale + settings.shift + settings.rest + get_double()
    return gm.fit("y ~ time", data), {"total": total}
"""


def test_store_detects_changes_in_user_modules(population, tmp_path, monkeypatch):
    def rerun(helpers):
        (tmp_path / "study_helpers.py").write_text(helpers)
        sys.modules.pop("study_helpers", None)
        importlib.invalidate_caches()
        exec(ANALYSIS, scope := {"__name__": "__main__"})
        return run_study(population, scope["analysis"], store=tmp_path / "s.sqlite").fits["total"].item()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert rerun(HELPERS) == rerun(HELPERS.replace("1, 1", "1, 2  # a comment")) == 5
    for old in ("= 1, 1", "scale = 1", "shift = 1", "return 1", "2 * 1"):
        with pytest.raises(gm.DataError, match="has changed"):
            rerun(HELPERS.replace(old, old.replace("1", "3")))


def test_unpicklable_function_is_refused(population):
    lock = threading.Lock()
    with pytest.raises(gm.GrowthMixError, match="cannot be sent to a worker"):
        run_study(population, lambda data, seed: lock and fit_equal_variances(data, seed), jobs=2)
