"""Condition keys, seeds, and fingerprints that detect changes to a study's design.

Stores hold these values, so the descriptions that are hashed here are part of the store format.
"""

import dataclasses
import dis
import hashlib
import inspect
import json
import sys
from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager
from enum import Enum
from functools import cached_property, partial
from pathlib import Path
from types import FunctionType, LazyImportType, ModuleType
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from growthmix.formula import Spec
from growthmix.results.fit import FitResult
from growthmix.simulation.population import Population
from growthmix.studies.analyses import Procedure
from growthmix.studies.conditions import Label
from growthmix.studies.source import describe_source, walk_code

NO_USER_CODE = ""
_LIBRARIES = {"growthmix", *sys.stdlib_module_names}
_SPECIAL_METHODS = ("__init__", "__call__")  # other special attributes vary with Python's version
_PRE_RUN_HASHES: dict[str, str] = {}  # hash of values after a run in this process -> hash before that run
# The bundled designs' functions, and their identifiers in stores.
_STORED_NAMES = {
    "_fit_ml": "_ml",
    "_fit_imputed": "_imputed",
    "_fit_bayes": "_bayes",
    "_is_acceptable": "_acceptable",
}


class Fingerprint(msgspec.Struct, frozen=True):
    """The hashes that identify an analysis or the data of a condition.

    Attributes
    ----------
    values : str
        The hash of its options and of the variables that its functions read.
    source : str or None
        The hash of its functions' syntax trees; `NO_USER_CODE` if it has no code but growthmix's;
        None if a function's source is unavailable.
    """

    values: str
    source: str | None


def format_condition_key(labels: Mapping[str, Label]) -> str:
    """Return a key that is independent of the order of the factors, and equal for 100 and 100.0."""
    values = {name: label if isinstance(label, str) else float(label) for name, label in labels.items()}
    return json.dumps(values, sort_keys=True)


def derive_seed(*identity: str | int) -> int:
    """Return a seed that depends only on ``identity``."""
    return int(_hash_json(identity)[:15], 16)


def compute_fingerprint(value: Any) -> Fingerprint:
    """Return a fingerprint that is equal in every process and under every Python version."""
    describer = _Describer()
    values = _hash_json(describer.describe(value, frozenset()))
    return Fingerprint(_PRE_RUN_HASHES.get(values, values), _hash_sources(describer.sources))


def combine_fingerprints(fingerprints: Mapping[str, Fingerprint]) -> Fingerprint:
    """Return one fingerprint for several, independent of their order."""
    pairs = sorted(fingerprints.items())
    sources = [fingerprint.source for _, fingerprint in pairs if fingerprint.source != NO_USER_CODE]
    return Fingerprint(_hash_json([(key, value.values) for key, value in pairs]), _hash_sources(sources))


@contextmanager
def preserve_fingerprints(values: Iterable[Any]) -> Generator[None]:
    """Exclude mutations of ``values`` within the block, such as to a counter, from later fingerprints."""
    before = [(value, compute_fingerprint(value).values) for value in values]
    try:
        yield
    finally:
        for value, original in before:
            _PRE_RUN_HASHES[_hash_json(_Describer().describe(value, frozenset()))] = original


class _Describer:
    """Converts objects to JSON values, and collects the syntax trees of their functions in ``sources``."""

    def __init__(self) -> None:
        self.sources: list[Any] = []

    def describe(self, value: Any, ancestors: frozenset[int]) -> Any:
        """``ancestors`` holds the ids of the enclosing objects, to stop at reference cycles."""
        if isinstance(value, str | int | float | None):
            return value
        if id(value) in ancestors:
            return "itself"
        parts = self._get_parts(value.resolve() if isinstance(value, LazyImportType) else value)
        if isinstance(parts, list | tuple):
            return [self.describe(part, ancestors | {id(value)}) for part in parts]
        return parts

    def _get_parts(self, value: Any) -> Any:
        """Return a list of the objects that make up ``value``, or a string."""
        match value:
            case list() | tuple():
                return value
            case Mapping():
                return sorted(((str(name), item) for name, item in value.items()), key=lambda pair: pair[0])
            case set() | frozenset():
                return sorted(map(repr, value))
            case np.ndarray() | np.generic():
                return [value.tolist()]
            case pd.DataFrame() | pd.Series():
                return _hash_table(pd.DataFrame(value))
            case Spec():
                return [value.text, value.options.get_specified()]
            case Population() | FitResult():
                return [value.model.spec, value.params]
            case Procedure(model, rules):
                settings = {
                    "complete": rules.complete,
                    "accept": rules.accept,
                    "replace": rules.replace,
                    "align": rules.align,
                }
                return ["Procedure", {"model": model, "rules": ["Rules", settings]}]
            case partial():
                return [value.func, value.args, value.keywords]
            case FunctionType():
                return self._get_function_parts(value)
            case staticmethod(__func__=function) | classmethod(__func__=function):
                return [function]
            case property(fget=function) | cached_property(func=function):
                return [function]
            case Enum():
                self.sources.append(type(value).__name__)
                return [value.name, value.value]
            case type() if _is_user_module(value.__module__):
                self.sources.append(value.__name__)
                return [value.__name__, value.__bases__, _get_class_attributes(value)]
            case _ if callable(value) and not isinstance(value, type):
                self.sources.append("callable")
        return _get_object_parts(value)

    def _get_function_parts(self, function: FunctionType) -> list[Any]:
        """Record the source, and return the defaults and variables. Library functions count by name."""
        module = str(function.__globals__.get("__name__"))
        if module.partition(".")[0] == "growthmix":
            return [_STORED_NAMES.get(function.__name__, function.__name__)]
        if module.partition(".")[0] in _LIBRARIES:
            self.sources.append(function.__name__)
            return _get_wrapped(function)
        self.sources.append(describe_source(function.__code__))
        return [function.__defaults__, function.__kwdefaults__, _get_variables(function)]


