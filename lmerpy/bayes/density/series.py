"""The Gaussian log-likelihood of correlated residuals, given the group effects.

With e the residuals over their SDs, C their correlation matrix and Q its inverse, it is -(e'Qe + log|C|) / 2 less the
logs of the SDs. An inner function gives that first part from the correlation's P scalars and then e.
"""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import carray

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.correlation import CorrelationScalars, scalars_for
from lmerpy.bayes.density.native import Handle, Native, add, evaluate
from lmerpy.bayes.density.rows import Predictors, predict, predictors_for, pull_back
from lmerpy.bayes.process.cells import Cells
from lmerpy.bayes.roots import GroupedTerms
from lmerpy.models.residual_parameters import residual_rows
from lmerpy.numerics.chains import Chains
from lmerpy.numerics.correlated import layout_for
from lmerpy.numerics.correlations import Decay
from lmerpy.numerics.residual_covariance import ResidualLayout

_DOUBLES = ctypes.POINTER(ctypes.c_double)
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64, _DOUBLES, _DOUBLES, _DOUBLES, ctypes.c_void_p)


class _Series(NamedTuple):
    """Rows are in the order of the residuals' layout."""

    predictors: Predictors  # of the mean, and of the log SD unless that is sigma, which follows the coefficients
    cells: Ints  # (n,)
    y: Floats  # (n,)
    root_weights: Floats  # (n,)
    constant: float
    first_scalar: int  # of the correlation
    P: int
    standardised: Handle


class _Chain(NamedTuple):
    gaps: Floats  # (L,): the distinct ones between a row and its group's previous one
    keys: Ints  # (n,): each row's among them, and L for a group's first row
    counts: Floats  # (L,)
    has_range: int  # whether the scalar is a range, and not the correlation over a gap of 1


class _InPython:
    """The inner function of any structure, by `lmer`'s own code. Chains that use it wait for each other."""

    def __init__(self, layout: ResidualLayout, scalars: CorrelationScalars) -> None:
        self.layout = layout
        self.scalars = scalars
        self.callback = _CALLBACK(self._evaluate)
        self.handle = Handle(ctypes.cast(self.callback, ctypes.c_void_p).value or 0, 0)

    @np.errstate(all="ignore")
    def _evaluate(self, size: int, x_at: Any, gradient_at: Any, value_at: Any, _: Any) -> None:
        x = np.ctypeslib.as_array(x_at, (size,))
        gradient = np.ctypeslib.as_array(gradient_at, (size,))
        P = len(self.scalars.names)
        values = x[None, :P]
        params = self.scalars.params(values)
        if not np.isfinite(params).all():
            return  # the value stays NaN
        C = self.layout.at(params)
        e = x[None, None, P:]
        Qe = C.solve(e)[0, 0]
        gradient[:P] = -((C.form_gradient(e) + C.determinant_gradient) * self.scalars.slopes(values))[0] / 2
        gradient[P:] = -Qe
        value_at[0] = -(x[P:] @ Qe + C.log_determinant[0]) / 2


def correlated_rows(cells: Cells, factors: Sequence[GroupedTerms], first_effect: int, first_scalar: int) -> Native:
    """It takes the arguments of `rows_for`'s function."""
    design = cells.specification.design
    response = cells.specification.response
    layout = layout_for(residual_rows(design))
    inner: Any
    if isinstance(layout, Chains):
        counts = np.bincount(layout.keys)[:-1].astype(np.float64)
        inner = Native(
            chain, _Chain(layout.separations, layout.keys, counts, isinstance(layout.rows.correlation, Decay))
        )
    else:
        inner = _InPython(layout, scalars_for(design))
    table = _Series(
        predictors=predictors_for(cells, factors, first_effect),
        cells=cells.of_row[layout.order],
        y=response.y[layout.order],
        root_weights=np.sqrt(response.weights[layout.order]),
        constant=float(np.log(response.weights / (2 * np.pi)).sum() / 2),
        first_scalar=first_scalar,
        P=layout.rows.size,
        standardised=inner.handle,
    )
    return Native(log_likelihood, table, needs=inner)


def log_likelihood(size: int, x_at: Any, gradient_at: Any, value_at: Any, table_at: Any) -> int:
    table = table_at[0]
    x = carray(x_at, size)
    gradient = carray(gradient_at, size)
    p, C = table.predictors.X.shape
    has_sigma = table.predictors.K == 1
    n = len(table.y)
    P = table.P
    start = np.intp(0)

    eta = predict(table.predictors, x)
    inverse_sds = np.empty(C)
    for c in range(C):
        inverse_sds[c] = 1 / x[p] if has_sigma else math.exp(-eta[C + c])
    inner = np.zeros(P + n)
    add(1.0, x, table.first_scalar, inner, start, P)
    for i in range(n):
        c = table.cells[i]
        inner[P + i] = (table.y[i] - eta[c]) * table.root_weights[i] * inverse_sds[c]
    by_inner = np.zeros(P + n)
    value = table.constant + evaluate(table.standardised, inner, by_inner)
    add(1.0, by_inner, start, gradient, table.first_scalar, P)

    by_eta = np.zeros(len(eta))
    by_log_sigma = 0.0
    for i in range(n):
        c = table.cells[i]
        by_eta[c] -= by_inner[P + i] * table.root_weights[i] * inverse_sds[c]
        by_log_sd = -by_inner[P + i] * inner[P + i] - 1
        if has_sigma:
            by_log_sigma += by_log_sd
        else:
            by_eta[C + c] += by_log_sd
            value -= eta[C + c]
    if has_sigma:
        value -= n * math.log(x[p])
        gradient[p] += by_log_sigma / x[p]
    pull_back(table.predictors, by_eta, gradient)
    value_at[0] = value
    return 0


def chain(size: int, x_at: Any, gradient_at: Any, value_at: Any, table_at: Any) -> int:
    """The inner function where e[i] is r e[i - 1] plus an innovation of variance 1 - r^2."""
    table = table_at[0]
    x = carray(x_at, size)
    gradient = carray(gradient_at, size)
    L = len(table.gaps)
    r = np.zeros(L + 1)
    precisions = np.empty(L + 1)
    precisions[L] = 1.0
    value = 0.0
    for j in range(L):
        r[j] = math.exp(-table.gaps[j] / x[0]) if table.has_range else x[0] ** table.gaps[j]
        precisions[j] = 1 / (1 - r[j] * r[j])
        value += table.counts[j] * math.log(precisions[j]) / 2

    by_r = np.zeros(L + 1)
    previous = 0.0
    for i in range(1, size):
        j = table.keys[i - 1]
        innovation = x[i] - r[j] * previous
        weighted = innovation * precisions[j]
        value -= innovation * weighted / 2
        gradient[i] -= weighted
        gradient[i - 1] += r[j] * weighted  # 0 in a group's first row
        by_r[j] += weighted * (previous - r[j] * weighted)
        previous = x[i]
    for j in range(L):
        gap = table.gaps[j]
        slope = r[j] * gap / (x[0] * x[0]) if table.has_range else gap * x[0] ** (gap - 1)
        gradient[0] += (by_r[j] + table.counts[j] * r[j] * precisions[j]) * slope
    value_at[0] = value
    return 0
