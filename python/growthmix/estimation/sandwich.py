"""The design-based covariance of an M-estimator: the sandwich, or the one-step jackknife for few clusters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from growthmix.data.sampling_units import SamplingUnits
from growthmix.support.arrays import Bools, Floats, sum_by_group
from growthmix.support.diagnostics import list_parameters
from growthmix.support.errors import GrowthMixWarning, SolutionWarning
from growthmix.support.text import format_count

MIN_SANDWICH_CLUSTERS = 30
_MAX_SANDWICH_LEVERAGE = 0.5  # one cluster's share of the subjects' score variance, in any direction
_MAX_HESSIAN_ELEMENTS = (
    10_000_000  # over all clusters; above it, leverage alone does not select the jackknife
)
_DIFFERENCE_STEP = 1e-3  # in model-based standard errors
# The information that remains without a cluster, relative to the total. In a mixture it can be indefinite.
_MIN_REMAINING_INFORMATION = 0.25
_SINGULAR_INFORMATION = 1e-5


@dataclass(frozen=True, eq=False)
class SandwichEstimate:
    """A covariance matrix, and the directions (columns) that only one cluster informs."""

    covariance: Floats
    single_cluster_directions: Floats
    is_jackknife: bool = False

    def find_single_cluster_rows(self, jacobian: Floats) -> Bools:
        """Mask of the rows of ``jacobian`` whose variance between clusters cannot be estimated."""
        variance = np.einsum("ij,ij->i", jacobian @ self.covariance, jacobian)
        component = ((jacobian @ self.single_cluster_directions) ** 2).sum(axis=1)
        return np.asarray(component > 1e-3 * np.abs(variance))


def estimate_sandwich(
    units: SamplingUnits, root: Floats, scores: Floats, compute_scores: Callable[[Floats], Floats] | None
) -> SandwichEstimate:
    """The covariance of the estimates that solve sum_i scores_i = 0.

    Parameters
    ----------
    units : SamplingUnits
    root : ndarray (m, r)
        A matrix L for which L L' is the inverse information.
    scores : ndarray (N, m)
        The weighted scores.
    compute_scores : callable or None
        The scores at the estimates plus a step (m,), for the clusters' Hessians. None disables the jackknife.
    """
    whitened = scores @ root
    if compute_scores is None or not _needs_jackknife(units, whitened):
        return SandwichEstimate(root @ units.compute_total_covariance(whitened) @ root.T, root[:, :0])
    slopes = np.array(
        [units.sum_by_unit(compute_scores(-s) - compute_scores(s)) @ root for s in _DIFFERENCE_STEP * root.T]
    ).swapaxes(0, 1)
    hessians = np.nan_to_num(slopes + slopes.swapaxes(1, 2), posinf=0, neginf=0) / (4 * _DIFFERENCE_STEP)
    covariance, directions = _compute_jackknife(units, units.sum_by_unit(whitened), hessians)
    return SandwichEstimate(root @ covariance @ root.T, root @ directions, is_jackknife=True)


def describe_sandwich(units: SamplingUnits, sandwich: SandwichEstimate, residual_df: float) -> str:
    """The method, the sampling units and the degrees of freedom, for a summary."""
    text = "one-step jackknife" if sandwich.is_jackknife else "sandwich"
    if not units.is_independent:
        text += f" over {format_count(int(units.multiplicity.sum()), units.noun)}"
    if len(units.stratum_sizes) > 1:
        text += f" in {len(units.stratum_sizes):,} strata"
    return text + (f", with t limits on {residual_df:,.0f} df" if np.isfinite(residual_df) else "")


def warn_single_cluster(names: list[str]) -> list[GrowthMixWarning]:
    message = (
        t"Only one cluster informs {list_parameters(names)}, so the variance between clusters is undefined, "
        t"and they have no standard errors. Merge rare levels, or simplify the model."
    )
    return [SolutionWarning(message, code="single-cluster-parameters")] if names else []


def _needs_jackknife(units: SamplingUnits, scores: Floats) -> bool:
    """Whether the clusters are few, or one of them dominates some linear combination of ``scores``."""
    if not (units.is_clustered and scores.size):
        return False
    if units.count < MIN_SANDWICH_CLUSTERS:
        return True
    if units.count * scores.shape[1] ** 2 > _MAX_HESSIAN_ELEMENTS:
        return False
    # Normalising each subject's score makes the leverage depend on the design, and not on outliers.
    norms = np.maximum(np.linalg.norm(scores, axis=1), 1e-300)
    scores = scores / norms[:, None] * np.sqrt(units.subject_counts)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(scores.T @ scores)
    basis = scores @ (eigenvectors[:, eigenvalues > 1e-4] / np.sqrt(eigenvalues[eigenvalues > 1e-4]))
    traces = np.bincount(units.unit_index, (basis**2).sum(axis=1))  # upper bounds of the leverages
    return any(
        np.linalg.norm(basis[units.unit_index == unit], 2) ** 2 > _MAX_SANDWICH_LEVERAGE
        for unit in np.flatnonzero(traces > _MAX_SANDWICH_LEVERAGE)
    )


def _compute_jackknife(units: SamplingUnits, totals: Floats, hessians: Floats) -> tuple[Floats, Floats]:
    """The delete-one-cluster (JKn) covariance, with one Newton step for each replicate, and its null space.

    ``totals`` (G, r) and ``hessians`` (G, r, r) are the clusters' scores and information matrices, in
    coordinates where the total information is the identity. A replicate omits one of a stratum's n clusters,
    and multiplies the weights of the others by n / (n - 1).
    """
    empty_counts = units.stratum_sizes - np.bincount(units.stratum)  # clusters without analysed subjects
    extra = np.flatnonzero(empty_counts)  # one replicate for all of those in a stratum
    stratum, repeats = np.append(units.stratum, extra), np.append(units.multiplicity, empty_counts[extra])
    n = units.stratum_sizes[stratum]

    def compute_changes(values: Floats) -> Floats:
        flat = np.pad(values.reshape(len(values), -1), ((0, len(extra)), (0, 0)))
        changes = (sum_by_group(stratum, flat)[stratum] - n[:, None] * flat) / (n[:, None] - 1)
        return np.asarray(changes.reshape(-1, *values.shape[1:]))

    eigenvalues, eigenvectors = np.linalg.eigh(np.eye(totals.shape[1]) + compute_changes(hessians))
    projections = np.einsum("gab,ga->gb", eigenvectors, compute_changes(totals))
    steps = np.einsum(
        "gab,gb->ga", eigenvectors, projections / np.maximum(eigenvalues, _MIN_REMAINING_INFORMATION)
    )
    is_singular = np.abs(eigenvalues) < _SINGULAR_INFORMATION
    return (steps.T * (repeats * (n - 1) / n)) @ steps, eigenvectors.swapaxes(1, 2)[is_singular].T
