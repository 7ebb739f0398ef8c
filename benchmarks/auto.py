"""Classification accuracy of var="auto" and of each fixed structure, on small simulated samples.

python benchmarks/auto.py [SAMPLES]
"""

import sys

import numpy as np

import growthmix as gm
from growthmix.model.variance import NAMED_STRUCTURES
from growthmix.studies.papers import lee_harring

SCALES = np.array([1, 2, 3])
THREE_CLASS_PARAMS = {"Intercept": [0, 2, 4], "time": [0, -0.3, 0.3], "share": [0.5, 0.3, 0.2]}
THREE_CLASS_PARAMS |= {
    "var(Intercept)": 0.3 * SCALES,
    "cov(Intercept,time)": 0.02 * SCALES,
    "var(time)": 0.03 * SCALES,
}
THREE_CLASS_PARAMS |= {f"resid[{t}]": (0.2 + 0.05 * t) * SCALES for t in range(5)}


def main(samples=100):
    populations = {
        "Lee and Harring": lee_harring.create_population(2.0),
        "three classes": gm.Population("y ~ time | class(3)", THREE_CLASS_PARAMS, times=range(5)),
    }
    analyses = gm.Analysis(var=["auto", *NAMED_STRUCTURES], se="none")
    study = gm.study(
        lambda source: source,
        {"source": populations},
        analyses,
        n=100,
        missing=0.2,
        replications=samples,
        seed=1,
    )
    for measure in ("accuracy", "accuracy_mcse"):
        print(gm.export(study.table(measure, "source", "analysis", fits="all")))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
