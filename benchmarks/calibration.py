"""Simulation-based calibration of the sampler, with and without an error injected into one conditional.

python benchmarks/calibration.py [REPLICATIONS]
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from sampler_calibration import SCENARIOS, Calibration, compute_uniformity_p_values


def print_uniformity(name, calibration, replications):
    p = compute_uniformity_p_values(calibration.ranks(replications))
    print(f"{name}: smallest adjusted p of {len(p)} quantities {p.min():.2g} ({p.idxmin()})", flush=True)


def main(replications=400):
    for scenario in SCENARIOS:
        print_uniformity(scenario, Calibration(scenario), replications)
    for extra_df in (10, 30):
        faulty = Calibration("named priors")
        faulty.inject_df_error(extra_df)
        print_uniformity(f"inverse-Wishart df too high by {extra_df}", faulty, replications)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
