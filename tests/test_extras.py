import json

import pytest

from growthmix.support.errors import GrowthMixError
from growthmix.support.extras import import_optional


def test_installed_package_is_returned():
    assert import_optional("json", "files", "Reading") is json


def test_missing_package_error_has_install_command():
    with pytest.raises(GrowthMixError, match=r'Plotting needs absent_package.*pip install "\.\[plot\]"'):
        import_optional("absent_package.pyplot", "plot", "Plotting")
