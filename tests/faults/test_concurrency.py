"""Threads and forked workers give the serial results."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

import growthmix as gm
import simulated
from growthmix.core.running import resolve_thread_count
from growthmix.estimation.ml import build_models
from growthmix.estimation.search import maximize_likelihood

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")

OPTIONS = [
    {"var": "free", "starts": 12},
    {"var": "equal", "cor": "ar1", "starts": 12},
    {"var": "equal", "method": "bayes", "warmup": 40, "draws": 20},
    {"var": "equal", "missing": "mi", "imputations": 3, "starts": 12},
]


def fit_estimates(number, threads=2):
    return gm.fit("y ~ time | class(2)", simulated.two(150), threads=threads, **OPTIONS[number]).estimates


@pytest.fixture(scope="module")
def serial():
    return [fit_estimates(number, threads=1) for number in range(len(OPTIONS))]


def test_concurrent_fits_match_serial_results(serial):
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(fit_estimates, range(len(OPTIONS)))), serial)


def test_forked_workers_match_serial_results(serial, fit, forking):
    with forking.Pool(2) as pool:
        np.testing.assert_equal(pool.map_async(fit_estimates, range(len(OPTIONS))).get(600), serial)


def test_evaluator_is_thread_safe(fit):
    evaluator, (model,) = build_models(fit.members.design)

    def search(seed):
        best = maximize_likelihood(evaluator, model, starts=12, seed=seed).best
        return best.phi, evaluator.evaluate_subjects(model, best.phi, scores=best.jacobian).scores

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(search, range(4))), [search(seed) for seed in range(4)])


def test_fit_is_thread_safe(fit, data):
    def use_fit(shared):
        return str(shared.summary()), shared.classify(data).to_csv(), shared.bootstrap(4).estimates.to_csv()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(use_fit, [fit.update()] * 4)) == {use_fit(fit)}


def test_large_panel_is_thread_invariant():
    large = simulated.two(20_000)
    one, two = (gm.fit("y ~ time", large, starts=1, se="robust", threads=threads) for threads in (1, 2))
    assert one.params.equals(two.params)


def test_selection_is_thread_invariant(data):
    one, two = (
        gm.select("y ~ time | class(1:3)", data, var="equal", starts=8, bootstrap=4, threads=threads).table
        for threads in (1, 2)
    )
    assert one.equals(two)


def test_joblib_workers_divide_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    shares = joblib.Parallel(2)(joblib.delayed(resolve_thread_count)(None) for _ in range(2))
    assert shares == [max(joblib.cpu_count() // 2, 1)] * 2


@pytest.mark.skipif(bool(os.environ.get("GROWTHMIX_SANITIZED")), reason="threads are left running on purpose")
def test_python_exits_cleanly_while_a_daemon_thread_fits():
    script = """
import threading, time
import growthmix as gm
from growthmix.estimation.ml import build_models
from growthmix.estimation.search import maximize_likelihood

class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.5)

engine, (model,) = build_models(gm.fit("y ~ time | class(2), var='equal'", gm.example_data()).members.design)
threading.Thread(target=lambda: maximize_likelihood(engine, model, starts=10**6), daemon=True).start()
time.sleep(0.3)
gm.keeps_python_exiting = Slow()
"""
    done = subprocess.run([sys.executable, "-Wignore", "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
