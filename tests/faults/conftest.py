"""Fixtures that run a function in a forked process, to interrupt it or to limit its resources."""

import gc
import multiprocessing
import os
import signal
import sys
import time
import warnings
from pathlib import Path

import pytest

import growthmix as gm
import simulated

collect_ignore_glob = [] if sys.platform == "linux" else ["*"]


class ForkedCall:
    """Runs a function in a forked process."""

    def __init__(self, context, function):
        self._receiver, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=self._run, args=(function, sender))
        self.process.start()
        sender.close()

    @staticmethod
    def _run(function, sender):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        warnings.simplefilter("ignore")
        # Python drops a Ctrl-C that lands in the finalisers or collection hooks that other tests leave.
        gc.freeze()
        gc.callbacks.clear()
        try:
            sender.send(function())
        except Exception as error:
            sender.send(error)

    def cpu_time(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def interrupt(self, after):
        """Send SIGINT once the process has used ``after`` CPU seconds, and return its CPU time."""
        while self.cpu_time() < after and self.process.is_alive():
            time.sleep(0.01)
        os.kill(self.process.pid, signal.SIGINT)
        return self.cpu_time()

    def result(self):
        """What the function returned or raised. EOFError means that the process died."""
        assert self._receiver.poll(600), "the child hangs"
        return self._receiver.recv()


@pytest.fixture
def forking():
    if os.environ.get("GROWTHMIX_SANITIZED") == "thread":
        pytest.skip("ThreadSanitizer cannot follow a fork")
    return multiprocessing.get_context("fork")


@pytest.fixture
def child(forking):
    processes = []

    def start(function):
        processes.append(ForkedCall(forking, function))
        return processes[-1]

    yield start
    for forked in processes:
        forked.process.kill()
        forked.process.join()


@pytest.fixture
def capped(child):
    """Run a function with limits on additional megabytes and CPU seconds; return its result or exception."""
    if os.environ.get("GROWTHMIX_SANITIZED"):
        pytest.skip("the sanitisers need unlimited address space")
    import resource

    def run(function, megabytes=400, seconds=4):
        def run_with_limits():
            used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used_bytes + (megabytes << 20), resource.RLIM_INFINITY))
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
            return function()

        return child(run_with_limits).result()

    return run


@pytest.fixture(scope="session")
def data():
    return simulated.with_covariates(simulated.two(300))


@pytest.fixture(scope="session")
def fit(data):
    """A fit on two threads, made before any child is forked."""
    return gm.fit("y ~ time | class(2), var='equal'", data, threads=2)
