"""R's ``poly``, ``bs``, ``ns`` and ``scale``. Each fills an empty ``state`` once, and then reuses it.

formulaic computes the polynomials, B-splines and scalings. Knots and ``ns`` are computed here: formulaic's
quantile knots include values outside the boundary knots, and its natural spline basis is not R's.
"""

from typing import Any

import numpy as np
lazy from formulaic import transforms
lazy from scipy.interpolate import BSpline

from growthmix.formula.values import (
    ArgumentError,
    TermState,
    as_boolean,
    as_constant,
    as_list,
    as_numbers,
    as_positive_integer,
)
from growthmix.support import limits
from growthmix.support.arrays import Floats


def compute_polynomial_basis(state: TermState, /, x: Any, degree: Any = 1, *, raw: Any = False) -> Floats:
    x, degree = _require_column(x), as_positive_integer(degree, "degree", limits.DEGREE)
    if not (raw := as_boolean(raw, "raw")) and not state and len(np.unique(x)) <= degree:
        raise ArgumentError(f"degree {degree} needs {degree + 1} distinct values, not {len(np.unique(x))}")
    recurrence = {name: dict(enumerate(values)) for name, values in state.items()}
    basis = np.asarray(transforms.poly(x, degree, raw, _state=recurrence))
    state.update({name: [float(values[k]) for k in sorted(values)] for name, values in recurrence.items()})
    return basis


def compute_b_spline_basis(
    state: TermState,
    /,
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: Any = False,
    Boundary_knots: Any = None,
) -> Floats:
    """``state["range"]`` is stored if the data extend beyond the boundary knots."""
    x, degree = _require_column(x), as_positive_integer(degree, "degree", limits.DEGREE)
    intercept = as_boolean(intercept, "intercept")
    if not state:
        state["knots"] = _select_knots(x, df, knots, Boundary_knots, degree + intercept)
        if x.min() < state["knots"][0] or x.max() > state["knots"][-1]:
            state["range"] = [float(min(x.min(), state["knots"][0])), float(max(x.max(), state["knots"][-1]))]
    lower, *interior, upper = state["knots"]
    columns = transforms.basis_spline(x, None, interior, degree, intercept, lower, upper, "extend")
    return np.column_stack(list(columns.values()))


def compute_natural_spline_basis(
    state: TermState,
    /,
    x: Any,
    df: Any = None,
    knots: Any = None,
    intercept: Any = False,
    Boundary_knots: Any = None,
) -> Floats:
    """Cubic B-splines, projected to have no curvature at the boundary knots and to be linear beyond them."""
    x, intercept = _require_column(x), as_boolean(intercept, "intercept")
    if not state:
        state["knots"] = _select_knots(x, df, knots, Boundary_knots, 1 + intercept)
    splines = BSpline(np.pad(state["knots"], 3, mode="edge"), np.eye(len(state["knots"]) + 2), 3)
    bounds = [state["knots"][0], state["knots"][-1]]
    clipped = np.clip(x, *bounds)
    basis = splines(clipped) + (x - clipped)[:, None] * splines(clipped, 1)
    rotation = np.linalg.qr(splines(bounds, 2)[:, 1 - intercept :].T, mode="complete").Q
    return np.asarray(basis[:, 1 - intercept :] @ rotation[:, 2:])


def scale_columns(state: TermState, /, x: Any, center: Any = True, scale: Any = True) -> Floats:
    """For a matrix ``x``, ``state["columns"]`` has the state of each column."""
    if isinstance(x, np.ndarray) and x.ndim == 2:
        states = zip(state.setdefault("columns", [{} for _ in x.T]), x.T, strict=True)
        return np.column_stack([scale_columns(*pair, center=center, scale=scale) for pair in states])
    x = _require_column(x)
    if not state:
        if len(observed := x[~np.isnan(x)]) < 2:
            raise ArgumentError("it needs a column with at least two values")
        arguments = {"center": center, "scale": scale}
        fitted: TermState = {}
        transforms.scale(
            observed,
            **{name: v if isinstance(v, bool) else as_constant(v, name) for name, v in arguments.items()},
            _state=fitted,
        )
        if fitted["scale"] == 0:
            raise ArgumentError("its scale is 0, as happens when the column is constant")
        state.update(origin=float(fitted["center"] or 0), unit=float(fitted["scale"] or 1))
    return np.asarray(transforms.scale(x, state["origin"], state["unit"]))


def _require_column(x: Any) -> Floats:
    numbers = as_numbers(x)
    if numbers.ndim == 0:
        raise ArgumentError("its first argument must be a column")
    return numbers


def _select_knots(x: Floats, df: Any, knots: Any, boundary: Any, min_df: int) -> list[float]:
    """The boundary and interior knots, in increasing order. ``min_df`` is the df without interior knots."""
    if not np.isfinite(x).all():
        raise ArgumentError("its first argument has values that are infinite or undefined")
    bounds = [float(x.min()), float(x.max())] if boundary is None else _sort_knots(boundary, "Boundary.knots")
    if len(bounds) != 2 or bounds[0] == bounds[1]:
        raise ArgumentError("it needs two different boundary knots, and a column that varies")
    if df is not None and knots is not None:
        raise ArgumentError("give df or knots, not both")
    interior = [] if knots is None else _sort_knots(knots, "knots")
    if df is not None:
        knot_count = as_positive_integer(df, "df", limits.COLUMNS) - min_df
        in_bounds = x[(x >= bounds[0]) & (x <= bounds[1])]
        if knot_count < 0 or len(in_bounds) == 0:
            raise ArgumentError(f"it needs df of at least {min_df}, and values between the boundary knots")
        interior = np.quantile(in_bounds, np.linspace(0, 1, knot_count + 2)[1:-1]).tolist()
    if interior and not (bounds[0] < interior[0] and interior[-1] < bounds[1]):
        raise ArgumentError(
            f"its knots {interior} must lie strictly between {bounds[0]:g} and {bounds[1]:g}; "
            "give other knots or a smaller df"
        )
    return [bounds[0], *interior, bounds[1]]


def _sort_knots(knots: Any, argument_name: str) -> list[float]:
    return sorted(as_constant(knot, f"each of {argument_name}") for knot in as_list(knots))
