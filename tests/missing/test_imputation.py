"""Fits by imputation, and completed data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import growthmix as gm
import simulated
from growthmix.data.design import build_design
from growthmix.estimation.imputation.analyses import fit_mixtures
from growthmix.estimation.imputation.imputer import Imputer
from growthmix.estimation.imputation.thinning import thin_chain
from growthmix.formula import parse

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")

FORMULA = "y ~ time | class(2), var='equal'"
METHODS = {
    "fiml": {},
    "listwise": {"missing": "listwise"},
    "mi": {"missing": "mi", "imputations": 4},
    "two-stage": {"missing": "two-stage", "imputations": (3, 2)},
    "class-dependent": {"missing": "class-dependent"},
    "bayes": {"method": "bayes", "draws": 50},
    "class-dependent bayes": {"missing": "class-dependent", "method": "bayes", "draws": 50},
}


def get_summary_text(fit):
    return " ".join(repr(fit.summary()).split())


def assert_near(fit, reference, shift, ratio):
    """Estimates within ``shift`` standard errors, and standard errors within ``ratio``.

    Pooled estimates are means, so they are compared with posterior means, not medians.
    """
    actual, other_values = fit.params, reference.params
    centre = reference.draws.mean() if hasattr(reference, "draws") else other_values["estimate"]
    assert ((actual["estimate"] - centre).abs() / other_values["se"]).max() < shift
    assert np.log(actual["se"] / other_values["se"]).abs().max() < np.log(ratio)


@pytest.mark.parametrize("method", METHODS)
def test_empty_cells_and_absent_rows_give_the_same_fit(method):
    data = simulated.with_covariates(simulated.two(150))
    data.loc[data["id"] == 9, "y"] = np.nan
    formula = "y ~ time + common(x + arm) | class(2), var='equal'"
    empty = gm.fit(formula, data, **METHODS[method])
    absent = gm.fit(formula, data.dropna().sample(frac=1, random_state=0), **METHODS[method])
    pd.testing.assert_frame_equal(empty.params, absent.params)
    pd.testing.assert_frame_equal(empty.posterior, absent.posterior.sort_index())


def test_long_common_grid_needs_no_wave_column():
    data = simulated.two(100, visits=15)
    empty, absent = (gm.fit(FORMULA, frame, **METHODS["mi"]) for frame in (data, data.dropna()))
    pd.testing.assert_frame_equal(empty.params, absent.params)
    assert f"{data['y'].isna().sum()} missing outcomes" in get_summary_text(absent)


@pytest.mark.parametrize("missing", ["listwise", "mi"])
def test_complete_data_gives_fiml_fit(missing):
    data, columns = simulated.two(150, missing=0), ["estimate", "se", "lower", "upper", "p"]
    intervals = "auto" if missing == "listwise" else "wald"  # Rubin's rules give Wald intervals
    fiml, fit = gm.fit(FORMULA, data, intervals=intervals), gm.fit(FORMULA, data, missing=missing)
    pd.testing.assert_frame_equal(fit.params[columns], fiml.params[columns], rtol=1e-10)
    pd.testing.assert_frame_equal(fit.posterior, fiml.posterior)
    assert fit.converged
    assert not fit.warnings
    assert missing == "listwise" or (fit.params["fmi"] == 0).all()


def test_one_class_imputation_agrees_with_fiml_under_dropout():
    data = simulated.mixture(1500, [[1, 0.3]], simulated.PSI, 0.3, [1], 0, missing=0)
    data["y"] = data["y"].mask((data.groupby("id")["y"].shift() > 2).groupby(data["id"]).cummax())
    fit = gm.fit("y ~ time", data, missing="mi", imputations=100)
    assert_near(fit, gm.fit("y ~ time", data), shift=1.0, ratio=1.35)
    assert not fit.warnings


def test_single_stage_warns_about_bias():
    with pytest.warns(gm.SolutionWarning, match="found it biased"):
        fit = gm.fit(FORMULA, simulated.two(150), missing="mi")
    assert fit.n_imputations == 40
    assert fit.loglik is fit.aic is fit.bic is None
    assert "one-class normal model" in get_summary_text(fit)


def test_two_stage_agrees_with_fiml():
    data = simulated.mixture(600, [[0, 0.2], [2.5, -0.1]], simulated.PSI, 0.4, [0.6, 0.4], 1, missing=0.3)
    fiml, fit = gm.fit(FORMULA, data), gm.fit(FORMULA, data, missing="two-stage", imputations=(100, 2))
    assert_near(fit, fiml, shift=0.4, ratio=1.2)
    assert fit.converged
    assert np.abs(fit.posterior - fiml.posterior).to_numpy().max() < 0.06
    share = fit.params.loc["c1.share"]
    assert share["fmi_second"] == pytest.approx(0, abs=1e-6)  # the classes alone decide the shares
    assert share["fmi_first"] > 0.05
    assert fit.params.loc["resid", "fmi_second"] > 0.2


def test_two_stage_matches_posterior_with_overlapping_classes():
    data, order = simulated.lee_harring(300, seed=2), {"order": "Intercept"}
    with pytest.warns(gm.SolutionWarning, match="determine the classes weakly"):
        fit = gm.fit(FORMULA, data, missing="two-stage", imputations=(100, 2), **order)
    assert fit.converged
    assert_near(fit, gm.fit(FORMULA, data, method="bayes", **order), shift=0.5, ratio=1.35)


@pytest.mark.parametrize("concentration", [1, 0.5])  # a class is empty in about half of the nests; in most
def test_nest_with_empty_class_is_excluded(concentration):
    data = simulated.mixture(12, [[0, 0]], simulated.PSI, 0.4, [1], 0)
    fit = gm.fit(
        FORMULA,
        data,
        missing="two-stage",
        imputations=(60, 2),
        priors={"share": ("dirichlet", concentration)},
    )
    assert (fit.imputations["status"] == "failed").mean() > 0.1
    assert not fit.converged
    assert fit.by_imputation["c1.share"].between(1 / 13, 12 / 13).all()
    assert fit.params["se"].notna().all()


def test_defaults_seeds_and_threads():
    data = simulated.two(100)
    one, two, other = (
        gm.fit(FORMULA, data, missing="two-stage", **options)
        for options in ({"threads": 1}, {"threads": 2}, {"seed": 5})
    )
    assert one.imputations["nest"].value_counts().tolist() == [4] * 20
    pd.testing.assert_frame_equal(one.params, two.params, check_exact=True)
    assert not np.array_equal(one.estimates, other.estimates)


@pytest.mark.parametrize(
    ("terms", "options", "jitter"),
    [
        ("time", {"var": "free"}, 0),
        ("time", {"var": "2C", "scores": "free"}, 0),
        ("time + (1 | id)", {"var": "equal", "cor": "ar1"}, 0),
        ("time + (0 | id)", {"var": "2B"}, 0),
        ("time", {"var": "equal", "fix": {"c1.share": 0.6, "var(time)": 0.06}}, 0),
        ("time", {"var": "equal", "known": "some"}, 0),
        ("time + common(w)", {"var": "equal"}, 0),
        ("time", {"var": "equal"}, 0.3),
        ("time", {"var": "2C", "wave": "wave"}, 0.3),
    ],
)
def test_two_stage_under_other_models(terms, options, jitter):
    data = simulated.two(300, jitter=jitter)
    data = data.assign(w=np.sin(data.index), some=data["true_class"].where(data["id"] % 3 == 0))
    fiml = gm.fit(f"y ~ {terms} | class(2)", data, **options)
    fit = fiml.update(missing="two-stage", imputations=(24, 2))
    free = (fiml.params["status"] == "").to_numpy()
    assert ((fit.params["estimate"] - fiml.params["estimate"]).abs() / fiml.params["se"])[free].max() < 1
    assert np.array_equal(fit.estimates[fit.model.is_fixed], fiml.estimates[fit.model.is_fixed])
    assert f"{data['y'].isna().sum()} missing outcomes" in get_summary_text(fit)


def test_individual_times_are_imputed_from_the_mixture():
    data = simulated.two(200, jitter=0.3)
    fit = gm.fit(FORMULA, data, missing="mi", imputations=20)
    assert "from the mixture itself since subjects have their own times" in get_summary_text(fit)
    assert_near(fit, gm.fit(FORMULA, data), shift=0.5, ratio=1.25)


@pytest.fixture(scope="module")
def cohort():
    """Complete data, and a copy that lacks covariates where the first outcome is high or low."""
    rng, data = np.random.default_rng(3), simulated.two(900, missing=0)
    first, subject = data["time"] == 0, data["id"].to_numpy() - 1
    x = rng.normal(size=900) + data["true_class"][first].to_numpy()
    arm = np.where(x + rng.normal(size=900) > 1.5, "drug", rng.choice(["control", "placebo"], 900))
    data = data.assign(x=x[subject], arm=arm[subject])
    data["y"] += 0.6 * data["x"] + 0.1 * data["x"] * data["time"] + 0.8 * (data["arm"] == "drug")
    data["y"] = data["y"].mask(~first & (rng.random(len(data)) < 0.2))
    high = (data["y"][first] > data["y"][first].median()).to_numpy()
    x_missing, arm_missing = rng.random(900) < 0.05 + 0.6 * high, rng.random(900) < 0.4 - 0.3 * high
    return data, data.assign(x=data["x"].mask(x_missing[subject]), arm=data["arm"].mask(arm_missing[subject]))


@pytest.mark.parametrize("missing", ["mi", "two-stage"])
def test_missing_covariates_and_class_predictors_are_imputed(cohort, missing):
    formula = "y ~ time + common(x + x:time + arm) | class(2, ~ x), var='equal'"
    whole, dropping = (gm.fit(formula, data, drop="row") for data in cohort)
    fit = gm.fit(formula, cohort[1], missing=missing, imputations=20)
    assert (fit.n_subjects, fit.n_obs) == (900, whole.n_obs)
    assert not fit.warnings
    assert abs(dropping.shares["c1"] - whole.shares["c1"]) > 0.1
    # The error against the complete data has the variance that imputation adds, which 20 draws estimate.
    bound = stats.t.isf(0.01 / 2 / len(fit.params), 19)
    added = fit.params["se"] * np.sqrt(fit.params["fmi"])
    assert ((fit.params["estimate"] - whole.params["estimate"]).abs() / added).max() < bound
    assert fit.params.loc["x", "fmi"] > 0.2
    assert (fit.classes == whole.classes).mean() > 0.97
    assert fit.fitted().notna().equals(cohort[1]["y"].notna())
    assert fit.update(missing=None, imputations=None, drop="row").n_subjects == dropping.n_subjects


def test_covariate_draws_match_conditional_distribution():
    """With one class, a subject's x given the mean of their outcomes is normal, with known moments."""
    rng, n = np.random.default_rng(0), 6000
    x, b = rng.normal(size=(2, n))
    y = 2 * x[:, None] + b[:, None] + rng.normal(size=(n, 4))
    data = pd.DataFrame({"id": np.repeat(range(n), 4), "time": np.tile(range(4), n), "y": y.ravel()})
    data["x"] = np.repeat(np.where(np.arange(n) % 4 == 0, np.nan, x), 4)
    sets = gm.impute("y ~ x + (1 | id)", data, time="time", imputations=10, seed=1)
    errors = np.array([frame["x"].to_numpy()[::16] for frame in sets]) - y[::4].mean(axis=1) * 2 / 5.25
    assert abs(errors.mean()) < 0.02
    assert errors.var() == pytest.approx(1.25 / 5.25, rel=0.06)
    assert abs(np.corrcoef(errors[1:].ravel(), errors[:-1].ravel())[0, 1]) < 0.15


