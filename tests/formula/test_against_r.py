"""Model matrices against R's, as stored by model_matrices.R."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from growthmix.data.design import build_design
from growthmix.formula import parse
from growthmix.storage.schema import TermStateRecord

R = json.loads(Path(__file__).with_name("model_matrices.json").read_text())


@pytest.mark.filterwarnings("ignore:.*is unreliable outside")
@pytest.mark.parametrize("terms", R["cases"])
def test_matrix_names_and_predictions_match_r(terms):
    expected = R["cases"][terms]
    design = build_design(parse(f"y ~ {terms} + (1 | id)", time="time"), R["data"])
    names = [name.replace("(Intercept)", "Intercept") for name in expected["names"]]
    # A contrast of the logical column f is named f.
    names = [
        name if name.replace("fTRUE", "fFALSE") in names else name.replace("fTRUE", "f") for name in names
    ]
    assert list(design.coding.x_names) == names
    np.testing.assert_allclose(design.X[design.rows.argsort()].ravel(), expected["X"], rtol=1e-10, atol=1e-12)
    states = msgspec.json.decode(json.dumps(design.coding.row_term_states), type=dict[str, TermStateRecord])
    saved = replace(design.coding, row_term_states=msgspec.to_builtins(states))
    np.testing.assert_allclose(
        saved.build_matrices(R["new"]).X.ravel(), expected["new"], rtol=1e-10, atol=1e-12
    )
