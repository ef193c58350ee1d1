"""Where a nonlinear fit starts: at the one curve that fits all rows best, found from the user's values or its own."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from lmerpy.arrays import Floats
from lmerpy.design.design import Design
from lmerpy.errors import ArgumentError, DataError, counted, listing, suggestion
from lmerpy.families.curves import mean_program
from lmerpy.families.nonlinear import nonlinear
from lmerpy.families.self_starts import self_start
from lmerpy.formula.curve import Curve
from lmerpy.models import checks

_MOST_EVALUATIONS = 200
_CLEARLY_BETTER = 0.99  # a ratio of residual SDs. Short of it, the user's start chooses among equivalent curves
_COLLINEAR = 1e-5  # the least singular value of the mean's slopes, each scaled to a length of 1
_INVOLVED = 0.05  # a parameter's share in that direction
_EXACT = 1e-10  # a residual SD, over the response's


class CurveStart(NamedTuple):
    values: dict[str, float]  # of the mean's parameters
    theta: Any  # as in `lmer`, or None


def read_start(start: Any) -> CurveStart:
    """A value for each parameter by name or, as in lme4, those under "nlpars" and the covariances under "theta"."""
    if start is None:
        return CurveStart({}, None)
    theta = None
    if isinstance(start, Mapping) and ("nlpars" in start or np.ndim(start.get("theta", 0))):
        if not start.keys() <= {"nlpars", "theta"}:
            raise ArgumentError("Beside 'theta', start takes only 'nlpars', a dict of the parameters' values.")
        theta = start.get("theta")
        start = start.get("nlpars", {})
    if not isinstance(start, Mapping | pd.Series):
        raise ArgumentError("start must give the parameters their values by name, as in {'Asym': 200, 'xmid': 700}.")
    for name, value in start.items():
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise ArgumentError(f"start[{name!r}] must be a finite number, not {value!r}.")
    return CurveStart({str(name): float(value) for name, value in start.items()}, theta)


def _confounded(names: Sequence[str], slopes: Floats) -> list[str]:
    """The parameters of which some combination leaves the mean as it is, given its slopes (K, n)."""
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    scaled = slopes / np.where(lengths > 0, lengths, 1)
    strengths, axes = np.linalg.eigh(scaled @ scaled.T)
    shares = np.linalg.norm(axes[:, strengths < _COLLINEAR**2], axis=1)
    return [name for name, share in zip(names, shares, strict=True) if share > _INVOLVED]


class _Pooled:
    """The weighted residuals of one curve for all rows."""

    def __init__(self, design: Design, curve: Curve, y: Floats) -> None:
        self.curve = curve
        self.y = y
        self.covariates = design.covariates
        self.root_weights = np.sqrt(design.prior_weights)

    def residuals(self, values: Floats) -> Floats:
        return (mean_program(self.curve).elementwise(*values, *self.covariates)[0] - self.y) * self.root_weights

    def slopes(self, values: Floats) -> Floats:
        """(K, n)."""
        slopes = mean_program(self.curve, True).elementwise(*values, *self.covariates)[1:]
        return slopes.reshape(len(values), -1) * self.root_weights

    def sigma(self, values: Floats) -> float:
        return float(np.sqrt(np.mean(self.residuals(values) ** 2)))

    def undefined(self, values: Floats) -> np.ndarray:
        """The rows in which the mean or a slope is not finite."""
        return np.flatnonzero(~np.isfinite(self.residuals(values) + self.slopes(values).sum(axis=0)))

    def is_determined(self, values: Floats) -> bool:
        return not len(self.undefined(values)) and not _confounded(self.curve.parameters, self.slopes(values))

    def improved(self, values: Floats) -> Floats:
        """By least squares, unless those run off to a limit of the curve, as pooled rows can where groups do not."""
        unit = self.sigma(values) or 1.0  # the tolerance for the gradient is absolute
        found = least_squares(
            lambda at: self.residuals(at) / unit,
            values,
            lambda at: np.nan_to_num(self.slopes(at).T / unit, posinf=0, neginf=0),
            x_scale="jac",
            gtol=None,
            max_nfev=_MOST_EVALUATIONS,
        )
        return found.x if self.is_determined(found.x) else values


def _check_names(design: Design, curve: Curve, given: Mapping[str, float], own: Mapping[str, float]) -> None:
    for name in given:
        if name not in curve.parameters:
            raise ArgumentError(
                f"start names {name!r}, which is not a parameter of the mean. {suggestion(name, curve.parameters)}"
            )
    lacking = [name for name in curve.parameters if name not in given and name not in own]
    if lacking:
        raise ArgumentError(
            f"The mean uses {listing(lacking, 20)}, found neither in the data nor in start. Give each parameter a "
            f"value, as in start={{{lacking[0]!r}: 1}}; only SSlogis, SSasymp, SSmicmen and SSfol find their own, and "
            f"any other curve is written as arithmetic. If {lacking[0]} is meant as a column: "
            f"{suggestion(lacking[0], design.table.columns)}"
        )


def started_family(design: Design, given: Mapping[str, float], jointly: bool = False) -> nonlinear:
    """The family of a design with a curve, from the `given` values of its parameters.

    A parameter's scale is the SD with which one row determines it: if the others were known or, `jointly`, if not.
    """
    curve = design.formula.curve
    assert curve is not None
    y = checks.numeric_response(design)
    checks.check_variation(design, y)
    own = self_start(curve, y, dict(zip(curve.covariates, design.covariates, strict=True)))
    _check_names(design, curve, given, own)
    pooled = _Pooled(design, curve, y)
    values = np.array([{**own, **given}[name] for name in curve.parameters])
    undefined = pooled.undefined(values)
    if len(undefined):
        raise DataError(
            f"At {_shown(curve, values)}, the mean or its slope is not finite in {counted(len(undefined), 'row')} "
            f"({listing(design.table.row_labels(design.positions[undefined]))}). Give other values in start."
        )
    values = pooled.improved(values)
    other = np.array([own.get(name, np.nan) for name in curve.parameters])
    if given and own and not len(pooled.undefined(other)):
        other = pooled.improved(other)
        if pooled.sigma(other) < _CLEARLY_BETTER * pooled.sigma(values):
            values = other

    slopes = pooled.slopes(values)
    alike = _confounded(curve.parameters, slopes)
    if alike:
        raise DataError(
            f"Near {_shown(curve, values)}, these rows do not determine {listing(alike, 20)}: other values give the "
            "same mean. Give a start nearer to the data, remove a parameter, or add other values of the covariates."
        )
    sigma = pooled.sigma(values)
    if sigma < _EXACT * np.std(y * pooled.root_weights):
        raise DataError("One curve fits every row exactly, so sigma has no estimate. Check the response.")
    information = slopes @ slopes.T / (design.n * sigma**2)
    variances = np.linalg.inv(information).diagonal() if jointly else 1 / information.diagonal()
    return nonlinear(curve.mean.text, curve.parameters, [*values, sigma], [*np.sqrt(variances), 1.0])


def _shown(curve: Curve, values: Floats) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in zip(curve.parameters, values, strict=True))


def inherited_start(family: Any, design: Design) -> dict[str, float]:
    """An earlier fit's typical values, for those of its parameters that the design still has."""
    return {name: value for name, value in family.start.items() if name in (design.options.parameters or ())}
