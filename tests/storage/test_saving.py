import dataclasses
import json
import os
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import growthmix as gm
import simulated
from growthmix.estimation.profile import LazyProfile
from growthmix.formula import Spec

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")

DATA = simulated.with_covariates(simulated.two(120)).assign(
    site=lambda d: d["id"] % 30,
    weight=lambda d: 1 + d["id"] % 3,
    sure=lambda d: d["true_class"].where(d["id"] < 20),
)
NEW = simulated.with_covariates(simulated.two(12, seed=3), seed=3)
MODELS = [
    "y ~ time",
    "y ~ time + (0 | id), cor='unstructured'",
    "y ~ time + (time | id), reml=True",
    "y ~ time | class(2), starts=4",
    "y ~ poly(time, 2) + common(arm + scale(w)) + (1 | id) | class(2, ~ x), var='free', starts=4",
    "y ~ ns(time, 2) + relevel(arm, 'drug') + I(w - mean(w)) + (1 | id) | class(2), var='2B', starts=4",
    "y ~ bs(time, 3) + ifelse(arm == 'drug', w, 0) + I(w > 0) + (time || id), na=[-99]",
    "y ~ factor(time) + (1 | id), cor='ar1', se='none'",
    "y ~ time | class(2), var='equal', scores='free', fix={'c1.time': 0}, starts=4",
    "y ~ time | class(2), psi='proportional', resid='time', wave='wave', starts=4, seed=18446744073709551615",
    "y ~ time | class(2), var='equal', weights='weight', cluster='site', known='sure', starts=4",
    "y ~ time | class(2), var='equal', missing='listwise', admissible=False, starts=4",
    "y ~ time | class(2), var='equal', missing='class-dependent', mechanism='occasion', starts=4",
    "y ~ time | class(2, ~ x), var='2B', method='bayes', draws=30, priors={'time': ('normal', 0, 5)}",
    "y ~ time + arm | class(2), var='equal', missing='mi', imputations=3",
    "y ~ time | class(2), var='equal', missing='two-stage', imputations=(2, 2)",
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "fit.json"


def save_and_load(fit, file, **options):
    fit.save(file, **options)
    return gm.load(file)


def assert_fields_equal(actual, expected, path="fit"):
    """Compare every dataclass field recursively, so that a field missing from the schema fails."""
    if isinstance(expected, Spec):
        assert actual.to_dict() == expected.to_dict()
    elif isinstance(expected, LazyProfile):
        assert_fields_equal(actual, expected.get_limits(), path)
    elif dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            name = field.name
            assert_fields_equal(getattr(actual, name), getattr(expected, name), f"{path}.{name}")
    elif isinstance(expected, pd.DataFrame):
        assert_frame_equal(actual, expected, check_dtype=False)
    elif path.endswith("warnings"):
        assert [(w.code, w.parts) for w in actual] == [(w.code, w.parts) for w in expected]
    elif isinstance(expected, pd.Index):
        assert actual.equals(expected)
    else:
        np.testing.assert_equal(actual, expected, path)


def assert_same_results(fit, loaded):
    assert type(loaded) is type(fit)
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.to_dict() == fit.to_dict()
    assert [type(w) for w in loaded.warnings] == [type(w) for w in fit.warnings]
    bands, history = fit.covariance is not None, NEW[NEW["time"] < 3]
    future_rows = NEW[(NEW["time"] == 4) & NEW["id"].isin(history.dropna()["id"])]
    for use in (
        lambda f: f.params,
        lambda f: f.predict(NEW, bands),
        lambda f: f.classify(NEW),
        lambda f: f.forecast(history, future_rows),
    ):
        assert_frame_equal(use(loaded), use(fit), check_exact=True)


@pytest.mark.parametrize("formula", MODELS)
def test_loaded_fit_matches_original(formula, file):
    fit = gm.fit(formula, DATA)
    assert_same_results(fit, save_and_load(fit, file))
    assert_same_results(fit, pickle.loads(pickle.dumps(fit)))
    loaded = save_and_load(fit, file, data=True)
    assert_same_results(fit, loaded)
    assert_fields_equal(loaded, fit)
    assert_frame_equal(loaded.posterior, fit.posterior, check_exact=True)
    assert_frame_equal(loaded.ranef(), fit.ranef(), check_exact=True)
    assert_series_equal(loaded.residuals(), fit.residuals(), check_exact=True)


def test_imputed_and_manually_pooled_fits_round_trip(file):
    data = DATA.assign(x=DATA["x"].mask(DATA["id"] % 9 == 0))
    imputed = gm.fit("y ~ time + x, missing='mi', imputations=3", data)
    manually_pooled = gm.pool([gm.fit("y ~ time + x", data.fillna({"x": value})) for value in (0, 1)])
    for fit in (imputed, manually_pooled):
        assert_same_results(fit, save_and_load(fit, file))
        assert_series_equal(save_and_load(fit, file, data=True).fitted(), fit.fitted(), check_exact=True)


def test_relabelled_fit_round_trips_and_saving_is_idempotent(file):
    fit = gm.fit("y ~ time | class(2), var='free', starts=4", DATA).relabel([2, 1])
    loaded, first = save_and_load(fit, file), file.read_bytes()
    assert_same_results(fit, loaded)
    assert_frame_equal(loaded.search.starts, fit.search.starts)
    loaded.save(file)
    assert file.read_bytes() == first


def test_fit_without_data_rejects_subject_methods_and_refits(file):
    fit = gm.fit("y ~ time", DATA)
    loaded = save_and_load(fit, file)
    for use in (
        lambda: loaded.posterior,
        loaded.residuals,
        loaded.update,
        lambda: loaded.save(file, data=True),
    ):
        with pytest.raises(gm.GrowthMixError, match="saved without"):
            use()
    assert loaded.update(data=DATA).loglik == fit.loglik


def test_no_id_row_label_or_outcome_is_in_the_file(file):
    data = DATA.dropna(subset="y").assign(
        id=lambda d: d["id"].map("Patient. {}".format), x=lambda d: d["x"] + 1
    )
    data = pd.concat([data, data.head(1)]).assign(
        arm=lambda d: d["arm"].mask(d["id"] == "Patient. 9", "East")
    )
    data.index = "Secret " + data["id"]
    start = gm.fit("y ~ time", data)
    fit = gm.fit("y ~ time + x + arm", data, start=start)
    assert sum("Secret" in str(warning) for warning in fit.warnings) == 2
    loaded, text = save_and_load(fit, file), file.read_text()
    assert "Patient" not in text
    assert "Secret" not in text
    assert not [value for value in [*data["y"], *data["x"]] if repr(value)[:9] in text]
    duplicate, level = (
        next(str(w) for w in loaded.warnings if word in str(w)) for word in ("duplicate", "East")
    )
    assert "in the model's columns. All were analysed." in duplicate
    assert level.endswith("It was analysed as a separate level.")


def test_file_size_is_independent_of_subject_count(file):
    sizes = []
    for n in (100, 3000):
        gm.fit("y ~ time", simulated.two(n)).save(file)
        sizes.append(file.stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]


def test_id_term_requires_saving_with_data(file):
    fit = gm.fit("y ~ time + factor(id) + (0 | id)", DATA.head(50))
    with pytest.raises(gm.GrowthMixError, match="name subjects"):
        fit.save(file)
    assert save_and_load(fit, file, data=True).loglik == fit.loglik


@pytest.mark.parametrize(
    "ids",
    [
        lambda i: i.map("{:05d}".format),
        lambda i: i + 9_007_199_254_740_992_000,
        lambda i: i.astype("uint64") + np.uint64(2**63),
        lambda i: i / 4,
        lambda i: i.map(lambda n: n if n % 2 else str(n)),
        lambda i: i.map("é{}".format).astype(pd.CategoricalDtype([f"é{n}" for n in range(200, 0, -1)])),
        lambda i: i.astype("int64[pyarrow]"),
        lambda i: i.map(Decimal),
    ],
)
def test_ids_round_trip_exactly(ids, file):
    fit = gm.fit("y ~ time", DATA.assign(id=ids(DATA["id"])).sample(frac=1, random_state=1))
    loaded = save_and_load(fit, file, data=True)
    assert list(map(repr, loaded.classes.index.tolist())) == list(map(repr, fit.classes.index.tolist()))
    assert_series_equal(loaded.fitted(), fit.fitted(), check_exact=True)


@pytest.mark.parametrize(
    "index",
    [
        pd.MultiIndex.from_frame(DATA[["arm", "wave"]]),
        pd.Index(pd.date_range("2020", periods=600).to_numpy()),
    ],
)
def test_index_and_dtypes_round_trip(index, file):
    data = DATA.assign(
        y=DATA["y"].astype("Float32"),
        arm=pd.Categorical(DATA["arm"], ["placebo", "drug", "control"]),
        high=(DATA["w"] > 0).astype("boolean").mask(DATA.index == 3),
    ).set_axis(index)
    fit = gm.fit("y ~ time + arm + high", data)
    assert_series_equal(save_and_load(fit, file, data=True).residuals(), fit.residuals(), check_exact=True)


def test_load_requires_custom_functions(file):
    functions = {"bend": lambda time: np.maximum(time - 2, 0)}
    fit = gm.fit("y ~ time + bend(time)", DATA, functions=functions)
    fit.save(file)
    assert_same_results(fit, gm.load(file, functions=functions))
    with pytest.raises(gm.DataError, match="functions="):
        gm.load(file)


def test_failed_write_is_atomic(file, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    fit = gm.fit("y ~ time", DATA)
    gm.fit("y ~ 1 + (1 | id)", DATA).save(file)
    previous = file.read_text()
    file.chmod(0o600)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(gm.GrowthMixError, match="No space"):
            fit.save(file)
    assert [(path.name, path.read_text()) for path in file.parent.iterdir()] == [("fit.json", previous)]
    fit.save(file)
    assert json.loads(file.read_text())["version"] == 2
    assert os.name == "nt" or file.stat().st_mode & 0o777 == 0o600


def test_invalid_paths_and_arguments_are_rejected(file):
    fit = gm.fit("y ~ time", DATA)
    with pytest.raises(gm.GrowthMixError, match="no directory"):
        fit.save(file / "fit.json")
    with pytest.raises(gm.GrowthMixError, match="a directory"):
        fit.save(file.parent)
    with pytest.raises(gm.GrowthMixError, match="True or False"):
        fit.save(file, data=DATA)
    with pytest.raises(gm.DataError, match="no file"):
        gm.load(file)
