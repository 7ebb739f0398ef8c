import json
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def panel():
    """Simulated, unbalanced data; figures.R makes them."""
    return pd.read_csv(Path(__file__).with_name("panel.csv"))


@pytest.fixture(scope="session")
def figures():
    """What lme4, nlme and lavaan make of the panel."""
    return json.loads(Path(__file__).with_name("figures.json").read_text())
