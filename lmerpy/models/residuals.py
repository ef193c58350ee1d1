"""The residuals of a generalised model (McCullagh and Nelder 1989, section 2.4)."""

from collections.abc import Mapping

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError
from lmerpy.families.angles import wrapped
from lmerpy.families.density import Density

_TINY = 1e-300
_ROUNDING = 1e-8


def residuals_under(density: Density, y: Floats, values: Mapping[str, Floats], kind: str | None) -> Floats:
    """(n,), given the family's parameters. As in R, those of a classical family are not divided by its sigma."""
    family = density.family
    sizes, repeats = density.weights[:, 0]
    if family.is_classical and family.discrete:  # a mean that was rounded to the end of its range has no variance
        values = {**values, "mu": np.clip(values["mu"], _TINY, 1 - 2**-52 if family.has_trials else np.inf)}
    gap = y - family.mean(**values)
    if kind == "response" or (kind is None and not family.is_classical):
        return wrapped(gap) if family.circular else gap
    unit = values["sigma"] if family.has_residual_sd else 1.0
    if kind == "pearson":
        variance = family.variance(**family.with_size(values, sizes))
        if not family.is_classical and np.isinf(variance).any():
            raise ArgumentError("The response's variance is infinite, so use type='response' or quantile_residuals().")
        return unit * (y - family.expectation(**values)) * np.sqrt(repeats / np.maximum(variance, _TINY))
    if not (len(family.predicted) == 1 and family.first_is_mean):
        raise ArgumentError(
            f"{family!r} has no {kind} residuals. Use type='response' or type='pearson', or quantile_residuals()."
        )
    if kind == "working":
        return gap / family.link.slopes(family.link.link(values[family.first]))[0]
    saturated = y if family.is_classical else np.where(y == 0, _TINY, y)  # a user may write y log(mu) for xlogy
    shortfall = density.at_values(y, {**values, family.first: saturated}) - density.at_values(y, values)
    if not family.is_classical and not np.all(shortfall > -_ROUNDING):
        raise ArgumentError(
            f"{family!r} has no deviance residuals, since a response is not likeliest where it is the mean. "
            "Use type='response' or type='pearson', or quantile_residuals()."
        )
    return unit * np.sign(gap) * np.sqrt(2 * np.abs(shortfall))  # it is below zero only by rounding
