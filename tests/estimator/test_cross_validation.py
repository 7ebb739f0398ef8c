import numpy as np
import pytest

import growthmix as gm
import oracle
import simulated
from growthmix.data.design import apply_coding

DATA = simulated.with_covariates(simulated.two(150))
FIT_OPTIONS = {"var": "equal", "starts": 8, "threads": 1}
pytestmark = pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning")


def test_subjects_are_scored_out_of_fold():
    formula = "y ~ time + common(arm) | class(2, ~ x)"
    result = gm.cross_validate(formula, DATA, folds=3, **FIT_OPTIONS)
    assert result.folds.value_counts().max() - result.folds.value_counts().min() <= 1
    for fold in (1, 2, 3):
        is_held_out = DATA["id"].map(result.folds) == fold
        fit = gm.fit(formula, DATA[~is_held_out], **FIT_OPTIONS)
        design = apply_coding(fit.model.coding, DATA[is_held_out])
        expected = oracle.compute_subject_logliks(design, fit.params["estimate"])
        np.testing.assert_allclose(result.by_subject.loc[design.ids, 2], expected, atol=1e-3)
    assert result.loglik == pytest.approx(result.by_subject[2].sum())
    assert result.loglik < gm.fit(formula, DATA, **FIT_OPTIONS).loglik


@pytest.mark.filterwarnings("ignore::growthmix.ConvergenceWarning")
def test_class_range_selects_two_classes_with_paired_standard_errors():
    result = gm.cross_validate("y ~ time | class(1:3)", simulated.two(200), folds=4, **FIT_OPTIONS)
    best, scores = result.table["loglik"].idxmax(), result.by_subject
    assert result.n_classes == 2
    assert result.table.loc[1, "se"] == pytest.approx(scores[1].std() * np.sqrt(len(scores)))
    paired = (scores[1] - scores[best]).std() * np.sqrt(len(scores))
    assert result.table.loc[1, "difference_se"] == pytest.approx(paired)
    assert "within one standard error of the highest: 2" in result.summary()


def test_folds_depend_on_seed_and_not_on_row_order():
    data = DATA.assign(id=DATA["id"].map("{:04d}".format))
    shuffled = data.sample(frac=1, random_state=0)
    first, second = (gm.cross_validate("y ~ time", d, folds=3) for d in (data, shuffled))
    assert second.by_subject.sort_index().equals(first.by_subject)
    assert list(second.folds.index) == [i for i in shuffled["id"].unique() if i in first.folds]
    assert not gm.cross_validate("y ~ time", data, folds=3, seed=9).folds.equals(first.folds)


def test_folds_respect_clusters_and_weights():
    data = DATA.assign(site=DATA["id"] % 12, weight=1 + DATA["id"] % 3)
    result = gm.cross_validate("y ~ time", data, folds=4, cluster="site", weights="weight")
    assert (result.folds.groupby(result.folds.index % 12).nunique() == 1).all()
    weights = (1 + result.folds.index % 3).to_numpy()
    assert result.loglik == pytest.approx(weights @ result.by_subject[1] / weights.mean())


def test_error_names_level_absent_from_training_folds():
    data = DATA.assign(rare=np.where(DATA["id"] == 7, "yes", "no"))
    with pytest.raises(gm.FitError, match=r"failed without fold \d.*rareyes"):
        gm.cross_validate("y ~ time + rare", data, folds=3)


def test_failed_model_is_listed_and_not_selected():
    with pytest.warns(gm.ConvergenceWarning) as recorded_warnings:
        result = gm.cross_validate("y ~ time | class(1:4)", DATA.head(120), folds=2, var="1A", starts=4)
    assert np.isnan(result.table.loc[4, "loglik"])
    assert result.table.loc[4, "status"].startswith("failed")
    assert any(str(w.message).startswith("class(4) failed") for w in recorded_warnings)
    assert result.n_classes < 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2 to"),
        ({"folds": 999}, "from 2 to"),
        ({"folds": 2.5}, "from 2 to"),
        ({"method": "bayes"}, "maximum likelihood"),
        ({"missing": "mi"}, "maximum likelihood"),
        ({"se": "robust"}, "Remove se"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(gm.FormulaError, match=message):
        gm.cross_validate("y ~ time", DATA, **options)
