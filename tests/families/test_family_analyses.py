"""Model comparison, resampling and the other analyses of a fit, for every non-Gaussian family."""

import numpy as np
import pytest

import growthmix as gm
from family_samples import FAMILY_OPTIONS, FORMULA, fit_sample, simulate_sample
from growthmix.analysis.nesting import Nesting, require_nested

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
all_families = pytest.mark.parametrize("family", FAMILY_OPTIONS)
LCGA = "y ~ time + (0 | id) | class(2)"


@all_families
def test_embedding_preserves_the_loglik(family):
    small = fit_sample(family, "y ~ time + (1 | id)")
    large = small.update("y ~ time + x + (1 | id) | class(2)", simulate_sample(family), var="free")
    source, target, rows = require_nested(small, large, "lrt")
    phi = Nesting(small.model, source, large.model, target, rows).embed(small.phi)
    loglik = large.create_evaluator(target).evaluate_subjects(large.model, phi).loglik.sum()
    assert loglik == pytest.approx(small.loglik, abs=0.01)


@all_families
def test_select_finds_two_classes_by_its_bootstrap_test(family):
    data = simulate_sample(family, effect_sd=0)
    options = FAMILY_OPTIONS[family] | {"starts": 8, "threads": 1, "var": "equal"}
    selection = gm.select("y ~ time + (0 | id) | class(1:2)", data, **options)
    assert selection.best.n_classes == 2
    assert selection.table["bootstrap_p"].iloc[1] < 0.05
    assert "near-identical-classes" not in [warning.code for warning in selection.warnings]


@all_families
def test_anova_and_vlmr_use_the_loglik_difference(family):
    fit, one_class = fit_sample(family), fit_sample(family, "y ~ time + (1 | id)")
    test = gm.anova(fit_sample(family, "y ~ 1 + (1 | id)"), one_class)
    assert test.df == 1
    assert test.statistic == pytest.approx(
        one_class.params.loc["time"].pipe(lambda r: r.estimate / r.se) ** 2, rel=0.2
    )
    assert gm.lrt(one_class, fit, "vlmr").p < 0.05


def test_anova_nests_poisson_in_negbin_but_not_other_families():
    negbin = fit_sample("negbin")
    test = gm.anova(negbin.update(family="poisson", var="equal"), negbin.update(var="equal"), scaled=False)
    assert (test.df, test.on_boundary) == (1, True)
    with pytest.raises(gm.GrowthMixError, match="same family"):
        gm.anova(negbin.update(family="poisson", var="equal"), negbin.update(family="gaussian", var="equal"))


def test_anova_nests_an_ordinal_model_with_a_fixed_threshold():
    free = fit_sample("ordinal", LCGA)
    fixed = free.update(fix={"threshold[2]": free.params.loc["threshold[2]", "estimate"]}, starts=20)
    assert gm.anova(fixed, free).statistic == pytest.approx(0, abs=0.01)


@all_families
@pytest.mark.parametrize("kind", ["subjects", "parametric"])
def test_bootstrap_errors_match_the_information(family, kind):
    fit = fit_sample(family, LCGA).update(data=simulate_sample(family, effect_sd=0), var="equal")
    result = fit.bootstrap(40, kind=kind, seed=1)
    assert result.failed == 0
    np.testing.assert_allclose(
        np.log(result.params["se"] / fit.params["se"])[["c1.time", "c2.time"]], 0, atol=0.6
    )


@all_families
def test_stability_and_cross_validation_recover_the_classes(family):
    assert fit_sample(family, LCGA).stability(subsamples=3, starts=4, seed=1).failed == 0
    options = FAMILY_OPTIONS[family] | {"starts": 4, "threads": 1, "var": "equal", "folds": 2}
    table = gm.cross_validate("y ~ time + (0 | id) | class(1:2)", simulate_sample(family), **options).table
    assert table["loglik"].iloc[1] > table["loglik"].iloc[0]


@all_families
def test_weights_equal_repeated_subjects(family):
    fit, data = fit_sample(family).update(var="equal"), simulate_sample(family)
    repeated = data.loc[data.index.repeat(data["weight"].astype(int))]
    repeated = repeated.assign(id=3 * repeated["id"] + repeated.groupby(level=0).cumcount())
    weighted = fit.update(data=data, weights="weight")
    np.testing.assert_allclose(weighted.estimates, fit.update(data=repeated).estimates, atol=2e-3)


@all_families
def test_relabel_classify_and_three_step_analyses(family):
    fit, data = fit_sample(family), simulate_sample(family)
    swapped = fit.relabel([2, 1])
    np.testing.assert_allclose(swapped.classify(data), fit.posterior.to_numpy()[:, ::-1], atol=1e-6)
    np.testing.assert_allclose(swapped.update().estimates, swapped.estimates, atol=2e-3)
    expected = data.groupby(data["id"] % 2)["x"].mean()
    np.testing.assert_allclose(fit.distal("x", data).params["estimate"].iloc[:2], expected, atol=0.3)
    assert fit.predictors("x", data).params["estimate"].iloc[1] < 0


@all_families
def test_class_dependent_missingness_recovers_the_rates(family):
    data = simulate_sample(family)
    data = data[(data["id"] % 2 == 0) | (data["time"] != data["id"] // 2 % 4)]
    fit = gm.fit(FORMULA, data, missing="class-dependent", starts=4, var="equal", **FAMILY_OPTIONS[family])
    np.testing.assert_allclose(fit.params["estimate"][["c1.observed", "c2.observed"]], [1, 0.75], atol=0.03)


@pytest.mark.parametrize("family", sorted(FAMILY_OPTIONS.keys() - {"binomial"}))
def test_estimator_matches_fit(family):
    wide = simulate_sample(family).pivot(index="id", columns="time", values="y").to_numpy()
    estimator = gm.GrowthMixture(2, random="1", starts=4, options=FAMILY_OPTIONS[family]).fit(wide)
    assert estimator.score_samples(wide).sum() == pytest.approx(fit_sample(family).loglik, abs=1e-3)
