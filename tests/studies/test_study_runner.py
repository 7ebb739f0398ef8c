import os
import runpy
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing

import joblib
import numpy as np
import pandas as pd
import pytest

import growthmix as gm
from growthmix.simulation import ClassDependent, Dropout

EQUAL_FORMULA = "y ~ time | class(2), var='equal', starts=10"
FAST_OPTIONS = {"starts": 10}


def assert_same_results(a, b):
    pd.testing.assert_frame_equal(
        a.fits.drop(columns="seconds"), b.fits.drop(columns="seconds"), check_exact=True
    )
    pd.testing.assert_frame_equal(a.estimates, b.estimates, check_exact=True)


def run_study(population, conditions=None, analyses=None, **options):
    options = {"replications": 3, "seed": 1, "jobs": 1} | options
    return gm.study(population, conditions or {"n": [60]}, analyses or {"a": FAST_OPTIONS}, **options)


def test_replication_equals_fit_to_sample_with_its_seed(population):
    result = run_study(population, {"n": [80], "missing": [0.2]}, replications=1)
    data = population.sample(80, missing=0.2, seed=int(result.fits["seed"][0]))
    fit = gm.fit(EQUAL_FORMULA, data).relabel([2, 1])
    estimates = result.estimates.set_index("parameter")
    columns = ["estimate", "se", "lower", "upper"]
    np.testing.assert_allclose(estimates[columns], fit.params[columns], rtol=1e-4)
    np.testing.assert_array_equal(estimates["truth"], population.params)
    truth = data.groupby("id")["true_class"].first()[fit.classes.index]
    row = result.fits.iloc[0]
    assert row["accuracy"] == (fit.classes == truth).mean() > 0.8
    assert row["bic"] == pytest.approx(fit.bic)


def test_results_are_independent_of_other_conditions_and_analyses(population):
    single = run_study(population, {"n": [60], "missing": [0.1]}, replications=2)
    crossed = run_study(
        population,
        {"missing": [0, 0.1], "n": [40, 60.0]},
        {"b": {"var": "2B"} | FAST_OPTIONS, "a": FAST_OPTIONS},
    )
    actual = crossed.where(n=60, missing=0.1, analysis="a").estimates.query("replication <= 2")
    np.testing.assert_array_equal(actual["estimate"], single.estimates["estimate"])
    assert crossed.fits.groupby("seed").size().tolist() == [2] * 12
    assert not set(run_study(population, {"n": [60], "missing": [0.1]}, seed=2).fits["seed"]) & set(
        crossed.fits["seed"]
    )


def test_functions_receive_named_factors(params):
    def population(slope):
        return gm.Population("y ~ time | class(2)", params | {"c2.time": slope}, times=range(4))

    conditions = {"slope": {"flat": 0, "steep": 2}, "size": [1, 2], "separation": [3]}
    result = run_study(population, conditions, n=lambda size: 40 * size, missing=Dropout(0.1), replications=1)
    assert result.fits["n_subjects"].tolist() == [40, 80, 40, 80]
    truth = result.estimates.query("parameter == 'c2.time'")["truth"].tolist()
    assert truth == [population(s).separated(3).params["c2.time"] for s in (0, 0, 2, 2)]


def test_complete_analysis_uses_same_data_without_missingness(population):
    def fit_with_totals(data, seed):
        return gm.fit(EQUAL_FORMULA, data), {
            "first": data["y"][data["time"] == 0].sum(),
            "missing_count": data["y"].isna().sum(),
        }

    analyses = {"incomplete": fit_with_totals, "complete": gm.Analysis(fit_with_totals, complete=True)}
    fits = run_study(population, {"n": [60], "missing": [Dropout(0.3)]}, analyses).fits.set_index("analysis")
    assert fits["first"]["incomplete"].tolist() == fits["first"]["complete"].tolist()
    assert fits["missing_count"]["incomplete"].min() > 0 == fits["missing_count"]["complete"].max()


