"""The command line with a non-Gaussian outcome."""

import pytest

from family_samples import FORMULA, fit_sample, simulate_sample


@pytest.mark.parametrize(
    ("family", "options"),
    [("censored", ["--bounds", "0,4"]), ("binomial", ["--trials", "trials"]), ("negbin", [])],
)
def test_select_matches_the_library(run, family, options):
    simulate_sample(family).to_csv("d.csv", index=False)
    result = run("select", "d.csv", FORMULA, "--family", family, "--starts", 4, *options)
    assert result.code == 0
    assert f"{fit_sample(family).bic:.1f}" in result.out
