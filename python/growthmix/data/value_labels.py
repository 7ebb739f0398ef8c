"""The value labels of SPSS, Stata and SAS files, which `growthmix.read` stores in a frame's ``attrs``."""

import re
from collections.abc import Mapping

import pandas as pd

from growthmix.data.columns import normalize_text
from growthmix.formula.options import MissingCodes

_NONRESPONSE = re.compile(
    r"^[\W\d]*((valid|legitimate|system|user|item|respondent)\W)?(refus(ed|al)?|missing|skip(ped)?|unknown)\b"
    r"|\b(declined? to|prefer(red)? not|inapp?(licable)?|(do|does|did) ?n(\W?|o)t (know|apply|answer|respond)"
    r"|not (applicable|asked|answered|ascertained|assessed|administered|available|collected|known|measured"
    r"|recorded|reported|stated|in universe)|no (answer|data|information)|non-?response"
    r"|keine angabe|weiss nicht|trifft nicht zu|verweigert|ne sait pas|no sabe|no contesta)\b"
    r"|^(dk|rf|n/?a|iap|niu|dk/\w+|no response)$"
)


def get_value_labels(frame: pd.DataFrame, name: str) -> Mapping[float, str]:
    """The labels of the column ``name``, by code."""
    labels: Mapping[float, str] = frame.attrs.get("value_labels", {}).get(name, {})
    return labels


def is_nonresponse_label(text: str) -> bool:
    """Whether a value label means that there is no answer, as "refused" and "don't know" do."""
    return _NONRESPONSE.search(normalize_text(text)) is not None


def mask_labelled_values(frame: pd.DataFrame, name: str, codes: MissingCodes) -> None:
    """Set to missing, in place, the values of the column ``name`` whose code or label is among ``codes``."""
    declared = {normalize_text(code) if isinstance(code, str) else code for code in codes}
    labels = get_value_labels(frame, name).items()
    if masked := [
        value for code, text in labels if {code, normalize_text(text)} & declared for value in (code, text)
    ]:
        frame[name] = frame[name].mask(frame[name].isin(masked))
