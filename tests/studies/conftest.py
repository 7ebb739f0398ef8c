import pytest

import growthmix as gm


@pytest.fixture(scope="session")
def params():
    """Class 1 has the higher mean, so every fit must be relabeled."""
    means = {"Intercept": [5, 0], "time": [0, 1], "c1.share": 0.7}
    return means | {"var(Intercept)": 1, "var(time)": 0.1, "resid": 1}


@pytest.fixture(scope="session")
def population(params):
    return gm.Population("y ~ time | class(2)", params, times=[0, 1, 2, 3])
