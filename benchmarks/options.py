"""The time of each option at 100 starts relative to the model without it, and the speedup of two threads.

python benchmarks/options.py
"""

import statistics
import sys
import time
import warnings
from pathlib import Path

import growthmix as gm

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import simulated

GMM_FORMULA, LCGA_FORMULA = "y ~ time | class(3)", "y ~ time + (0 | id) | class(3)"
OPTIONS = [
    (GMM_FORMULA, {"fix": {"c1.var(time)": 0}}),
    (GMM_FORMULA, {"equal": [["c*.var(Intercept)"], ["c*.var(time)"]]}),
    (GMM_FORMULA, {"psi": "proportional"}),
    (GMM_FORMULA, {"admissible": False}),
    (GMM_FORMULA, {"scores": "free"}),
    (GMM_FORMULA, {"cor": "ar1"}),
    (LCGA_FORMULA, {"cor": "ar1"}),
    (LCGA_FORMULA, {"cor": "cs"}),
    (LCGA_FORMULA, {"cor": "toeplitz"}),
    (LCGA_FORMULA, {"cor": "unstructured"}),
    (GMM_FORMULA, {"known": "group"}),
    (GMM_FORMULA, {"weights": "size"}),
    (GMM_FORMULA, {"cluster": "site"}),
    (GMM_FORMULA, {"missing": "class-dependent"}),
]


def time_fit(formula, data, clock=time.process_time, **options):
    times = []
    for seed in range(3):
        start_time = clock()
        gm.fit(formula, data, seed=seed, **{"starts": 100, "threads": 1} | options)
        times.append(clock() - start_time)
    return statistics.median(times)


def main():
    warnings.simplefilter("ignore", gm.GrowthMixWarning)
    data = simulated.three(1000, seed=5).eval("size = 1 + id % 3").eval("site = id % 50")
    data["group"] = data["true_class"].where(data["id"] % 10 == 0)
    baseline = {
        (f, var): time_fit(f, data, var=var) for f in (GMM_FORMULA, LCGA_FORMULA) for var in ("equal", "free")
    }
    for formula, options in OPTIONS:
        by_class = {"fix", "equal"} & options.keys()
        ratios = {
            var: round(time_fit(formula, data, var=var, **options) / baseline[formula, var], 1)
            for var in (["free"] if by_class else ["equal", "free"])
        }
        print(formula, options, ratios, flush=True)
    large = simulated.three(15_000, seed=5)
    serial_seconds, parallel_seconds = (
        time_fit(GMM_FORMULA, large, time.perf_counter, var="free", starts=200, threads=n) for n in (1, 2)
    )
    print(
        f"15,000 subjects, 200 starts: {serial_seconds:.2f} s on one thread, {parallel_seconds:.2f} s on "
        f"two, a speedup of {serial_seconds / parallel_seconds:.2f}"
    )


if __name__ == "__main__":
    main()
