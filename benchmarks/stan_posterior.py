"""Writes Stan's posterior means and SDs, which tests/bayes/test_bayes_stan.py compares with ours.

    python benchmarks/stan_posterior.py > tests/bayes/stan.json

GROWTHMIX_STAN names the executable that CmdStan makes of the peers' mixture.stan.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import arviz
import pandas as pd

from jobs import get_reference_directory

DRAWS = {"two": 12_000, "three": 6_000}


def sample_stan(data):
    reference_directory = get_reference_directory()
    with tempfile.TemporaryDirectory() as working_directory:
        script = reference_directory.parent / "peers" / "stan_data.py"
        subprocess.run(
            [sys.executable, script, reference_directory / "data" / f"{data}.csv", working_directory],
            check=True,
        )
        settings = f"sample num_warmup=500 num_samples={DRAWS[data]} data file=data.json init=init.json"
        command = [os.environ["GROWTHMIX_STAN"], *settings.split(), "random", "seed=1"]
        subprocess.run(command, cwd=working_directory, check=True, capture_output=True)
        return pd.read_csv(Path(working_directory, "output.csv"), comment="#")


def rename_parameters(draws):
    free, named = "scale.2.1" in draws, {}
    for k in range(1, draws.filter(like="share.").shape[1] + 1):
        for name, stan_name in (("Intercept", "intercept"), ("time", "slope"), ("share", "share")):
            named[f"c{k}.{name}"] = draws[f"{stan_name}.{k}"]
        if free or k == 1:
            prefix, level, slope = f"c{k}." * free, draws[f"scale.{k}.1"], draws[f"scale.{k}.2"]
            named[f"{prefix}var(Intercept)"], named[f"{prefix}var(time)"] = level**2, slope**2
            named[f"{prefix}cov(Intercept,time)"] = level * slope * draws[f"corr.{k}.2.1"]
            for t, (_, column) in enumerate(draws.filter(like=f"resid.{k}.").items()):
                named[f"{prefix}resid" + f"[{t}]" * free] = column
    return named


def summarize_draws(column):
    """The mean and the SD, each followed by its Monte Carlo standard error."""
    x = column.to_numpy()[None]
    values = x.mean(), arviz.mcse(x, method="mean"), x.std(ddof=1), arviz.mcse(x, method="sd")
    return [float(f"{value.item():.5g}") for value in values]


if __name__ == "__main__":
    summaries = {
        d: {name: summarize_draws(x) for name, x in rename_parameters(sample_stan(d)).items()} for d in DRAWS
    }
    print(json.dumps(summaries).replace("], ", "],\n  ").replace("}, ", "},\n "))
