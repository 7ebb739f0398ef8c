"""The structures of residual correlation: one class for each value of the option ``cor``."""

from collections.abc import Sequence
from typing import ClassVar, Protocol

import numpy as np

from growthmix.data.design import Design
from growthmix.model.standardization import compute_visit_gaps
from growthmix.support.arrays import Floats, Ints
from growthmix.support.errors import DataError


class GroupedRows(Protocol):
    """Rows grouped by subject. See `conditional.Visits` for the attributes."""

    @property
    def subject(self) -> Ints: ...
    @property
    def counts(self) -> Ints: ...
    @property
    def start(self) -> Ints: ...
    @property
    def scaled_time(self) -> Floats: ...
    def sum_by_subject(self, values: Floats) -> Floats: ...


class CorrelationStructure:
    """The correlation of a subject's residuals as a function of the parameters ``rho``.

    Attributes
    ----------
    native_kind : str
        The name of the `native.CorrelationKind`.
    description : str
        A clause for summaries.
    initial_value : float
    uses_occasions, uses_time : bool
        Whether the coordinates of rows are their occasion indices, or their times in units of the lag.
    """

    native_kind: ClassVar[str]
    description: ClassVar[str]
    initial_value: ClassVar[float] = 0.0
    uses_occasions: ClassVar[bool] = False
    uses_time: ClassVar[bool] = False

    def list_parameter_names(self, occasions: Sequence[str]) -> tuple[str, ...]:
        return ("rho",)

    def compute_correlation(self, rho: Floats, s: Floats, t: Floats) -> Floats:
        """The correlations of distinct rows with the coordinates ``s`` and ``t``, which are broadcast."""
        raise NotImplementedError

    def learn_lag(self, design: Design) -> tuple[float, bool]:
        """The time unit of the internal ``rho``, and whether it may be negative."""
        return 1.0, True


class LinearTimeStructure(CorrelationStructure):
    """A structure that can be simulated and conditioned on in time linear in the number of rows.

    The defaults are those of independence. The last axis of ``values`` runs over the rows of ``past``, which
    are sorted by subject and time.
    """

    def correlate_noise(self, rho: Floats, noise: Floats, design: Design, lag: float) -> Floats:
        """Give independent standard normal ``noise`` this correlation. ``rho`` is (rows, parameters).

        Raises `LinAlgError` if some subject's correlation matrix is not positive semidefinite.
        """
        return noise

    def whiten_residuals(self, rho: Floats, past: GroupedRows, values: Floats) -> Floats:
        """Transform standardised residuals to independent ones with variance 1."""
        return values

    def predict_residuals(
        self, rho: Floats, past: GroupedRows, values: Floats, future: GroupedRows
    ) -> tuple[Floats | float, Floats | float]:
        """The conditional means and variances of the standardised residuals of ``future``."""
        return 0.0, 1.0


class Independent(LinearTimeStructure):
    native_kind = "INDEPENDENT"
    description = "residuals are independent"

    def list_parameter_names(self, occasions: Sequence[str]) -> tuple[str, ...]:
        return ()

    def compute_correlation(self, rho: Floats, s: Floats, t: Floats) -> Floats:
        return np.zeros(())


class CompoundSymmetry(LinearTimeStructure):
    """The matrix has the eigenvalue 1 + (n - 1) rho for the constant vector, and 1 - rho for the others."""

    native_kind = "COMPOUND_SYMMETRY"
    description = "all of a subject's residuals are equally correlated"
    initial_value = 0.2

    def compute_correlation(self, rho: Floats, s: Floats, t: Floats) -> Floats:
        return np.asarray(rho[0])

    def correlate_noise(self, rho: Floats, noise: Floats, design: Design, lag: float) -> Floats:
        rho, subject = rho[:, 0], design.subject
        visit_counts = np.diff(design.row_offsets)[subject]
        mean, eigenvalue = np.bincount(subject, noise)[subject] / visit_counts, 1 + (visit_counts - 1) * rho
        if (eigenvalue < 0).any():
            raise np.linalg.LinAlgError(f"rho = {rho[eigenvalue.argmin()]:g}")
        return np.asarray(np.sqrt(1 - rho) * (noise - mean) + np.sqrt(eigenvalue) * mean)

    def whiten_residuals(self, rho: Floats, past: GroupedRows, values: Floats) -> Floats:
        shrinkage = (1 - np.sqrt((1 - rho) / (1 + (past.counts - 1) * rho))) / np.maximum(past.counts, 1)
        centred = values - (shrinkage * past.sum_by_subject(values))[:, past.subject]
        return np.asarray(centred / np.sqrt(1 - rho))

    def predict_residuals(
        self, rho: Floats, past: GroupedRows, values: Floats, future: GroupedRows
    ) -> tuple[Floats, Floats]:
        slope = rho / (1 + (past.counts - 1) * rho)
        variances = 1 - past.counts * rho * slope
        return (slope * past.sum_by_subject(values))[:, future.subject], variances[future.subject]


