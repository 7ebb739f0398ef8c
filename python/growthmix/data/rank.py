"""Detection of duplicate names and collinear columns in a model matrix."""

from collections.abc import Sequence

import numpy as np

from growthmix.support.arrays import Floats
from growthmix.support.errors import DataError

_RANK_TOLERANCE = 1e-11  # relative to the centred column norm; a cubic in calendar years has about 1e-7
_ROUNDING_TOLERANCE = 1e-15  # relative to the column norm before centring
_PRECHECK_ROWS = 256
_BLOCK_ROWS = 65_536


def check_column_rank(matrix: Floats, names: Sequence[str], description: str) -> None:
    """Raise a DataError unless ``matrix`` has full column rank. ``description`` names its terms."""
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise DataError(
            f"Two of the {description} would both be called {duplicate!r}. Rename a column or a level."
        )
    has_intercept = "Intercept" in names[:1]
    if len(names) <= has_intercept or _find_dependent_column(matrix[:_PRECHECK_ROWS], has_intercept) is None:
        return  # full rank on a subset of rows implies full rank
    if (dependency := _find_dependent_column(matrix, has_intercept)) is None:
        return
    name, spanning_names = names[dependency[0]], [names[index] for index in dependency[1]]
    if not spanning_names:
        raise DataError(
            f"Among the {description}, {name} is constant in the analysed rows"
            f"{', so it is collinear with the intercept' if has_intercept else ''}. Remove it."
        )
    raise DataError(
        f"The {description} are collinear: {name} is a linear combination of {', '.join(spanning_names)}"
        f"{' and the intercept' if has_intercept else ''} in the analysed rows. Remove one of them."
    )


def _find_dependent_column(matrix: Floats, has_intercept: bool) -> tuple[int, list[int]] | None:
    """The index of the first column in the span of earlier columns, and the indices of those columns."""
    columns = matrix[:, int(has_intercept) :]
    scale = np.maximum(np.maximum(columns.max(axis=0), -columns.min(axis=0)), 1e-300)  # prevents overflow
    centre = columns[0] + (columns - columns[0]).mean(axis=0) if has_intercept else 0.0
    r_factor = np.zeros((columns.shape[1], columns.shape[1]))
    for first_row in range(0, len(columns), _BLOCK_ROWS):
        block = (columns[first_row : first_row + _BLOCK_ROWS] - centre) / scale
        r_factor = np.asarray(np.linalg.qr(np.vstack([r_factor, block]), mode="r"))
    norms = np.linalg.norm(r_factor, axis=0)
    rounding_error = _ROUNDING_TOLERANCE * np.sqrt(len(columns))
    is_dependent = np.abs(np.diag(r_factor)) <= _RANK_TOLERANCE * norms + rounding_error
    if not is_dependent.any():
        return None
    column = int(np.argmax(is_dependent))
    contributions = (
        np.abs(np.linalg.solve(r_factor[:column, :column], r_factor[:column, column])) * norms[:column]
    )
    spanning_columns = np.flatnonzero(contributions > 1e-7 * norms[column] + rounding_error)
    return column + has_intercept, (spanning_columns + has_intercept).tolist()
