"""The overhead of the study runner, and the speedup of a second worker.

python benchmarks/runner.py [REPLICATIONS]

Times are elapsed, from the call to its return: checks, simulation, scoring, the store and starting workers.
"""

import sys
import tempfile
import time
from pathlib import Path

import growthmix as gm
from growthmix.studies.papers import lee_harring

CONDITIONS = {"n": [100, 200, 500, 1000], "missing": [0.2]}
STUDIES = {
    "one FIML fit to each data set": ({"FIML": {}}, 5),
    "FIML, listwise and Bayes": (
        {"FIML": {}, "listwise": {"missing": "listwise"}, "Bayes": {"method": "bayes"}},
        1,
    ),
}


def time_study(analyses, replications, jobs):
    with tempfile.TemporaryDirectory() as directory:
        options = {"replications": replications, "jobs": jobs, "store": Path(directory, "study.sqlite")}
        start_time = time.perf_counter()
        result = gm.study(lee_harring.create_population(2.0), CONDITIONS, analyses, seed=1, **options)
        return time.perf_counter() - start_time, result.fits["seconds"].sum()


def main(replications=25):
    print("| Study | Time of the fits | Added by the runner | Two workers |\n|---|---|---|---|")
    for name, (analyses, multiplier) in STUDIES.items():
        serial, fit_seconds = time_study(analyses, multiplier * replications, 1)
        parallel, _ = time_study(analyses, multiplier * replications, 2)
        print(
            f"| {name} | {fit_seconds:.1f} s | {serial / fit_seconds - 1:.1%} | "
            f"{serial / parallel:.2f} times as fast |"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
