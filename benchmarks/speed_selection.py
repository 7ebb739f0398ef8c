"""Model selection and the bootstrap test, timed against one lcmm search on the same file."""

import warnings

import growthmix as gm
from jobs import Job, read_reference_data

STRUCTURES = ["free", "1A", "1B", "1C", "2A", "2B", "2C"]


def run_selection(run: int) -> None:
    with warnings.catch_warnings(action="ignore", category=gm.GrowthMixWarning):
        gm.select(
            "y ~ time | class(1:5)",
            read_reference_data("three"),
            var=STRUCTURES,
            seed=run,
            threads=2,
            progress=False,
        )


def run_bootstrap(run: int) -> float | None:
    """Both fits and the test. The model is lcmm's."""
    options = {"var": "equal", "seed": run, "threads": 2, "progress": False}
    two, three = (gm.fit(f"y ~ time | class({k})", read_reference_data("three"), **options) for k in (2, 3))
    gm.lrt(two, three, "bootstrap", draws=999)
    return three.loglik


JOBS = [
    Job(
        "select: 1 to 5 classes by seven structures, with its tests",
        run_selection,
        "lcmm-three",
        threads=2,
        repeats=3,
    ),
    Job(
        "bootstrap test of 2 against 3 classes, 999 draws", run_bootstrap, "lcmm-three", threads=2, repeats=1
    ),
]
