"""CPU time and peak memory for three Poisson classes with a random intercept and slope, at 8 visits.

python benchmarks/family_scaling.py SUBJECTS [STARTS]
"""

import resource
import sys
import time

import numpy as np
import pandas as pd

import growthmix as gm

CURVES = np.array([[-0.5, 0.0], [0.7, 0.2], [2.2, -0.15]])  # the intercept and slope of each class


def simulate_counts(subject_count):
    rng = np.random.default_rng(1)
    classes = rng.choice(3, subject_count, p=[0.5, 0.3, 0.2])
    intercepts, slopes = (
        (CURVES[classes] + rng.normal(0, [0.35, 0.05], (subject_count, 2))).repeat(8, axis=0).T
    )
    times = np.tile(np.arange(8.0), subject_count)
    counts = rng.poisson(np.exp(intercepts + slopes * times))
    return pd.DataFrame({"id": np.arange(subject_count).repeat(8), "time": times, "y": counts})


def main(subject_count, starts=None):
    data, start_time = simulate_counts(subject_count), time.process_time()
    fit = gm.fit(
        "y ~ time + (1 + time | id) | class(3)",
        data,
        family="poisson",
        psi="equal",
        starts=starts,
        threads=1,
        intervals="wald",
    )
    seconds, megabytes = (
        time.process_time() - start_time,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    )
    print(fit.params[["estimate", "se"]].round(4))
    node_count = fit.model.layout.outcome.node_counts[0]
    print(
        f"{subject_count:,} subjects, {fit.search.n_starts} starts, {node_count} nodes: "
        f"{seconds:.1f} s, {megabytes:.0f} MB, converged={fit.converged}"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
