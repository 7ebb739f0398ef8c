"""Fits saved in format 1 keep the coding with which they were estimated."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import growthmix as gm

DIRECTORY = Path(__file__).with_name("format1")
STORED = json.loads((DIRECTORY / "expected.json").read_text())


@pytest.mark.parametrize("name", STORED["fits"])
def test_results_are_unchanged_after_loading_and_saving(name, tmp_path):
    expected, newdata = STORED["fits"][name], STORED["new"]
    migrated = gm.load(DIRECTORY / f"{name}.json")
    migrated.save(tmp_path / "fit.json")
    for fit in (migrated, gm.load(tmp_path / "fit.json")):
        assert fit.params.estimate.to_dict() == expected["params"]
        assert_allclose(fit.predict(newdata).c1, expected["predict"])
        assert_allclose(fit.forecast(newdata, newdata).estimate, expected["forecast"])
        assert ("diag(" in fit.formula) == name.startswith("double-bar")
