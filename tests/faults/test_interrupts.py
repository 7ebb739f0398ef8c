"""SIGINT stops a long call within a second of CPU time, and the interpreter remains usable."""

import itertools
import os
import threading
import time

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
import simulated
from growthmix.cli import main

TWO_CLASS_FORMULA = "y ~ time | class(2), var='equal'"
MAX_DELAY_SECONDS = 60 if os.environ.get("GROWTHMIX_SANITIZED") else 1
MANY = 1_000_000


def repeat_call(function, *arguments, **options):
    for _ in itertools.count():
        function(*arguments, **options)


def many_parameters(data):
    columns = pd.DataFrame(np.random.default_rng(0).normal(size=(len(data), 150))).add_prefix("x")
    gm.fit(f"y ~ time + {' + '.join(columns)} | class(4), var='equal'", data.join(columns), starts=MANY)


CALLS = {
    "starts": lambda fit, data: gm.fit(TWO_CLASS_FORMULA, data, starts=MANY, threads=1),
    "starts on threads": lambda fit, data: gm.fit(TWO_CLASS_FORMULA, data, starts=MANY, threads=2),
    "many subjects": lambda fit, data: gm.fit(TWO_CLASS_FORMULA, simulated.two(100_000), starts=MANY),
    "many parameters": lambda fit, data: many_parameters(data),
    "long series": lambda fit, data: gm.fit(
        TWO_CLASS_FORMULA, simulated.two(300, visits=400), cor="toeplitz"
    ),
    "bayes": lambda fit, data: gm.fit(TWO_CLASS_FORMULA, data, method="bayes", draws=MANY, threads=2),
    "imputation": lambda fit, data: gm.fit(
        TWO_CLASS_FORMULA, data, missing="two-stage", imputations=(2, 5000), threads=2
    ),
    "select": lambda fit, data: gm.select("y ~ time | class(1:9)", data, starts=MANY, threads=2),
    "bootstrap test": lambda fit, data: gm.lrt(
        fit, fit.update("y ~ time | class(3)"), "bootstrap", draws=MANY, early_stop=False, threads=2
    ),
    "bootstrap intervals": lambda fit, data: fit.bootstrap(MANY, starts=MANY, threads=2),
    "cross-validation": lambda fit, data: gm.cross_validate(TWO_CLASS_FORMULA, data, starts=MANY),
    "three-step": lambda fit, data: repeat_call(fit.predictors, "x + arm", data),
}


@pytest.fixture
def interrupt(child, fit, data):
    """Interrupts a call, checks the delay and a later fit, and gives the exception that ended the call."""

    def run(call):
        def interrupted():
            try:
                call()
            except (KeyboardInterrupt, SystemExit) as stop:
                return (
                    stop,
                    time.process_time(),
                    threading.active_count(),
                    gm.fit(TWO_CLASS_FORMULA, data).loglik,
                )

        running = child(interrupted)
        sent = running.interrupt(after=0.5)
        stop, stopped, threads, loglik = running.result()
        assert stopped - sent < MAX_DELAY_SECONDS
        assert (threads, loglik) == (1, fit.loglik)
        return stop

    return run


@pytest.mark.parametrize("name", CALLS)
def test_sigint_stops_call(interrupt, fit, data, name):
    assert isinstance(interrupt(lambda: CALLS[name](fit, data)), KeyboardInterrupt)


def test_sigint_during_read_is_not_reported_as_invalid_file(interrupt, tmp_path):
    (tmp_path / "large.csv").write_text("id,time,y\n" + "1,2,0.123456789\n" * MANY)
    assert isinstance(interrupt(lambda: repeat_call(gm.read, tmp_path / "large.csv")), KeyboardInterrupt)


def test_sigint_exits_command_with_code_130(interrupt, data, tmp_path):
    data.to_csv(tmp_path / "data.csv", index=False)
    stop = interrupt(
        lambda: main(["fit", str(tmp_path / "data.csv"), TWO_CLASS_FORMULA, "--starts", str(MANY)])
    )
    assert (type(stop), stop.args) == (SystemExit, (130,))  # once Dask is imported, pickling loses `code`
