"""Formats lists and formula terms as prose."""

from collections.abc import Iterable

from growthmix.formula.terms import Term, format_term
from growthmix.results.fit import FitResult


def join_words(items: Iterable[object], conjunction: str = "and") -> str:
    """Join ``items`` as in 'a, b and c'."""
    *leading, last = map(str, items)
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def describe_terms(terms: Iterable[Term]) -> str:
    return join_words([format_term(term) if term else "the intercept" for term in terms] or ["nothing"])


def describe_random_terms(fit: FitResult) -> str:
    return describe_terms(term for random in fit.model.spec.structure.random for term in random.terms.terms)


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def lowercase_first(text: str) -> str:
    return text[:1].lower() + text[1:]