class Autoregressive(LinearTimeStructure):
    """AR(1) in continuous time. Given its two neighbours, a residual is independent of the others."""

    native_kind = "AR1"
    description = "residuals follow an AR(1) process in time"
    initial_value = 0.3
    uses_time = True

    def compute_correlation(self, rho: Floats, s: Floats, t: Floats) -> Floats:
        return _compute_autocorrelation(rho, np.abs(s - t))

    def learn_lag(self, design: Design) -> tuple[float, bool]:
        gaps = compute_visit_gaps(design)
        gaps = gaps[gaps > 0]
        if not len(gaps):
            raise DataError(
                "cor='ar1' needs subjects with two visits or more, and there are none. Remove cor."
            )
        median_gap, rounded = float(np.median(gaps)), np.rint(gaps)
        if np.allclose(gaps, rounded, rtol=1e-9, atol=0) and rounded.max() < 2**53:
            step = int(np.gcd.reduce(rounded.astype(np.int64)))
            if step % 2 and median_gap <= 4 * step:  # at longer lags, the sign of rho is not identified
                return float(step), True
        return median_gap, False

    def correlate_noise(self, rho: Floats, noise: Floats, design: Design, lag: float) -> Floats:
        coefficients = _compute_autocorrelation(rho[:, 0], compute_visit_gaps(design) / lag)
        coefficients[design.row_offsets[:-1]] = 0
        series, stride = noise * np.sqrt(1 - coefficients**2), 1
        while coefficients.any():  # e[t] = coefficients[t] e[t - 1] + innovation, as a parallel prefix scan
            series[stride:] += coefficients[stride:] * series[:-stride]
            coefficients[stride:] *= coefficients[:-stride].copy()
            stride *= 2
        return np.asarray(series)

    def whiten_residuals(self, rho: Floats, past: GroupedRows, values: Floats) -> Floats:
        previous_rows = np.arange(len(past.subject)) - 1
        lagged = _correlate_with_rows(rho, past, previous_rows, past.subject, past.scaled_time)
        return np.asarray((values - lagged * np.roll(values, 1, axis=1)) / np.sqrt(1 - lagged**2))

    def predict_residuals(
        self, rho: Floats, past: GroupedRows, values: Floats, future: GroupedRows
    ) -> tuple[Floats | float, Floats | float]:
        if not len(past.subject):
            return super().predict_residuals(rho, past, values, future)
        subject, time = future.subject, future.scaled_time
        # Complex numbers sort by their real parts, and then by their imaginary parts.
        following = np.searchsorted(past.subject + 1j * past.scaled_time, subject + 1j * time)
        earlier, later = (
            _correlate_with_rows(rho, past, r, subject, time) for r in (following - 1, following)
        )
        is_interior = (past.start[subject] < following) & (following < past.start[subject + 1])
        following_time = past.scaled_time.take(following, mode="clip")
        between = is_interior * _correlate_with_rows(rho, past, following - 1, subject, following_time)
        first, second = np.array([earlier - between * later, later - between * earlier]) / (1 - between**2)
        means = first * values[:, following - 1] + second * values.take(following, axis=1, mode="clip")
        return means, 1 - first * earlier - second * later


class Toeplitz(CorrelationStructure):
    native_kind = "TOEPLITZ"
    description = "residual correlations depend on the lag in occasions"
    uses_occasions = True

    def list_parameter_names(self, occasions: Sequence[str]) -> tuple[str, ...]:
        return tuple(f"rho[{lag}]" for lag in range(1, len(occasions)))

    def compute_correlation(self, rho: Floats, s: Floats, t: Floats) -> Floats:
        return np.asarray(np.append(1, rho)[np.abs(s - t).astype(np.int64)])


class Unstructured(CorrelationStructure):
    native_kind = "UNSTRUCTURED"
    description = "residuals have a correlation for each pair of occasions"
    uses_occasions = True

    def list_parameter_names(self, occasions: Sequence[str]) -> tuple[str, ...]:
        return tuple(f"rho[{s},{t}]" for i, t in enumerate(occasions) for s in occasions[:i])

    def compute_correlation(self, rho: Floats, s: Floats, t: Floats) -> Floats:
        later, earlier = np.maximum(s, t).astype(np.int64), np.minimum(s, t).astype(np.int64)
        return np.asarray(np.append(rho, 1)[np.where(s == t, -1, later * (later - 1) // 2 + earlier)])


# By the value of the option cor.
CORRELATION_STRUCTURES: dict[str | None, CorrelationStructure] = {
    None: Independent(),
    "ar1": Autoregressive(),
    "cs": CompoundSymmetry(),
    "toeplitz": Toeplitz(),
    "unstructured": Unstructured(),
}


def _compute_autocorrelation(rho: Floats, lags: Floats) -> Floats:
    """rho^lags. For a negative ``rho``, the sign is interpolated by cos(pi lags) between integer lags."""
    magnitude = np.abs(rho) ** lags
    return np.asarray(
        magnitude * np.where(rho < 0, np.cos(np.pi * lags), 1) if np.any(rho < 0) else magnitude
    )


def _correlate_with_rows(rho: Floats, past: GroupedRows, rows: Ints, subject: Ints, time: Floats) -> Floats:
    """The autocorrelation between ``time`` and ``rows`` of ``past``, or 0 for a row of another subject."""
    is_same_subject = (past.start[subject] <= rows) & (rows < past.start[subject + 1])
    return is_same_subject * _compute_autocorrelation(
        rho, np.abs(time - past.scaled_time.take(rows, mode="clip"))
    )
