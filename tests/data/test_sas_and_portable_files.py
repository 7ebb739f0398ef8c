"""SAS data sets and SPSS portable files.

pyreadstat cannot write .sas7bdat, so R's haven wrote simulated.sas7bdat:

    haven::write_sas(data.frame(id = c(1, 1, 2), sex = c("f", "f", "m"), y = c(1.5, NA, -2)), path)
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import growthmix as gm

EXPECTED = pd.DataFrame({"id": [1, 1, 2], "sex": ["f", "f", "m"], "y": [1.5, np.nan, -2]})
SAS_PATH = Path(__file__).with_name("simulated.sas7bdat")


def test_sas7bdat_is_read():
    pd.testing.assert_frame_equal(gm.read(SAS_PATH), EXPECTED)
    assert gm.read(SAS_PATH, na=[-2])["y"].count() == 1


def test_por_column_names_are_uppercase(tmp_path):
    pyreadstat.write_por(EXPECTED, tmp_path / "d.por")
    pd.testing.assert_frame_equal(gm.read(tmp_path / "d.por"), EXPECTED.rename(columns=str.upper))


@pytest.mark.parametrize("suffix", ["sas7bdat", "por"])
def test_truncated_file_is_rejected(tmp_path, suffix):
    pyreadstat.write_por(EXPECTED, tmp_path / "complete.por")
    complete_path = SAS_PATH if suffix == "sas7bdat" else tmp_path / "complete.por"
    (tmp_path / f"truncated.{suffix}").write_bytes(complete_path.read_bytes()[:300])
    with pytest.raises(gm.DataError, match="cannot be read"):
        gm.read(tmp_path / f"truncated.{suffix}")
