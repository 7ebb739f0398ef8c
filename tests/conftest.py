import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    """The directory of other programs' results on real data, which is not distributed with the project."""
    directory = os.environ.get("GROWTHMIX_REFERENCE")
    if not directory:
        pytest.skip("GROWTHMIX_REFERENCE is not set")
    return Path(directory)