def test_errors_are_recorded_without_stopping_study(population):
    def fit_or_raise(data, seed):
        return gm.fit(EQUAL_FORMULA, data) if data["y"].iloc[0] > 3 else 1 / 0

    with pytest.warns(gm.SolutionWarning, match="'failing' failed on .* ZeroDivisionError"):
        result = run_study(
            population, analyses={"failing": fit_or_raise, "valid": FAST_OPTIONS}, replications=12
        )
    failed = result.fits.query("analysis == 'failing'")["error"].notna()
    assert 0 < failed.sum() < 12
    table = result.performance("analysis")
    assert table["converged"].tolist() == pytest.approx([1 - failed.mean(), 1])
    assert table["fits"].tolist() == [12 - failed.sum(), 12]
    assert "ZeroDivisionError" in result.summary()


def test_replace_redraws_data_until_fit_is_accepted(population):
    def has_large_first_class(fit):
        return fit.shares["c1"] > 0.7

    result = run_study(
        population,
        analyses={"a": gm.Analysis(accept=has_large_first_class, replace=True, **FAST_OPTIONS)},
        replications=10,
    )
    fits = result.fits
    assert fits["seed"].is_unique
    assert fits.groupby("replication")["counted"].agg(["sum", "last"]).eq(1).all(axis=None)
    assert 10 < len(fits) < 50
    assert result.performance()["counted"].item() == pytest.approx(
        fits.query("attempt == 1")["counted"].mean()
    )
    assert result.parameters().xs("c1.share", level="parameter")["mean"].item() > 0.7


def test_class_and_structure_lists_expand_to_analyses(population):
    result = run_study(
        population, {"n": [150]}, gm.Analysis(classes=[1, 2], var=["equal", "free"], **FAST_OPTIONS)
    )
    assert result.analyses == ["K=1 equal", "K=2 equal", "K=1 free", "K=2 free"]
    assert result.choices(by=[]).loc["bic", ["true_k", "true_var", "picks K=2 equal"]].tolist() == [1, 1, 1]
    assert run_study(population, analyses="y ~ time | class(1:2), var='2B', starts=5").analyses == [
        "K=1",
        "K=2",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": None}, "needs a seed"),
        ({"conditions": {"missing": [0.1]}}, "n, the number of subjects"),
        ({"conditions": {"n": [50], "rate": [0.1]}}, "Nothing uses the factor 'rate'"),
        ({"n": 50}, "Nothing uses the factor 'n'"),
        ({"conditions": {"n": 50}}, "list of levels"),
        ({"conditions": {"n": [50, 50.0]}}, "no level twice"),
        ({"conditions": {"n": [50], "missing": [object()]}}, "as a dict"),
        ({"conditions": {"n": [50], "accuracy": [1]}}, "another name"),
        ({"conditions": {"n": range(1, 10**4), "missing": [0, 0.1]}}, "limit is 10,000"),
        ({"conditions": {"n": range(1, 10**12)}}, "limit is 10,000"),
        ({"missing": lambda rate: rate}, "'rate', which is not a factor"),
        ({"missing": ClassDependent([0.1, 0.2, 0.3])}, "rates for 3 classes"),
        ({"analyses": {"var": "free"}}, "dict of options"),
        ({"analyses": {"a": {"varr": "free"}}}, "Did you mean 'var'"),
        ({"analyses": {"a": "y ~ tim + (1 | id)"}}, "In the analysis 'a'"),
        ({"contrasts": ["c3.time - c1.time"]}, "not a parameter"),
        ({"contrasts": ["c2.time = c1.time"]}, "one expression"),
        ({"replications": 0}, "replications must be"),
        ({"jobs": "all"}, "jobs must be"),
    ],
)
def test_invalid_argument_is_refused_before_store_is_created(population, tmp_path, changes, message):
    with pytest.raises(gm.GrowthMixError, match=message):
        run_study(population, store=tmp_path / "s.sqlite", **changes)
    assert not list(tmp_path.iterdir())


SCRIPT = """
import sys
import growthmix as gm

params = {"Intercept": [5, 0], "time": [0, 1], "var(Intercept)": 1, "var(time)": 0.1, "resid": 1}
population = gm.Population("y ~ time | class(2)", params, times=[0, 1, 2, 3])

def fit_and_log(data, seed):
    with open("log", "a") as log:
        print(seed, file=log)
    return gm.fit("y ~ time | class(2), var='equal'", data, seed=seed)

gm.study(population, {"n": [60, 90]}, {"a": fit_and_log}, replications=20, seed=1, jobs=1, store=sys.argv[1])
"""


