"""The formula language: parses text into an immutable `Spec`, and builds model matrices from its terms."""

from growthmix.formula.options import Options
from growthmix.formula.spec import Spec, parse

__all__ = ["Options", "Spec", "parse"]
