"""Stored samples of each store format. Each was written once, by the release with that format."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import growthmix as gm
from growthmix.simulation import Dropout, Mechanism

FORMULA = "y ~ time | class(2)"
PARAMS = {"Intercept": [5, 0], "time": [0, 1], "var(Intercept)": 1, "var(time)": 0.1, "resid": 1}


def fit_class_residuals(data, seed):
    fit = gm.fit(FORMULA, data, var="2B", seed=seed, threads=1)
    return fit, {"smallest": fit.shares.min()}


def create_design(**analyses):
    """Return the design of ``study.sqlite`` in both formats, with some analyses replaced."""
    stored_analyses = {
        "ML": gm.Analysis(accept=lambda fit: fit.shares["c1"] > 0.5, replace=True),
        "Bayes": {"method": "bayes"},
        "own": fit_class_residuals,
        "broken": lambda data, seed: 1 / 0,
    }
    return {
        "population": gm.Population(FORMULA, PARAMS, times=[0, 1, 2, 3]),
        "conditions": {"n": [60], "missing": [0.1, Dropout(0.1)]},
        "analyses": stored_analyses | analyses,
        "contrasts": ["c2.time - c1.time"],
        "seed": 1,
        "jobs": 1,
    }


class Censoring(Mechanism):
    """Outcomes above ``limit`` standard deviations are missing."""

    def __init__(self, limit):
        self.limit = limit

    def missing(self, z, classes, n_classes, rng):
        return z > self.limit


def create_mechanism_design(limit):
    """Return the design of ``mechanism.sqlite`` if ``limit`` is 1.5."""
    population = gm.Population(FORMULA, PARAMS, times=range(4))
    return {"population": population, "n": 60, "missing": Censoring(limit), "seed": 1, "jobs": 1}


def get_format(store):
    with closing(sqlite3.connect(store)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


@pytest.fixture
def copy_sample(tmp_path):
    return lambda version, name: Path(
        shutil.copy(Path(__file__).parent / f"version{version}" / name, tmp_path)
    )


@pytest.mark.parametrize("version", [1, 2])
def test_store_opens_whole_and_unmodified(copy_sample, version):
    store = copy_sample(version, "study.sqlite")
    result = gm.load_study(store)
    for name in ("fits", "estimates"):
        expected = json.loads(copy_sample(version, f"{name}.json").read_text())
        assert json.loads(getattr(result, name)[list(expected)].to_json(double_precision=15)) == expected
    assert get_format(store) == version


@pytest.mark.parametrize("version", [1, 2])
def test_store_resumes_and_keeps_its_rows(copy_sample, version, monkeypatch):
    store = copy_sample(version, "study.sqlite")
    before = gm.load_study(store)
    with pytest.warns(gm.SolutionWarning, match="'broken' failed on 4 data sets"):
        after = gm.study(**create_design(), replications=2, store=store)
    for name in ("fits", "estimates"):
        first_replication = getattr(after, name).query("replication == 1").reset_index(drop=True)
        pd.testing.assert_frame_equal(first_replication, getattr(before, name))
    assert get_format(store) == 2
    monkeypatch.delattr("growthmix.studies.replication.StudyCell.run_replication")  # no fit may run
    with pytest.warns(gm.SolutionWarning):
        pd.testing.assert_frame_equal(
            gm.study(**create_design(), replications=2, store=store).fits, after.fits
        )


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "changed",
    [
        {"Bayes": {"method": "bayes", "chains": 2}},
        {"ML": gm.Analysis(accept=lambda fit: fit.shares["c1"] > 0.45, replace=True)},
        {"ML": gm.Analysis(accept=lambda fit: fit.shares["c1"] > 0.5, replace=True, se="hessian")},
        {"own": lambda data, seed: (gm.fit(FORMULA, data, var="2B"), {"smallest": 0})},
        {"own": lambda data, seed: fit_class_residuals(data.iloc[1:], seed)},
        {"broken": fit_class_residuals},
    ],
)
def test_changed_analysis_is_refused(copy_sample, version, changed):
    store = copy_sample(version, "study.sqlite")
    content = store.read_bytes()
    with pytest.raises(gm.DataError, match=f"{next(iter(changed))!r} has changed"):
        gm.study(**create_design(**changed), replications=2, store=store)
    assert store.read_bytes() == content


def test_format_1_store_with_custom_mechanism_resumes(copy_sample):
    store = copy_sample(1, "mechanism.sqlite")
    with pytest.raises(gm.DataError, match="another design"):
        gm.study(**create_mechanism_design(1.2), replications=3, store=store)
    assert len(gm.study(**create_mechanism_design(1.5), replications=3, store=store).fits) == 3


def test_format_1_store_of_bundled_design_resumes(copy_sample, monkeypatch):
    monkeypatch.delattr("growthmix.studies.replication.StudyCell.run_replication")
    store = copy_sample(1, "protocol.sqlite")
    conditions = {"n": [100], "distance": [2.0], "rate": [5], "mechanism": ["class"]}
    assert len(gm.study("lee-harring-protocol", conditions, replications=1, store=store).analyses) == 9
    assert get_format(store) == 2


def test_corrupt_design_is_refused(copy_sample):
    store = copy_sample(2, "study.sqlite")
    with closing(sqlite3.connect(store)) as connection, connection:
        connection.execute("UPDATE study SET design = json_remove(design, '$.seed')")
    with pytest.raises(gm.DataError, match="seed"):
        gm.load_study(store)
