import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

import growthmix as gm
import simulated
from growthmix.simulation import MCAR, ClassDependent, Dropout

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
PSI = {"var(Intercept)": 18, "cov(Intercept,time)": 1.2, "var(time)": 2}
PARAMS = {
    "Intercept": [40.82, 48],
    "time": [4, 3],
    **PSI,
    "resid": 15,
}  # Lee and Harring's, at high separation


def create_population(formula="y ~ time | class(2)", params=PARAMS, times=(0, 1, 2, 3), **options):
    return gm.Population(formula, params, times=times, **options)


@pytest.fixture(scope="module")
def high_separation():
    return create_population()


def get_missing_mask(data):
    return data.pivot(index="id", columns="time", values="y").isna().to_numpy()


def test_params_use_fit_parameter_names(high_separation):
    expected = {"c1.Intercept": 40.82, "c1.time": 4, "c2.Intercept": 48, "c2.time": 3, **PSI, "resid": 15}
    assert high_separation.params.to_dict() == expected | {
        "c1.member(Intercept)": 0,
        "c1.share": 0.5,
        "c2.share": 0.5,
    }
    assert create_population(params=high_separation.params).params.equals(high_separation.params)


def test_params_are_exact_at_any_scale():
    params = {"Intercept": [0, 3e8], "time": [1e-3, 0], "var(Intercept)": 1e16, "resid": 1e16}
    truth = create_population("y ~ time + (1 | id) | class(2)", params, range(2000, 2004))
    assert truth.params.tolist() == [0, 1e-3, 3e8, 0, 1e16, 1e16, 0, 0.5, 0.5]


@pytest.mark.parametrize(
    ("changes", "var"),
    [
        ({}, "equal"),
        ({"resid": [10, 20]}, "2B"),
        ({"c2.var(time)": 3}, "2A"),
        ({"resid[3]": 20}, "2C"),
        ({"c1.resid[3]": 20, "var(time)": [1, 2]}, "free"),
    ],
)
def test_parameter_names_imply_variance_structure(changes, var):
    assert create_population(params=PARAMS | changes).var == var


def test_specific_name_overrides_general_name():
    params = create_population(params={"c1.resid[3]": 20} | PARAMS).params
    assert (params["c1.resid[3]"], params["c2.resid[3]"], params["c1.resid[0]"]) == (20, 15, 15)


def test_fit_recovers_population_with_covariates_and_individual_times():
    formula = "y ~ age + common(x) + common(w) + (1 | id) | class(2, ~ sex), cor='ar1'"
    params = {"Intercept": [0, 4], "age": [0, 1], "x": 1, "w": -0.5, "c1.member(sexm)": 1}
    params |= {"var(Intercept)": 1, "resid": [1, 2], "rho": 0.5}
    covariates = {"x": "normal", "sex": ["f", "m"], "w": lambda rng, n: rng.normal(size=(n, 5))}
    truth = create_population(formula, params, range(5), jitter=0.3, covariates=covariates)
    data = truth.sample(2000, missing=Dropout(0.1), seed=1)
    assert list(data) == ["id", "wave", "age", "x", "sex", "w", "y", "true_class"]
    fitted = gm.fit(formula, data, var=truth.var, starts=10).params
    assert ((fitted["estimate"] - truth.params).abs() < 3.5 * fitted["se"]).all()


def test_separation_and_accuracy_match_their_closed_forms(high_separation):
    z, psi, delta = (
        np.vander(range(4), 2, increasing=True),
        np.array([[18, 1.2], [1.2, 2]]),
        np.array([7.18, -1]),
    )
    distance = np.sqrt(z @ delta @ np.linalg.solve(z @ psi @ z.T + 15 * np.eye(4), z @ delta))
    assert high_separation.separation().loc["c1", "c2"] == pytest.approx(distance)
    assert high_separation.separation("effects").loc["c2", "c1"] == pytest.approx(
        np.sqrt(delta @ np.linalg.solve(psi, delta))
    )
    assert high_separation.accuracy() == pytest.approx(norm.cdf(distance / 2), abs=0.002)
    assert high_separation.separated(3).accuracy(n=20_000) == pytest.approx(norm.cdf(1.5), abs=0.004)
    assert high_separation.separation().loc["c1", "c2"] == pytest.approx(distance)


def test_accuracy_accounts_for_missingness_mechanism(high_separation):
    assert high_separation.accuracy(1.0, n=100) == 0.5
    assert high_separation.accuracy(0.4, n=20_000) < high_separation.accuracy(n=20_000) - 0.03
    assert high_separation.separated(0).accuracy(
        ClassDependent([[0, 0, 0, 0.1], [0, 0, 0, 0.9]]), n=5000
    ) == pytest.approx(0.9)


def test_fixed_sizes_are_exact():
    data = create_population(params=PARAMS | {"c1.share": 0.3}).sample(101, sizes="fixed", seed=1)
    assert data.groupby("true_class")["id"].nunique().tolist() == [30, 71]


def test_outcomes_are_independent_of_missingness_mechanism(high_separation):
    complete, incomplete = (
        high_separation.sample(50, seed=4),
        pickle.loads(pickle.dumps(high_separation)).sample(50, missing=0.3, seed=4),
    )
    pd.testing.assert_frame_equal(incomplete.dropna(), complete[incomplete["y"].notna()])


def test_mcar_and_class_dependent_rates(high_separation):
    rates = [0, 0.1, 0.3, 0.5]
    np.testing.assert_allclose(
        get_missing_mask(high_separation.sample(10_000, missing=MCAR(rates), seed=1)).mean(axis=0),
        rates,
        atol=0.015,
    )
    data = high_separation.sample(10_000, missing=ClassDependent([0.1, 0.4]), seed=1)
    np.testing.assert_allclose(data["y"].isna().groupby(data["true_class"]).mean(), [0.1, 0.4], atol=0.012)


