"""The sampler through gm.fit, with its defaults: the smallest bulk effective size, warm-up included.

Run by itself, it gives the time and peak memory for many simulated subjects:

python benchmarks/speed_bayes.py [SUBJECTS]
"""

import resource
import sys
import time
from pathlib import Path

import growthmix as gm
from jobs import Job, read_reference_data


def create_job(data, classes, var, peer):
    def run(seed):
        formula = f"y ~ time | class({classes})"
        fit = gm.fit(formula, read_reference_data(data), var=var, method="bayes", threads=1, seed=seed)
        assert fit.converged
        return float(fit.params["ess"].min())

    return Job(f"`{data}.csv`, K = {classes}, `{var}`, Bayes", run, f"{peer}-{data}", repeats=11)


JOBS = [
    create_job("two", 2, "equal", "stan"),
    create_job("three", 3, "free", "stan"),
    create_job("two", 2, "equal", "jags"),
]


def main(subjects=100_000):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import simulated

    data, start_time = simulated.three(subjects)[["id", "time", "y"]], time.process_time()
    fit = gm.fit("y ~ time | class(3), var='free'", data, method="bayes")
    fit_end_time = time.process_time()
    fit.summary()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    print(
        fit,
        f"{fit_end_time - start_time:.0f} CPU s, and {time.process_time() - fit_end_time:.0f} for the "
        f"summary; {peak} MB",
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
