"""The Monte Carlo error of the criterion of a fit by the iterative solver, and what the user is told of it."""

import math
from collections.abc import Sequence

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.numerics.probing import error_of_difference

_TOLERABLE = 0.1  # a standard error of a deviance


def _samples(fit: LikelihoodFit) -> Floats:
    return fit.solution.cholesky.determinant_samples if fit.basis.pattern.is_iterative else np.zeros(0)


def _gap(fit: LikelihoodFit) -> float:
    """The reported criterion less the one that the samples give. They differ if an earlier release saved the fit."""
    return fit.estimates.criterion[0] - fit.solution.criterion[0] if fit.basis.pattern.is_iterative else 0.0


def criterion_error(fit: LikelihoodFit) -> float:
    """The standard error of -2 log-likelihood. It is 0 for the exact solver."""
    return math.hypot(error_of_difference(_samples(fit), np.zeros(0)), _gap(fit))


def ratio_error(small: LikelihoodFit, large: LikelihoodFit) -> float:
    """The same for the difference of two models' criteria. They share probes, so much of their error cancels."""
    return math.hypot(error_of_difference(_samples(small), _samples(large)), _gap(small) - _gap(large))


def is_imprecise(fit: LikelihoodFit) -> bool:
    """Whether the iterative solver was chosen for the user, and these data do not suit it."""
    return fit.control.solver == "auto" and criterion_error(fit) > _TOLERABLE


def _estimated(fit: LikelihoodFit) -> str:
    what = "REML criterion" if fit.reml else "deviance"
    return f"the {what} is an estimate, with a Monte Carlo standard error of {criterion_error(fit):.2g}."


def estimate_notes(fit: LikelihoodFit) -> list[str]:
    return [f"By the iterative solver: {_estimated(fit)}"] if fit.basis.pattern.is_iterative else []


def table_notes(fit: Fit) -> list[str]:
    """For a table of models that shows their likelihoods, as the rest of a sentence after the fit's name."""
    if not isinstance(fit, LikelihoodFit) or not fit.basis.pattern.is_iterative:
        return []
    return [f"by the iterative solver, so {_estimated(fit)}"]


def ratio_notes(labels: Sequence[str], errors: Floats) -> list[str]:
    """For a table of likelihood-ratio tests."""
    parts = [f"{error:.2g} for {label}" for label, error in zip(labels, errors, strict=True) if error > 0]
    if not parts:
        return []
    return [
        "By the iterative solver: the likelihood-ratio statistic is an estimate, with a Monte Carlo standard error of "
        f"{', '.join(parts)}."
    ]


def imprecision_note(fit: LikelihoodFit) -> str | None:
    if not is_imprecise(fit):
        return None
    return (
        "The exact solver would need too much memory here, and the iterative one leaves the deviance with a standard "
        f"error of {criterion_error(fit):.2g}, because the groups are only weakly crossed. anova() shows what that "
        'means for a test. If you have the memory, use lmerControl(solver="cholesky").'
    )
