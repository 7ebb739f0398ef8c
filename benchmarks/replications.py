"""The tables of docs/replications.md, from the stores of the three bundled studies.

python benchmarks/replications.py [STORE_DIRECTORY]
"""

import sys
from pathlib import Path

import pandas as pd

import growthmix as gm
from growthmix.studies.papers import lee_harring, sijbrandij

METHODS = ["listwise", "FIML", "MI", "Bayes", "two-stage"]
ROWS = ["complete ML", "complete Bayes", *METHODS]
SLOPES_AND_PSI = ["c1.time", "c2.time", "var(Intercept)", "var(time)", "cov(Intercept,time)"]
ALL_PARAMETERS = ["c1.Intercept", "c2.Intercept", *SLOPES_AND_PSI, "resid", "c1.share"]
CRITERION_CHOICES = [
    ("aic", "free"),
    ("abic", "free"),
    ("bic", "free"),
    ("bic", "1C"),
    ("entropy", "2A"),
    ("entropy", "2C"),
]
# Lee and Harring's Tables 4 to 7 in hundredths, with the rows in the order of ROWS, or by rising distance.
TABLE_4 = [[48, 63, 79, 77], [82, 90, 90, 91], [28, 40, 57, 67], [39, 52, 66, 75], [67, 79, 85, 89]]
TABLE_4 += [[90, 90, 84, 82], [89, 89, 84, 81]]
TABLE_5 = [[51, 54, 57, 62], [54, 58, 64, 68], [51, 53, 57, 60], [51, 53, 56, 60], [52, 54, 57, 61]]
TABLE_5 += [[53, 57, 62, 66], [52, 54, 56, 60]]
TABLE_6 = [[-25, 14, -5, -19, -20], [-4, 3, 8, -4, -6], [-25, 14, -19, -12, -45], [-26, 21, -6, -16, -26]]
TABLE_6 += [[-21, 14, -9, -25, 11], [-6, 3, 10, 0, -19], [-9, 5, 7, -6, -4]]
TABLE_7 = [[6, -4, -22, 16, -21, -14, 21, -1, -5], [4, -2, -18, 10, -16, -10, -4, -1, -3]]
TABLE_7 += [[2, 0, -16, 10, 2, -11, -36, -1, -1], [0, 2, -13, 10, 21, -12, -48, 0, 3]]


def format_number(value, digits=2):
    return "" if pd.isna(value) else f"{value:z.{digits}f}".replace("0.", ".", abs(value) < 1)


def print_table(title, study, measure, rows, columns, published=None, digits=2, **options):
    """Print a table with the paper's values in brackets, and the range of its Monte Carlo errors."""
    values, errors = (study.table(measure + suffix, rows, columns, **options) for suffix in ("", "_mcse"))
    text = values.map(format_number, digits=digits)
    if published:
        text += pd.DataFrame(published, values.index, values.columns).map(
            lambda value: f" ({format_number(value / 100)})"
        )
    print(
        f"\n{title}; errors {errors.min(axis=None):.3f} to {errors.max(axis=None):.3f}\n\n{gm.export(text)}"
    )


def print_protocol_tables(study):
    paper = study.where(analysis=ROWS)
    print_table("Table 4", paper, "counted", "analysis", "n", TABLE_4)
    print_table("Table 5", paper, "accuracy", "analysis", "distance", TABLE_5)
    print_table("Table 6", paper, "relative_bias", "analysis", "parameter", TABLE_6, parameter=SLOPES_AND_PSI)
    methods = study.where(analysis=METHODS)
    print_table(
        "Table 7", methods, "relative_bias", "distance", "parameter", TABLE_7, parameter=ALL_PARAMETERS
    )
    print_table("SE/SD", paper, "se_sd", "analysis", "parameter", parameter=SLOPES_AND_PSI)
    priors = study.where(analysis=["complete Bayes", "diffuse prior", "data prior"])
    print_table("Priors", priors, "relative_bias", "analysis", "parameter", parameter=SLOPES_AND_PSI)
    for measure in ("counted", "accuracy"):
        effects = methods.eta_squared(measure).query("p < 0.05 and eta2_cells >= 0.06")
        print(f"\nEffects on {measure}\n\n{gm.export(effects[['eta2_cells']], digits=2)}")


def print_default_tables(study):
    fiml = study.where(analysis="FIML").performance("n", fits="all")[["converged", "boundary", "accuracy"]]
    print(f"\nFIML\n\n{gm.export(fiml.T.map(format_number, digits=3))}")
    print(f"\nConverged\n\n{gm.export(study.table('converged').map(format_number))}")
    print_table("Accuracy", study, "accuracy", "analysis", ["mechanism", "distance"], fits="all")
    print_table("Coverage", study, "coverage", "analysis", "parameter", parameter=SLOPES_AND_PSI, fits="all")
    print(
        "\nBest possible:",
        [format_number(lee_harring.create_population(d).accuracy()) for d in study.factors["distance"]],
    )


def print_structure_tables(study):
    print_table("Recovered", study, "recovered", "setting", "analysis", fits="all")
    print_table("Accuracy", study, "accuracy", "setting", "analysis", digits=3, fits="all")
    print_table("Negative variances", study, "negative_variance", "setting", "analysis", fits="recovered")
    means = [f"c{k}.{term}" for term in ("Intercept", "time") for k in (1, 2, 3)]
    bias = study.where(scenario=1).table(
        "relative_bias", ["setting", "analysis"], "parameter", parameter=means, fits="recovered"
    )
    print(f"\nBias\n\n{gm.export(bias.abs().mean(axis=1).unstack().map(format_number))}")
    selections = study.choices("setting", among=sijbrandij.STRUCTURES)
    rates = {
        f"{name}: {var}": selections[f"picks {var}"].xs(name, level="criterion")
        for name, var in CRITERION_CHOICES
    }
    print(f"\nChoices\n\n{gm.export(pd.DataFrame(rates).map(format_number))}")
    accuracy = study.table("accuracy", ["setting", "scenario"], "analysis", fits="all")
    differences = accuracy["auto"] - accuracy[list(sijbrandij.STRUCTURES)].max(axis=1)
    print(
        f"\nauto minus the best structure\n\n{gm.export(differences.unstack().map(format_number, digits=3))}"
    )


def main(store_directory="."):
    for name, tables in (
        ("lee-harring-protocol", print_protocol_tables),
        ("lee-harring", print_default_tables),
        ("sijbrandij", print_structure_tables),
    ):
        if (store := Path(store_directory, f"{name}.sqlite")).exists():
            tables(gm.load_study(store))


if __name__ == "__main__":
    main(*sys.argv[1:])
