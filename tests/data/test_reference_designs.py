import re

import pandas as pd

from growthmix.data.design import build_design
from growthmix.formula import parse
from reference_cases import CASES


def extract_term_names(params, pattern):
    names = (re.sub(r"^c\d+\.", "", name) for name in params)
    return {match[1] for name in names if (match := re.fullmatch(pattern, name))}


def test_reference_subject_counts_and_column_names(reference):
    for case in CASES:
        design = build_design(
            parse(case["formula"], **case["options"]), pd.read_csv(reference / case["data"])
        )
        coding, params = design.coding, case["expected"].get("params")
        assert design.n_subjects == case["expected"]["n_subjects"], case["name"]
        if not params:
            continue
        fixed = extract_term_names(params, r"(?!var\(|cov\(|member\(|resid|score\[|share|rho)(.*)")
        assert fixed == set(coding.x_names), case["name"]
        assert extract_term_names(params, r"var\((.*)\)") == set(coding.z_names), case["name"]
        assert extract_term_names(params, r"member\((.*)\)") in (set(), set(coding.g_names)), case["name"]
        assert extract_term_names(params, r"resid\[(.*)\]") in (set(), set(coding.occasions or ())), case[
            "name"
        ]
