"""Imports of optional dependencies."""

import importlib
from types import ModuleType

from growthmix.support.errors import GrowthMixError


def import_optional(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or raise an error with the command that installs it.

    Parameters
    ----------
    module
        What to import, such as ``"matplotlib.pyplot"``.
    extra
        The extra of growthmix that provides it, such as ``"plot"``.
    purpose
        What needs it, as the start of a sentence, such as ``"Plotting"``.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise GrowthMixError(
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported ({error}). "
            f'Install it with: pip install ".[{extra}]" in a clone of growthmix.'
        ) from error