def test_level_of_incomplete_subjects_only_is_kept():
    data = simulated.with_covariates(simulated.two(100))
    data = data.assign(
        x=data["x"].mask(data["id"] % 4 == 0), arm=data["arm"].mask(data["id"] % 8 == 0, "rare")
    )
    fit = gm.fit("y ~ time + x + arm", data, **METHODS["mi"])
    assert fit.n_subjects == 100
    assert fit.params.loc["armrare", "se"] > 0


def test_random_starts_improve_on_poor_warm_start():
    data = simulated.with_covariates(simulated.two(100))
    best, brief = gm.fit(FORMULA, data), (gm.fit(FORMULA, data, starts=2, seed=seed) for seed in range(50))
    poor = next(fit for fit in brief if fit.loglik < best.loglik - 1)
    imputer = Imputer(build_design(parse(FORMULA, missing="mi", imputations=3), data))
    imputer.fiml = replace(imputer.fiml, phi=poor.phi)
    nests, _ = fit_mixtures(imputer, best.create_evaluator(best.members.design), best.members.probabilities)
    assert min(nest[0].agreement for nest in nests) > 0.9


@pytest.mark.parametrize("method", ["fiml", "bayes"])
def test_dropping_incomplete_subjects_warns_about_bias(cohort, method):
    with pytest.warns(gm.DataWarning, match="estimates are biased if lacking a covariate"):
        gm.fit("y ~ time + x", cohort[1], drop="row", **METHODS[method])


