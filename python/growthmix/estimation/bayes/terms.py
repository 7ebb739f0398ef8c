"""The terms of a prior in the core's representation: densities on linear forms of ``phi``."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from growthmix.core import native
from growthmix.estimation.bayes.priors import Distribution
from growthmix.model.model import Model
from growthmix.support.arrays import Floats


@dataclass
class PriorTerms:
    """Collects densities, and the conjugate steps that they allow.

    A form is a vector of weights on ``phi``, followed by a constant.
    """

    model: Model
    scalars: list[native.ScalarPrior] = field(default_factory=list)
    matrices: list[native.MatrixPrior] = field(default_factory=list)
    covariance_steps: list[native.ConjugateCovariance] = field(default_factory=list)
    variance_steps: list[native.ConjugateVariance] = field(default_factory=list)

    def create_internal_form(self, classes: list[int], j: int) -> Floats:
        """The form of entry ``j`` in internal units, averaged over these classes."""
        form = np.zeros(self.model.layout.size + 1)
        form[np.array(classes) * self.model.layout.width + j] = 1 / len(classes)
        return form

    def create_user_form(self, classes: list[int], j: int) -> Floats:
        """The form of entry ``j`` in the user's units, averaged over these classes."""
        names = [self.model.naming.format_name(k, j) for k in classes]  # one that is not reported is 0
        rows = [self.model.names.index(name) for name in names if name in self.model.names]
        return np.asarray(self._named_forms[rows].sum(axis=0) / len(classes))

    def add_scalar(self, form: Floats, distribution: Distribution) -> None:
        family, first, second = distribution
        if family == "normal":
            form = np.append(form[:-1], form[-1] - first) / second
        self.scalars.append(
            native.ScalarPrior(
                getattr(native.PriorFamily, family.upper()), to_sparse_form(form), first, second
            )
        )

    def add_power(self, form: Floats, exponent: float) -> None:
        self.add_scalar(form, ("inverse_gamma", -1 - exponent, 0))

    def add_matrix(self, classes: list[int], effects: list[int], distribution: native.InverseWishart) -> None:
        """Add a density on the block of Psi, in internal units, that belongs to ``effects``."""
        forms = [
            to_sparse_form(self.create_internal_form(classes, j)) for j in self.find_psi_entries(effects)
        ]
        self.matrices.append(native.MatrixPrior(len(effects), forms, distribution))

    def add_conjugate_covariance(
        self, classes: list[int], effects: list[int], distribution: native.InverseWishart
    ) -> None:
        """Allow a Gibbs step for the block of Psi that belongs to ``effects``, which ``classes`` share."""
        entries = [[k * self.model.layout.width + j for j in self.find_psi_entries(effects)] for k in classes]
        self.covariance_steps.append(native.ConjugateCovariance(distribution, len(effects), entries))

    def find_psi_entries(self, effects: list[int]) -> dict[int, tuple[int, int]]:
        """The indices of the entries of Psi among ``effects``, mapped to their row and column."""
        pairs = self.model.layout.covariance_entries.items()
        return {j: (a, b) for j, (a, b) in pairs if a in effects and b in effects}

    @cached_property
    def _named_forms(self) -> Floats:
        model, size, classes = self.model, self.model.layout.size, self.model.layout.class_count
        weights = model.compute_named_jacobian(model.create_initial_phi(), np.zeros((classes, size)))
        return np.column_stack([weights, model.compute_named_parameters(np.zeros(size), np.zeros(classes))])


def to_sparse_form(form: Floats) -> native.LinearForm:
    entries = np.flatnonzero(form[:-1])
    return native.LinearForm(entries.tolist(), form[entries].tolist(), form[-1])


def create_wishart(
    df: float, scale: Floats | None = None, half_t_scales: Floats | None = None
) -> native.InverseWishart:
    """Inverse-Wishart with this ``scale``, or Huang and Wand's mixture with ``half_t_scales``."""
    return native.InverseWishart(
        df,
        np.zeros((0, 0)) if scale is None else scale,
        np.zeros(0) if half_t_scales is None else half_t_scales,
    )