def test_killed_run_resumes_without_lost_or_repeated_replications(tmp_path, monkeypatch):
    def read_calls():
        return log.read_text().split() if log.exists() else []

    def run_in_process(store):
        monkeypatch.setattr(sys, "argv", ["", store])
        runpy.run_path("script.py", run_name="__main__")
        return gm.load_study(store)

    monkeypatch.chdir(tmp_path)
    log = tmp_path / "log"
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, "script.py", "killed.sqlite"]) as process:
        while len(read_calls()) < 6 and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    started_count, stored_count = len(read_calls()), len(gm.load_study("killed.sqlite").fits)
    assert 5 <= started_count - 1 <= stored_count < 40  # only the running replication is lost
    resumed = run_in_process("killed.sqlite")
    assert len(read_calls()) - started_count == 40 - stored_count
    assert_same_results(resumed, run_in_process("whole.sqlite"))
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "killed.sqlite",
        "log",
        "script.py",
        "whole.sqlite",
    ]


def test_store_accepts_more_replications_and_reordered_factors(population, tmp_path):
    store = tmp_path / "s.sqlite"
    first = run_study(population, {"n": [50, 60], "missing": [0.1]}, store=store, replications=2)
    more = run_study(population, {"missing": [0.1], "n": [60, 50]}, store=store)
    assert_same_results(more, run_study(population, {"missing": [0.1], "n": [60, 50]}))
    fewer = run_study(population, {"n": [50, 60], "missing": [0.1]}, store=store, replications=2)
    pd.testing.assert_frame_equal(fewer.fits, first.fits)  # equal seconds show that no fit was repeated
    assert len(gm.load_study(store).fits) == 6


def create_analysis(starts):
    return lambda data, seed: gm.fit("y ~ time | class(2), var='equal'", data, starts=starts)


def test_store_with_other_design_is_refused_and_unmodified(population, params, tmp_path):
    store = tmp_path / "s.sqlite"
    design = {
        "population": population,
        "analyses": {"a": FAST_OPTIONS, "b": create_analysis(5)},
        "store": store,
    }
    run_study(**design, replications=1)
    before = store.read_bytes()
    changes = [
        ({"seed": 2}, "its seed is 1"),
        ({"conditions": {"n": [60, 70]}}, "its conditions"),
        ({"missing": 0.001}, "simulated data differ"),
        ({"sizes": "fixed"}, "simulated data differ"),
        (
            {"population": gm.Population(population.formula, params | {"resid": 1.001}, times=range(4))},
            "data differ",
        ),
        ({"population": gm.Population(population.formula, params, times=[0, 1, 2, 4])}, "data differ"),
        ({"analyses": {"a": FAST_OPTIONS}}, "its analyses are 'a', 'b'"),
        ({"analyses": {"a": {"starts": 11}, "b": create_analysis(5)}}, "'a' has changed"),
        (
            {"analyses": {"a": gm.Analysis(align=False, **FAST_OPTIONS), "b": create_analysis(5)}},
            "'a' has changed",
        ),
        ({"analyses": {"a": FAST_OPTIONS, "b": create_analysis(6)}}, "'b' has changed"),
        (
            {"analyses": {"a": FAST_OPTIONS, "b": lambda data, seed: gm.fit(EQUAL_FORMULA, data)}},
            "'b' has changed",
        ),
        ({"contrasts": ["c2.time - c1.time"]}, "its contrasts"),
    ]
    for change, message in changes:
        with pytest.raises(gm.DataError, match=message):
            run_study(**design | change)
    assert store.read_bytes() == before
    assert len(run_study(**design | {"analyses": {"b": create_analysis(5), "a": FAST_OPTIONS}}).fits) == 6


