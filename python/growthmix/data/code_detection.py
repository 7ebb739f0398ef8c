"""Detection of undeclared missing-value codes from the distribution of a numeric column.

The candidates are the few lowest or highest distinct values. They are codes if the gap between them and the
remaining values exceeds a threshold, which is a multiple of the remaining values' range. The threshold is
lowest for conventional codes, and grows for a long tail and for a column with few distinct values.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from growthmix.support.arrays import Floats, Ints

_MAX_CANDIDATES = 9  # distinct values at each end of a column
_MAX_DISCRETE_VALUES = 12  # a column with no more distinct values may hold doses or scheduled times
_EXTREME_GAP = 100  # in ranges of the remaining values
_TAIL_FACTOR = 8  # the smallest gap, in lengths of the adjacent 5% tail
_MIN_FILL_VALUE = 1e30  # SAS, netCDF and GIS software fill with values near the floating-point maximum

_INTEGER_CODES = [
    *(10**digits - offset for digits in range(2, 13) for offset in (1, 2, 3)),
    *(digit * (10**digits // 9) for digits in range(2, 10) for digit in (7, 8)),
    *(2**bits - offset for bits in (15, 16, 31, 32, 63) for offset in (0, 1)),
]
_DECIMAL_CODES = [9.99, 9.999, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_POSITIVE_CODES = [*_INTEGER_CODES, *_DECIMAL_CODES, *np.float32(_DECIMAL_CODES).tolist(), 555, 666]
_CONVENTIONAL_CODES = frozenset(
    [*_POSITIVE_CODES, *(-code for code in _POSITIVE_CODES), -7, -8, -9, -111, -222, -333, -444]
)


def is_conventional_code(value: float) -> bool:
    """Whether ``value`` is commonly a missing-value code: -9, 98, 999, 99.9, an integer limit and so on."""
    return value in _CONVENTIONAL_CODES or abs(value) >= _MIN_FILL_VALUE


@dataclass(frozen=True)
class _Frequencies:
    """Distinct values in monotone order, and the number of rows that have each."""

    values: Floats
    counts: Ints

    def __getitem__(self, selection: slice) -> _Frequencies:
        return _Frequencies(self.values[selection], self.counts[selection])

    @property
    def value_range(self) -> float:
        return abs(float(self.values[-1] - self.values[0]))

    @property
    def tail_length(self) -> float:
        """The distance from the first value to the 5% quantile at that end, or to the fifth row."""
        cumulative = np.cumsum(self.counts)
        rank = min(max(0.05 * cumulative[-1], 5), cumulative[-1])
        return abs(float(self.values[np.searchsorted(cumulative, rank)] - self.values[0]))

    @property
    def is_discrete(self) -> bool:
        return len(self.values) <= _MAX_DISCRETE_VALUES

    @property
    def is_consecutive(self) -> bool:
        return len(self.values) > 1 and bool((np.abs(np.diff(self.values)) == 1).all())


@dataclass(frozen=True)
class CodeDetector:
    """Finds the missing-value codes in one column.

    Attributes
    ----------
    values : ndarray
        The column's non-missing values.
    units : ndarray
        The sampling unit of each value. A value is repeated if several units have it.
    fitted_range : list of float
        For new data, the lowest and highest value that the model was fitted to; otherwise empty.
    is_design_column : bool
        Whether the column holds times, waves or categories, in which only conventional codes are detected.
    """

    values: Floats
    units: Ints
    fitted_range: list[float]
    is_design_column: bool

    def find_codes(self) -> list[float]:
        """The codes, in increasing order."""
        negative_codes = [] if self.is_design_column else self._find_negative_codes()
        column = self._frequencies[len(negative_codes) :]
        size = len(column.values)
        splits = product(self._find_gaps(column.values), self._find_gaps(column.values[::-1]))
        for low, high in sorted(splits, key=sum, reverse=True):
            if not 0 < low + high < size:
                continue
            rest = column[low : size - high]
            ends = [(column[:low][::-1], rest), (column[size - high :], rest[::-1])]
            codes = [self._select_codes(candidates, others) for candidates, others in ends]
            if bool(codes[0]) == bool(low) and bool(codes[1]) == bool(high):
                return sorted([*negative_codes, *codes[0], *codes[1]])
        return negative_codes

    @cached_property
    def _frequencies(self) -> _Frequencies:
        values = np.append(self.values, self.fitted_range)
        return _Frequencies(*np.unique(values, return_counts=True))

    def _count_units(self, value: float) -> int:
        return len(np.unique(self.units[self.values == value]))

    def _is_valid(self, value: float) -> bool:
        """0 is never a code, and nor is a value in the fitted range."""
        return value == 0 or (
            bool(self.fitted_range) and self.fitted_range[0] <= value <= self.fitted_range[1]
        )

    def _find_gaps(self, values: Floats) -> list[int]:
        """0, and each index in ``values`` that follows a gap of over a quarter of the central range."""
        margin = min(_MAX_CANDIDATES, len(values) // 2)
        central_range = abs(values[-1 - margin] - values[margin]) if len(values) > 2 * margin + 1 else 0
        gaps = np.abs(np.diff(values[: _MAX_CANDIDATES + 1]))
        is_wide = (gaps > central_range / 4) & (gaps > 1)
        return [0, *(np.flatnonzero(is_wide) + 1).tolist()]

    def _find_negative_codes(self) -> list[float]:
        """Conventional negative codes in a column that is otherwise non-negative, whatever its range."""
        count = int(np.searchsorted(self._frequencies.values, 0))
        if not 0 < count <= _MAX_CANDIDATES or len(self._frequencies.values) < count + 2:
            return []
        candidates, rest = self._frequencies.values[:count].tolist(), self._frequencies[count:]
        codes = [value for value in candidates if is_conventional_code(value)]
        if not codes or any(map(self._is_valid, candidates)) or set(candidates) - {*codes, *range(-6, 0)}:
            return []
        gap, unit_count = np.diff([*candidates, rest.values[0]]).max(), max(map(self._count_units, codes))
        if self.fitted_range:
            return candidates if gap >= 4 else []
        step = np.median(np.diff(rest.values[:10]))
        is_separated = gap >= 4 * step if rest.is_discrete else gap >= 4 and gap != step
        if codes == candidates:
            is_implausible = unit_count > 1 or codes[0] < -10 or gap > _TAIL_FACTOR * rest.tail_length
        else:  # -1 to -6 are codes only if they cannot be the lower tail of the distribution
            is_rare = rest.counts.sum() > 0.7 * len(self.values)
            is_implausible = unit_count >= 5 and is_rare and count - len(codes) <= 3
        return candidates if is_separated and is_implausible else []

    def _select_codes(self, candidates: _Frequencies, rest: _Frequencies) -> list[float]:
        """The codes among ``candidates``, or none. Both arguments start at the gap between them."""
        values = candidates.values.tolist()
        if not values or any(map(self._is_valid, values)):
            return []
        repeated = [value for value in values if self._count_units(value) > 1]
        codes = [value for value in values if value in repeated or is_conventional_code(value)]
        is_code = np.isin(values, codes)
        if candidates.counts[is_code].sum() < 0.8 * candidates.counts.sum():
            return []  # mostly unique outliers
        if any(
            abs(outlier - code) < abs(code) / 10 for outlier in candidates.values[~is_code] for code in codes
        ):
            return []  # a cluster of measurements
        gap = abs(values[0] - float(rest.values[0]))
        if self._are_conventional(codes):
            is_separated = gap > max(
                self._get_conventional_threshold(rest, bool(repeated)), abs(values[0]) / 5
            )
            is_separated &= len(rest.values) > 1 or abs(values[0]) > 10
        elif self.is_design_column:
            is_separated = False
        else:
            is_separated = gap > self._get_general_threshold(codes, rest) or self._is_code_nine(codes, rest)
        return codes if is_separated else []

    @staticmethod
    def _are_conventional(codes: list[float]) -> bool:
        """Whether each is a conventional code, or extends a run of them as 96 does beside 98."""
        conventional = [code for code in codes if is_conventional_code(code)]
        return all(any(abs(other) - abs(code) in range(3) for other in conventional) for code in codes)

    def _get_conventional_threshold(self, rest: _Frequencies, is_repeated: bool) -> float:
        if self.is_design_column:
            return (3 if rest.is_discrete else 1) * rest.value_range
        if self.fitted_range:
            return (0.5 if rest.value_range >= 20 else 2) * rest.value_range
        minimum = (2 if rest.is_discrete else 0.4 if is_repeated else 1) * rest.value_range
        return (
            minimum
            if is_repeated
            else max(minimum, min(_TAIL_FACTOR * rest.tail_length, 3 * rest.value_range))
        )

    @staticmethod
    def _get_general_threshold(codes: list[float], rest: _Frequencies) -> float:
        """The gap above which repeated ``codes`` of no conventional form are refused."""
        is_rating_scale = rest.is_discrete and rest.is_consecutive and len(rest.values) >= 5
        is_round = all(code.is_integer() and float(f"{code:.3g}") == code for code in codes)
        if len(rest.values) == 1 or len(codes) > 3:  # a binary variable, or a separate class
            return np.inf
        if (rest.is_discrete and not is_rating_scale) or (len(codes) > 1 and max(codes) > 0):
            return _EXTREME_GAP * max(rest.value_range, abs(float(rest.values[0])))
        if is_round and len(codes) == 1 and codes[0] < 0 <= rest.values.min():
            return (1 if is_rating_scale else 0.4) * rest.value_range
        threshold = max((4 if is_rating_scale else 1.5) * rest.value_range, _TAIL_FACTOR * rest.tail_length)
        return threshold * (1 if is_round else 4) * (1 if len(codes) == 1 else 10)

    def _is_code_nine(self, codes: list[float], rest: _Frequencies) -> bool:
        """Whether ``codes`` are 9 and optionally 7 and 8, above a binary variable or a short rating scale."""
        if codes[-1] != 9 or codes[0] < 7 or not rest.is_consecutive or rest.values.min() not in (0, 1):
            return False
        gap = codes[0] - float(rest.values[0])
        return gap >= 6 or (gap >= 3 and rest.tail_length == 0 and self._count_units(9) >= 3)
