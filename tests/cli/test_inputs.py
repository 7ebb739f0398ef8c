import pandas as pd
import pytest

import growthmix as gm

FORMULA = "y ~ time + (1 | id)"


@pytest.fixture
def wide(data):
    """The simulated data in wide form, with ids that differ from the row numbers."""
    return data.pivot(index="id", columns="time", values="y").add_prefix("y").iloc[::-1]


@pytest.mark.parametrize("file_name", ["u.csv", "u.xlsx"])
@pytest.mark.parametrize("flags", [[], ["--wide", "y"]])
def test_unused_columns_are_not_validated(run, data, wide, file_name, flags):
    frame = wide.assign(time="1.5 h").reset_index() if flags else data
    frame = frame.assign(lab=[">200", "#REF!", "=1+1", *["7.5"] * (len(frame) - 3)], record_id="1.2346E+17")
    frame = pd.concat([frame, frame["lab"]], axis=1)
    (frame.to_csv if file_name.endswith("csv") else frame.to_excel)(file_name, index=False)
    output = run("fit", file_name, FORMULA, "--json", *flags).json
    assert output["loglik"] == pytest.approx(gm.fit(FORMULA, data).loglik)


def test_columns_of_every_formula_are_validated(run, data):
    data.assign(lab=["<5", *["7.5"] * (len(data) - 1)]).to_csv("u.csv", index=False)
    assert "line 2: '<5' in column 'lab'" in run("select", "u.csv", "y ~ time", "y ~ time + lab").err


@pytest.mark.parametrize("name", ["Subject", "child_id", "nr"])
def test_wide_assignments_use_the_id_column(run, data, wide, name):
    wide.rename_axis(name).to_csv("w.csv")
    result = run("fit", "w.csv", FORMULA, "--wide", "y", "--assignments", "a.csv")
    assert repr(name) in result.err
    assert pd.read_csv("a.csv")["id"].tolist() == wide.dropna(how="all").index.tolist()


def test_ambiguous_ids_are_rejected_only_if_written(run, wide):
    wide.assign(code=wide.index * 2).rename_axis("nr").to_csv("w.csv")
    arguments = ["fit", "w.csv", "y ~ time", "--wide", "y"]
    assert run(*arguments).code == 0
    assert "'nr', 'code'. Give --id" in run(*arguments, "--assignments", "a.csv").err


@pytest.mark.parametrize("flags", [[], ["--wide", "y"]])
def test_composite_ids_are_written(run, data, wide, flags):
    frame = wide.reset_index() if flags else data
    frame.assign(site=frame["id"] % 2, id=frame["id"] // 2).to_csv("s.csv", index=False)
    result = run("fit", "s.csv", "y ~ time", "--id", "site,id", "--assignments", "a.csv", *flags)
    assert result.code == 0, result.err
    assignments = pd.read_csv("a.csv")
    assert set(2 * assignments["id"] + assignments["site"]) == set(data.dropna()["id"])