def test_non_store_files_are_refused(population, tmp_path):
    text, database = tmp_path / "notes.txt", tmp_path / "other.sqlite"
    text.write_text("y,time\n" * 100)
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("CREATE TABLE patients (id)")
    for path in (text, database):
        before = path.read_bytes()
        for call in (gm.load_study, lambda store: run_study(population, store=store)):
            with pytest.raises(gm.DataError, match="store of a study"):
                call(path)
        assert path.read_bytes() == before
    with pytest.raises(gm.DataError, match="no file"):
        gm.load_study(tmp_path / "absent.sqlite")


def test_newer_format_is_refused(population, tmp_path):
    run_study(population, store=tmp_path / "a #1?.sqlite", replications=1)
    with closing(sqlite3.connect(tmp_path / "a #1?.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(gm.DataError, match="format 99"):
        gm.load_study(tmp_path / "a #1?.sqlite")


def test_progress_bar_shows_remaining_time(population, capsys):
    def fit_slowly(data, seed):
        time.sleep(0.3)
        return gm.fit(EQUAL_FORMULA, data)

    run_study(population, analyses=fit_slowly, replications=6, progress=True)
    assert "/6 [00:00<00:0" in capsys.readouterr().err


def create_self_killing_analysis(directory):
    """Return an analysis that kills its worker process once, after eight calls."""
    parent_pid = os.getpid()

    def analysis(data, seed):
        with open(directory / "calls", "a") as calls:
            calls.write("x")
            is_past_threshold = calls.tell() > 8
        if is_past_threshold and os.getpid() != parent_pid and not (directory / "killed").exists():
            (directory / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return gm.fit("y ~ time | class(2), var='equal', starts=10", data, seed=seed)

    return analysis


def test_local_workers_match_serial_results_after_worker_is_killed(population, tmp_path):
    design = {
        "conditions": {"n": [50, 70]},
        "analyses": {"a": create_self_killing_analysis(tmp_path), "b": FAST_OPTIONS},
        "replications": 10,
    }
    with pytest.raises(gm.FitError, match="worker was killed"):
        run_study(population, **design, jobs=2, store=tmp_path / "s.sqlite")
    assert_same_results(
        run_study(population, **design, jobs=2, store=tmp_path / "s.sqlite"), run_study(population, **design)
    )


def test_dask_cluster_matches_serial_results_after_worker_is_killed(population, tmp_path):
    from distributed import Client, LocalCluster

    design = {
        "conditions": {"n": [50, 70]},
        "analyses": {"a": create_self_killing_analysis(tmp_path), "b": FAST_OPTIONS},
        "replications": 12,
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        workers = set(client.run(os.getpid).values())
        result = run_study(population, **design, jobs=None, store=tmp_path / "s.sqlite")
    assert int((tmp_path / "killed").read_text()) in workers
    assert_same_results(result, run_study(population, **design))


def raise_wrapped_error():
    raise RuntimeError("could not load the model") from MemoryError()


@pytest.mark.parametrize(
    ("error", "is_retried"),
    [
        (MemoryError("allocation failed"), True),
        (PermissionError("read-only disk"), True),
        (shutil.Error("an OSError subclass"), True),
        (BrokenProcessPool("a child process was killed"), True),
        (None, True),
        (ValueError("OSError: only in the message"), False),
    ],
)
@pytest.mark.filterwarnings("ignore::growthmix.SolutionWarning")
def test_resuming_retries_only_transient_errors(population, tmp_path, monkeypatch, error, is_retried):
    def fit_or_fail(data, seed):
        if os.getenv("FAIL") and seed % 2:
            raise error or raise_wrapped_error()
        return gm.fit(EQUAL_FORMULA, data)

    analyses = {"a": gm.Analysis(fit_or_fail, replace=is_retried), "b": FAST_OPTIONS}
    options = {"analyses": analyses, "replications": 4, "store": tmp_path / "s.sqlite"}
    monkeypatch.setenv("FAIL", "1")
    first = run_study(population, **options)
    assert 0 < first.fits["error"].count() < 4
    assert ("retry" in first.failures()[0]) == is_retried
    monkeypatch.delenv("FAIL")
    resumed = run_study(population, **options)
    assert_same_results(resumed, run_study(population, **options | {"store": None}) if is_retried else first)
    assert set(first.fits["seconds"].dropna()) <= set(resumed.fits["seconds"])
