"""Studies on a Dask cluster that listens on the loopback address."""

import os
import threading
from contextlib import contextmanager

import joblib
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker

import growthmix as gm

DESIGN = {"conditions": {"n": [60]}, "replications": 3, "seed": 1}


@contextmanager
def use_cluster(worker_count, processes=False, **backend_options):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "threads_per_worker": 1}
    options |= {"processes": processes, "scheduler_kwargs": {"allowed_failures": 0}}
    with (
        LocalCluster(n_workers=worker_count, **options) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask", **backend_options),
    ):
        yield client


def create_analysis(action=get_worker):
    """Return an analysis that calls ``action`` first. `get_worker` raises outside a worker."""

    def fit_sample(data, seed):
        action()
        return gm.fit("y ~ time | class(2), var='equal', starts=10", data, threads=1)

    return fit_sample


def test_single_worker_runs_every_task_and_matches_serial_results(population, monkeypatch):
    monkeypatch.setattr("growthmix.studies.execution._MIN_PENDING_TASKS", 1)
    design = DESIGN | {"replications": 6}  # more than the limit on pending tasks
    with use_cluster(1):
        result = gm.study(population, analyses=create_analysis(), **design)
    expected = gm.study(population, analyses=create_analysis(int), jobs=1, **design)
    pd.testing.assert_frame_equal(result.estimates, expected.estimates)


def test_study_waits_for_first_worker(population, caplog):
    with use_cluster(0, wait_for_workers_timeout=0.01) as client:
        threading.Timer(1.5, client.cluster.scale, [1]).start()
        result = gm.study(population, analyses=create_analysis(), **DESIGN)
    assert result.fits["loglik"].count() == 3
    assert "waiting for a Dask worker" in caplog.text


def test_killed_worker_raises_and_study_resumes(population, tmp_path):
    def exit_on_second_call():
        with open(tmp_path / "calls", "a") as calls:
            calls.write("x")
            call_count = calls.tell()
        if call_count == 2:
            os._exit(1)

    design = DESIGN | {"analyses": create_analysis(exit_on_second_call), "store": tmp_path / "s.sqlite"}
    with use_cluster(1, processes=True), pytest.raises(gm.FitError, match="KilledWorker"):
        gm.study(population, **design)
    assert gm.study(population, jobs=1, **design).fits["loglik"].count() == 3


def test_connected_worker_with_other_version_is_refused(population, monkeypatch):
    monkeypatch.setattr("growthmix.studies.execution.__version__", "0.0.9")
    with use_cluster(1), pytest.raises(gm.GrowthMixError, match=r"this process has 0\.0\.9"):
        gm.study(population, **DESIGN)


def test_late_worker_with_other_version_is_refused(population, tmp_path, monkeypatch):
    monkeypatch.setattr("growthmix.studies.execution.__version__", "0.0.9")
    with use_cluster(0) as client:
        threading.Timer(1.5, client.cluster.scale, [1]).start()
        with pytest.raises(gm.GrowthMixError, match=r"this process has 0\.0\.9"):
            gm.study(population, store=tmp_path / "s.sqlite", **DESIGN)
    assert gm.load_study(tmp_path / "s.sqlite").fits.empty


def test_closed_cluster_raises(population):
    with use_cluster(0) as client:
        threading.Timer(1.5, client.cluster.close).start()
        with pytest.raises(gm.FitError, match="Dask"):
            gm.study(population, **DESIGN)


def test_unpicklable_function_is_refused(population):
    lock = threading.Lock()
    with use_cluster(1), pytest.raises(gm.GrowthMixError, match="cannot be sent to a worker"):
        gm.study(population, analyses=create_analysis(lambda: lock), **DESIGN)
