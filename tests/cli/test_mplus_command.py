import os
from pathlib import Path

import pandas as pd
import pytest

import growthmix as gm

MPLUS_INPUT = """
DATA: FILE = wide.csv;
VARIABLE: NAMES = id x y1-y5; USEVARIABLES = y1-y5; MISSING = ALL (-99); IDVARIABLE = id;
  CLASSES = c(2); AUXILIARY = x (R3STEP);
ANALYSIS: TYPE = MIXTURE;
MODEL: %OVERALL% i s | y1@0 y2@1 y3@2 y4@3 y5@4;
OUTPUT: TECH11 TECH14;
SAVEDATA: FILE = saved.dat; SAVE = CPROBABILITIES;
"""
BASE_ARGUMENTS = ("mplus", "m.inp", "--starts", 6)
pytestmark = pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning")


@pytest.fixture(autouse=True)
def write_input_files(run, data):
    wide = data.pivot(index=["id", "x"], columns="time", values="y")
    wide.to_csv("wide.csv", header=False, na_rep="-99")
    Path("m.inp").write_text(MPLUS_INPUT)


def test_json_contains_fit_call_and_analyses(run):
    output, model = run(*BASE_ARGUMENTS, "--bootstrap", 19, "--json").json, gm.from_mplus("m.inp")
    assert model.fit(starts=6).to_dict().items() <= output.items()
    assert output["call"] == model.call
    assert list(output["analyses"]) == ["tech11", "tech14", "r3step"]
    assert output["analyses"]["tech14"]["p"] == 0.05
    assert "starts=6" in " ".join(output["notes"])
    assert sorted(os.listdir()) == ["d.csv", "m.inp", "wide.csv"]


def test_no_bootstrap_skips_tech14_and_writes_outputs(run):
    assert list(run(*BASE_ARGUMENTS, "--no-bootstrap", "--json").json["analyses"]) == ["tech11", "r3step"]
    result = run(*BASE_ARGUMENTS, "--no-bootstrap", "--assignments", "a.csv", "--report", "r.html")
    order = [
        result.out.index(message) for message in ("gm.fit(", "TECH14 is skipped", "Fixed effects", "Rubin")
    ]
    assert (result.code, order) == (0, sorted(order))
    assert pd.read_csv("a.csv").columns.tolist() == ["id", "class", "c1", "c2"]
    assert Path("r.html").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--assignments", "wide.csv"], "never overwritten"),
        (["--data", "moved.csv", "--assignments", "wide.csv"], "never overwritten"),
        (["--data", "moved.csv", "--assignments", "moved.csv"], "never overwritten"),
        (["--data", "absent.dat"], "no file"),
        (["--no-bootstrap", "--bootstrap", "99"], "is for TECH14"),
    ],
)
def test_invalid_arguments_are_rejected(run, flags, message):
    Path("moved.csv").write_bytes(Path("wide.csv").read_bytes())
    result = run(*BASE_ARGUMENTS, *flags)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_one_class_model_reports_chi_square_test(run):
    Path("one.inp").write_text(
        MPLUS_INPUT[: MPLUS_INPUT.index("  CLASSES")] + "MODEL: i s | y1@0 y2@1 y3@2 y4@3 y5@4;"
    )
    expected = gm.from_mplus("one.inp").fit().goodness()
    assert run("mplus", "one.inp", "--json").json["analyses"] == {"goodness": expected.to_dict()}
    assert str(expected.summary()) in run("mplus", "one.inp").out
