import shutil
from pathlib import Path

import pandas as pd
import pytest

import growthmix as gm

STUDY_FILE = """
seed = 1
[population]
formula = "y ~ time | class(2)"
times = [0, 1, 2, 3]
params = { Intercept = [0, 5], time = [0, 1], "var(Intercept)" = 1, "var(time)" = 0.1, resid = 1 }
[conditions]
n = [50, 80]
[analyses]
"=1+1" = { starts = 5 }
"""


@pytest.fixture
def plan(run):
    Path("plan.toml").write_text(STUDY_FILE)
    return "plan.toml"


def test_command_stores_and_reloads_study(run, plan):
    expected = gm.study(plan, replications=2, jobs=1)
    assert run("study", plan, "--replications", "2", "--jobs", "1").out == f"{expected.summary()}\n"
    output = run("study", "plan.sqlite", "--json", "--performance", "p.csv", "--parameters", "b.csv").json
    assert output["parameters"] == expected.to_dict()["parameters"]
    assert pd.read_csv("p.csv")["analysis"].tolist() == ["'=1+1"] * 2
    assert pd.read_csv("b.csv")["bias"].tolist() == pytest.approx(expected.parameters()["bias"].tolist())


def test_command_runs_on_dask_scheduler(run, plan):
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        output = run("study", plan, "--replications", "2", "--scheduler", cluster.scheduler_address).out
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) > 0
    assert output == f"{gm.study(plan, replications=2, jobs=1).summary()}\n"


def test_command_refuses_conflicting_arguments(run, plan):
    run("study", plan, "--replications", "1", "--jobs", "1")
    shutil.copy("plan.sqlite", "before")
    for arguments, message in [
        ((plan, "--seed", "2"), "another design"),
        ((plan, "--store", plan), "must end in .sqlite"),
        ((plan, "--parameters", "plan.sqlite"), "never overwritten"),
        (("plan.sqlite", "--replications", "5"), "is a store"),
    ]:
        result = run("study", *arguments)
        assert (result.code, message in result.err) == (2, True)
    assert Path("plan.sqlite").read_bytes() == Path("before").read_bytes()


def test_interrupted_command_prints_resume_hint(run, plan, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("growthmix.studies.store.Store.add_records", interrupt)
    exit_info = run("study", plan, "--jobs", "1")
    assert (exit_info.code, "are in plan.sqlite, and the same command" in exit_info.err) == (130, True)