def test_time_varying_covariate_is_not_imputed_and_warns():
    data = simulated.with_covariates(simulated.two(100))
    data.loc[::11, "w"] = np.nan
    with pytest.warns(gm.DataWarning, match="constant within subjects") as caught:
        gm.fit("y ~ time + common(w) | class(2), var='equal'", data, **METHODS["two-stage"])
    assert not any('missing="mi"' in str(warning.message) for warning in caught)


def test_impute_preserves_input_layout():
    data = simulated.with_covariates(simulated.two(120)).sample(frac=1, random_state=1)
    data = data.assign(
        id="s" + data["id"].astype(str), arm=data["arm"].astype("category"), dose=np.exp(data["x"])
    )
    data["girl"] = (data["x"] > 0.5).astype("boolean")
    for name, digit in {"arm": "1", "dose": "2", "girl": "3"}.items():
        data.loc[data["id"].str.endswith(digit), name] = None
    data.loc[data["id"] == "s7", "y"] = np.nan
    before = data.copy()
    formula = "y ~ time + common(log(dose) + arm + girl) | class(2), var='equal'"
    sets = gm.impute(formula, data, imputations=3, seed=1)
    pd.testing.assert_frame_equal(data, before)
    assert len(sets) == 3
    for frame in sets:
        pd.testing.assert_frame_equal(frame[data.columns].mask(data.isna()), data)
        assert frame[frame["id"] != "s7"].notna().all(axis=None)
        assert frame.loc[frame["id"] == "s7", ["y", ".class"]].isna().all(axis=None)
        assert (frame.groupby("id")[["arm", "dose", "girl", ".class"]].nunique() <= 1).all(axis=None)
        assert (frame["dose"] > 0).all()
    assert not sets[0]["y"].equals(sets[1]["y"])