def test_dropout_is_monotone_and_depends_on_last_outcome(high_separation):
    data = high_separation.sample(20_000, missing=Dropout(0.2, slope=1.5), seed=1)
    is_missing, first = get_missing_mask(data), data["y"].to_numpy()[::4]
    assert not is_missing[:, 0].any()
    assert (is_missing[:, 1:] >= is_missing[:, :-1]).all()
    probability = expit(logit(0.2) + 1.5 * (first - first.mean()) / first.std())
    for half in (first < 44, first >= 44):
        assert is_missing[half, 1].mean() == pytest.approx(probability[half].mean(), abs=0.015)


def test_constraints_supply_values_and_known_column_is_added():
    params = {"Intercept": [0, 3], "c1.time": 1, "var(Intercept)": 1, "resid": 1}
    truth = create_population(params=params, equal=[["c*.time"]], fix={"var(time)": 0}, known="arm")
    assert (truth.params["c2.time"], truth.params["var(time)"]) == (1, 0)
    data = truth.sample(30, seed=1)
    assert (data["arm"].astype(int) == data["true_class"]).all()


@pytest.mark.parametrize(
    ("formula", "jitter", "complete"),
    [
        ("y ~ time | class(2)", 0, True),
        ("y ~ poly(time, 2) + arm + (1 | id) | class(2, ~ x)", 0, True),
        ("y ~ time | class(2), missing='class-dependent'", 0, True),
        ("y ~ time + w | class(2)", 0, False),
        ("y ~ time | class(2), wave='wave'", 0.3, False),
    ],
)
def test_refit_recovers_population_from_fit(formula, jitter, complete):
    fit = gm.fit(formula, simulated.with_covariates(simulated.two(jitter=jitter)), var="equal", starts=10)
    truth = gm.Population.from_fit(fit)
    data = truth.sample(1500, seed=1)
    assert (len(data) == 1500 * 5) == complete
    refit_params = fit.update(data=data, missing=None).params
    comparable = [name for name in truth.params.index if "poly" not in name and "Intercept" not in name]
    assert ((refit_params["estimate"] - truth.params).abs() < 4 * refit_params["se"])[comparable].all()


def test_from_fit_accepts_other_times():
    fit = gm.fit("y ~ time | class(2), var='equal'", simulated.two(), starts=10)
    assert gm.Population.from_fit(fit, times=[0, 2, 6]).sample(2, seed=1)["time"].tolist() == [0, 2, 6] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": {"Intercept": 1, "time": 0}}, r"no value for 'var\(Intercept\)', 'var\(time\)', 'resid'"),
        ({"params": PARAMS | {"tme": 1}}, "Did you mean"),
        ({"params": PARAMS | {"time": [1, 2, 3]}}, "3 values for 2 classes"),
        ({"params": PARAMS | {"time": "1"}}, "finite number"),
        ({"params": PARAMS | {"resid": -1}}, "params= sets 'resid' to -1"),
        ({"params": PARAMS | {"cov(Intercept,time)": 7}}, "correlation beyond 1"),
        ({"params": PARAMS | {"share": [0.5, 0.6]}}, "add up to 1"),
        ({"params": PARAMS | {"c1.share": 0.2, "c1.member(Intercept)": 1}}, "Remove the shares"),
        ({"params": PARAMS | {"resid": [1, 2]}, "var": "equal"}, "all classes share"),
        ({"fix": {"c1.time": 0}}, "the model constrains it to 0"),
        ({"formula": "y ~ time + (1 + time || id) | class(2)"}, "the model constrains it to 0"),
        ({"formula": "y ~ time + x | class(2)"}, "covariates="),
        ({"formula": "log(y) ~ time | class(2)"}, "must be a name"),
        ({"covariates": {"x": "uniform"}}, "'normal', a list"),
        ({"covariates": {"x": lambda rng, n: [1, 2]}}, "returned the shape"),
        ({"times": [0, 2, 1]}, "increasing numbers"),
        ({"times": 4}, "increasing numbers"),
        ({"jitter": -1}, "jitter"),
        ({"starts": 10}, "is an estimation option"),
    ],
)
def test_invalid_population_is_refused(arguments, message):
    with pytest.raises(gm.GrowthMixError, match=message):
        create_population(**arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.sample(0, seed=1), "n must be"),
        (lambda p: p.sample(10**12, seed=1), "n must be"),
        (lambda p: p.sample(5, seed=1, sizes="fix"), "Did you mean 'fixed'"),
        (lambda p: p.sample(5, seed=1, missing=20), "from 0 to 1"),
        (lambda p: p.sample(5, seed=1, missing="mar"), "Dropout"),
        (lambda p: p.sample(5, seed=1, missing=MCAR([0.1, 0.2])), "2 values for 4 visits"),
        (lambda p: p.sample(5, seed=1, missing=ClassDependent([0.1] * 3)), "there are 2"),
        (lambda p: p.separated(-1), "non-negative"),
    ],
)
def test_invalid_method_argument_is_refused(high_separation, call, message):
    with pytest.raises(gm.GrowthMixError, match=message):
        call(high_separation)


def test_samples_do_not_share_state():
    params = {"Intercept": 0, "time": 1, "var(Intercept)": 1, "resid": 1}
    population = gm.Population("y ~ time + (1 | id)", params, times=[0, 1, 2])
    first = population.sample(20, seed=1)
    expected = first.copy()
    first.iloc[:, :] = 0
    population.sample(20, seed=2, missing=0.5)
    assert population.sample(20, seed=1).equals(expected)