def _get_wrapped(function: Any) -> list[Any]:
    """Return the user's function behind a decorator such as `functools.cache`, as a list of one or none."""
    wrapped = inspect.unwrap(function)
    return [wrapped] if wrapped is not function and _is_user_module(wrapped.__module__) else []


def _get_object_parts(value: Any) -> Any:
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if isinstance(value, type) or inspect.ismodule(value):
        return value.__name__
    if inspect.isroutine(value) or isinstance(value, np.ufunc):
        return _get_wrapped(value) or getattr(value, "__name__", None) or type(value).__name__
    if dataclasses.is_dataclass(value):
        return [type(value), {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}]
    if callable(value):
        return [type(value), type(value).__call__, getattr(value, "__dict__", None)]
    if _is_user_module(type(value).__module__) and hasattr(value, "__dict__"):
        return [type(value), vars(value)]
    return type(value).__name__ if " at 0x" in repr(value) else repr(value)


def _get_class_attributes(cls: type) -> dict[str, Any]:
    """Return the attributes of a class, without those that Python generates."""
    special = ("__call__",) if dataclasses.is_dataclass(cls) else _SPECIAL_METHODS
    return {
        name: value
        for name, value in vars(cls).items()
        if name in special or not (name[0] == name[-1] == "_" or name.startswith("_abc_"))
    }


def _get_variables(function: FunctionType) -> dict[str, Any]:
    """Return the global and nonlocal variables that ``function`` or its nested functions read."""
    codes, scope = list(walk_code(function.__code__)), function.__globals__
    names = {i.argval for code in codes for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"}
    variables = {name: scope[name] for name in names if name in scope}
    variables |= inspect.getclosurevars(function).nonlocals
    for name, value in variables.items():
        variables[name] = value = value.resolve() if isinstance(value, LazyImportType) else value
        if isinstance(value, FunctionType) and value.__module__ != function.__module__:
            variables[name] = value if _is_user_module(value.__module__) else value.__name__
        elif isinstance(value, ModuleType) and _is_user_module(value.__name__):
            used = {attribute for code in codes for attribute in code.co_names} & vars(value).keys()
            variables[name] = {attribute: getattr(value, attribute) for attribute in used}
    return variables


def _is_user_module(name: str | None) -> bool:
    """Whether the module is a script, a notebook or a local module, as opposed to an installed library."""
    directories = set(Path(getattr(sys.modules.get(str(name)), "__file__", None) or "").parts)
    return (
        str(name).partition(".")[0] not in _LIBRARIES and not {"site-packages", "dist-packages"} & directories
    )


def _hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _hash_sources(sources: list[Any]) -> str | None:
    return None if None in sources else _hash_json(sources) if sources else NO_USER_CODE


def _hash_table(table: pd.DataFrame) -> str:
    """Numbers are hashed in single precision, so that rounding differences between machines are ignored."""
    columns = (c.to_numpy(np.float32) if c.dtype.kind in "fiub" else c.astype(str) for _, c in table.items())
    hasher = hashlib.sha256(repr(list(table.columns)).encode())
    for column in columns:
        hasher.update(column.tobytes() if isinstance(column, np.ndarray) else repr(column.tolist()).encode())
    return hasher.hexdigest()