def test_impute_adds_absent_rows_and_reads_codes():
    data = simulated.with_covariates(simulated.two(100))
    options = {"imputations": 2, "seed": 2}
    empty = gm.impute(FORMULA, data.fillna(-99), na=[-99], **options)[0]
    absent = gm.impute(FORMULA, data.dropna(), **options)[0].sort_values(["id", "time"], ignore_index=True)
    pd.testing.assert_frame_equal(absent.drop(columns="w"), empty.drop(columns="w"))
    assert (empty[".class"] == empty["true_class"]).mean() > 0.9
    assert absent["w"].isna().equals(data["y"].isna())


def test_transformed_outcome_is_imputed_on_transformed_scale():
    data = simulated.two(100).assign(y=lambda frame: np.exp(frame["y"]))
    frame = gm.impute("log(y) ~ time | class(2), var='equal'", data, imputations=2, seed=1)[0]
    assert frame["y"].equals(data["y"])
    assert frame["log(y)"].notna().all()
    assert np.allclose(frame["log(y)"][data["y"].notna()], np.log(data["y"].dropna()))


@pytest.mark.parametrize(("method", "known"), [("mi", None), ("two-stage", ".class")])
def test_pooling_completed_sets_matches_fit(method, known):
    data, options = simulated.two(150), METHODS[method] | {"seed": 4}
    pooled = gm.pool(FORMULA, gm.impute(FORMULA, data, **options), known=known)
    pd.testing.assert_frame_equal(
        pooled.params, gm.fit(FORMULA, data, **options).params, rtol=1e-3, atol=1e-6
    )


def test_slow_chain_is_thinned_more_or_reported():
    def chain(rho):
        rng, value, number = np.random.default_rng(0), 0.0, 0
        while True:
            value, number = rho * value + rng.normal(), number + 1
            yield number, np.array([value])

    draws, mixed = thin_chain(chain(0.9), 40, burn_in=0, spacing=2)
    assert mixed
    assert len(draws) == 40
    assert 0.9 ** np.diff(draws).min() < 0.3
    assert not thin_chain(chain(1.0), 40, burn_in=0, spacing=2)[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: gm.impute(FORMULA, d), "needs a seed"),
        (lambda d: gm.impute(FORMULA, d, seed=1, missing="listwise"), "'mi' or 'two-stage'"),
        (lambda d: gm.impute(FORMULA, d.assign(**{".class": 1}), seed=1), "already have a column"),
        (lambda d: gm.fit(FORMULA, d, missing="mi", chains=2), "does not need"),
    ],
)
def test_invalid_options_are_rejected(call, message):
    with pytest.raises(gm.GrowthMixError, match=message):
        call(simulated.two(100))


def test_lsay_subjects_with_missing_covariate_are_kept(reference):
    data = pd.read_csv(reference / "data" / "lsay_gmm.csv")
    fit = gm.fit("sci ~ time * (female + interest7)", data, missing="mi", imputations=2)
    assert fit.n_subjects == data.dropna(subset="sci")["id"].nunique() == 5866
