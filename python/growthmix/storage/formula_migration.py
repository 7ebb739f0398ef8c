"""Preserves the meaning that a formula had in format 1, where it differs from R's and lme4's."""

from collections.abc import Mapping

from growthmix.formula import Spec
from growthmix.formula.functions import FORMAT1_FUNCTIONS, Function
from growthmix.formula.terms import format_term, list_summands
from growthmix.storage.schema import TermStateRecord


def migrate_formula(
    formula: str,
    random_columns: tuple[str, ...],
    term_states: list[dict[str, TermStateRecord]],
    functions: Mapping[str, Function] | None,
) -> str:
    """Return the equivalent formula, and mark in ``term_states`` the calls that keep format 1's rules.

    Format 1 made all columns before ``||`` uncorrelated, which is now written ``diag()``. Its logical columns
    need no conversion: they have no stored levels, so they remain numeric.
    """
    spec = Spec.from_dict({"formula": formula, "options": {}}, functions)
    structure, text = spec.structure, spec.text
    for variable in (structure.outcome, *structure.variables):
        for node in variable.walk():
            if node.args and node.value in FORMAT1_FUNCTIONS:
                for states in term_states:
                    states[node.text] = TermStateRecord(format1_rules=True)
    terms = [term for random in structure.random for term in random.terms.terms]
    if tuple(map(format_term, terms)) != random_columns:
        for _, node in list_summands(structure.right):
            if node.kind == "group" and node.args[0].is_operator("||"):
                effects, group = node.args[0].args
                text = text.replace(node.text, f"diag({effects.text} | {group.text})")
    return text
