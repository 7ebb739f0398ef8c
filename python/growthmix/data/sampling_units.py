"""The independently sampled units of a design, and the design-based covariance of totals over them."""

from dataclasses import dataclass, replace

import numpy as np

from growthmix.data.design import Design
from growthmix.support.arrays import Floats, Ints, sum_by_group
from growthmix.support.errors import DataError
from growthmix.support.text import format_list


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """The clusters, or else the subjects, as drawn with replacement within strata.

    Attributes
    ----------
    unit_index, subject_counts : ndarray (N,)
        Each subject's unit and frequency.
    multiplicity, stratum : ndarray (U,)
        The number of identical units that each unit represents, and its stratum.
    stratum_sizes : ndarray (H,)
        The units of each stratum in the whole sample. Those without analysed subjects have totals of 0.
    is_clustered, is_stratified : bool
    """

    unit_index: Ints
    subject_counts: Ints
    multiplicity: Ints
    stratum: Ints
    stratum_sizes: Ints
    is_clustered: bool = False
    is_stratified: bool = False

    @classmethod
    def from_counts(cls, subject_counts: Ints) -> SamplingUnits:
        """Independent subjects with the frequencies ``subject_counts``."""
        index = np.arange(len(subject_counts))
        return cls(
            index, subject_counts, subject_counts, np.zeros_like(index), subject_counts.sum(keepdims=True)
        )

    @classmethod
    def from_design(cls, design: Design) -> SamplingUnits:
        units = cls.from_counts(design.subject_counts)
        _check_unit_counts(design)
        if design.cluster is not None:
            units = cls.from_counts(np.ones(design.cluster.max() + 1, np.int64))
            units = replace(
                units, unit_index=design.cluster, subject_counts=design.subject_counts, is_clustered=True
            )
        if design.stratum is None or design.stratum_size is None:
            return units
        stratum, sizes = np.zeros(units.count, np.int64), np.zeros(design.stratum.max() + 1, np.int64)
        stratum[units.unit_index], sizes[design.stratum] = design.stratum, design.stratum_size
        return replace(units, stratum=stratum, stratum_sizes=sizes, is_stratified=True)

    @property
    def count(self) -> int:
        return len(self.multiplicity)

    @property
    def noun(self) -> str:
        return "cluster" if self.is_clustered else "subject"

    @property
    def is_independent(self) -> bool:
        """Whether the subjects are neither clustered nor stratified."""
        return not (self.is_clustered or self.is_stratified)

    def count_degrees_of_freedom(self, subjects: Ints | slice = slice(None)) -> float:
        """The units minus the strata that contain ``subjects``, as R's ``degf``; infinity if independent."""
        if self.is_independent:
            return np.inf
        units = np.unique(self.unit_index[subjects])
        return max(float(self.multiplicity[units].sum()) - len(np.unique(self.stratum[units])), 1.0)

    def sum_by_unit(self, values: Floats) -> Floats:
        return sum_by_group(self.unit_index, values, self.count) if self.is_clustered else values

    def compute_total_covariance(self, values: Floats) -> Floats:
        """The covariance of the column totals of the weighted ``values`` (N, m), such as scores.

        Each stratum of n units adds n / (n - 1) times the centred outer product of its units' totals. For
        independent subjects it is the plain outer product, which assumes an expectation of 0.
        """
        if not values.size:
            return np.zeros((values.shape[1],) * 2)
        totals, sizes = self.sum_by_unit(values), self.stratum_sizes
        if self.is_independent:
            return np.asarray((totals.T / self.multiplicity) @ totals)
        factors, stratum_totals = sizes / (sizes - 1), sum_by_group(self.stratum, totals)
        uncentred = (totals.T * (factors[self.stratum] / self.multiplicity)) @ totals
        return np.asarray(uncentred - (stratum_totals.T / (sizes - 1)) @ stratum_totals)

    def select_subjects(self, selected_units: Ints) -> Ints:
        """The indices of the subjects of ``selected_units``, repeated as often as their unit."""
        repeats = np.bincount(selected_units, minlength=self.count)[self.unit_index]
        return np.repeat(np.arange(len(repeats)), repeats)


def _check_unit_counts(design: Design) -> None:
    """Raise DataError if the variance between units is undefined: for one cluster, or a stratum of one."""
    options = design.coding.spec.options
    if design.cluster is not None and not design.cluster.any():
        raise DataError(
            f"The analysed subjects all have the same value of cluster={options.cluster!r}, and standard "
            "errors need at least two clusters. Check the column, or remove cluster."
        )
    if design.stratum_size is not None and (is_singleton := design.stratum_size < 2).any():
        labels = design.frame[options.strata].iloc[design.rows[is_singleton[design.subject]]].dropna()
        raise DataError(
            f"strata={options.strata!r} has only one {'cluster' if options.cluster else 'subject'} in the "
            f"stratum {format_list(map(str, labels.unique()))}, so its variance is undefined. Merge it with "
            "a similar stratum. To analyse a part of the sample, pass all rows and use subpopulation=."
        )
