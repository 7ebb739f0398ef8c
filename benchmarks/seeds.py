"""The number of seeds, of ten, for which the default search reaches each reference case's maximum.

python benchmarks/seeds.py
"""

import json
import warnings

import pandas as pd

import growthmix as gm
from jobs import get_reference_directory


def main():
    warnings.simplefilter("ignore", gm.GrowthMixWarning)
    reference_directory = get_reference_directory()
    for case in json.loads((reference_directory / "cases.json").read_text()):
        data, options = (
            pd.read_csv(reference_directory / case["data"]),
            {"family": "gaussian"} | case["options"] | {"se": "none", "threads": 1},
        )
        fits = [gm.fit(case["formula"], data, seed=seed, **options) for seed in range(10)]
        differences = [fit.loglik - case["expected"]["loglik"] for fit in fits]
        reached, converged = (
            sum(difference > -0.02 for difference in differences),
            sum(fit.converged for fit in fits),
        )
        print(
            f"{case['name']:42} {reached:2} reached, {converged:2} converged, {min(differences):+.4f} to "
            f"{max(differences):+.4f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
