"""Starting values for the self-starting curves.

Given one or two of its parameters, each curve is linear in the rest. So those are tried on a grid that spans the
covariate's range, and the rest follow by least squares (Golub and Pereyra 1973, SIAM J. Numer. Anal. 10, 413-432).
"""

import itertools
from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import expit

from lmerpy.arrays import Floats
from lmerpy.families.curves import bound_arguments
from lmerpy.formula.curve import Curve
from lmerpy.formula.nodes import Call, Name, without_parentheses

_MOST_ROWS = 2000
_STEPS = 24


def _best(columns: Floats, y: Floats) -> tuple[int, Floats]:
    """Which of the candidates' columns (candidates, c, n) fit y best, and with what coefficients (c,)."""
    columns = np.where(np.isfinite(columns).all(axis=(1, 2), keepdims=True), columns, 0)
    coefficients = np.matvec(np.linalg.pinv(columns @ columns.mT, hermitian=True), columns @ y)
    best = int(np.argmin(np.sum((y - np.vecmat(coefficients, columns)) ** 2, axis=1)))
    return best, coefficients[best]


def _lengths(x: Floats) -> Floats:
    """From well below the smallest size of x to well above the largest."""
    sizes = np.abs(x[x != 0]) if x.any() else np.ones(1)
    return np.geomspace(max(sizes.min() / 4, sizes.max() / 1e5), 4 * sizes.max(), _STEPS)


def _logistic(y: Floats, x: Floats) -> list[float]:
    span = np.ptp(x) or 1.0
    middles = np.append(np.quantile(x, np.linspace(0, 1, 11)), [x.min() - span / 3, x.max() + span / 3])
    scales = span * np.outer([1, -1], np.geomspace(0.01, 1, 9)).ravel()
    xmid, scal = np.array(list(itertools.product(middles, scales))).T
    best, (Asym,) = _best(expit((x - xmid[:, None]) / scal[:, None])[:, None], y)
    return [Asym, xmid[best], scal[best]]


def _asymptotic(y: Floats, x: Floats) -> list[float]:
    rates = 1 / _lengths(x - x.min())
    left = np.exp(-rates[:, None] * (x - x.min()))
    best, (Asym, at_first) = _best(np.stack([1 - left, left], axis=1), y)
    return [Asym, Asym + (at_first - Asym) * np.exp(rates[best] * x.min()), np.log(rates[best])]


def _michaelis_menten(y: Floats, x: Floats) -> list[float]:
    K = _lengths(x)
    best, (Vm,) = _best((x / (K[:, None] + x))[:, None], y)
    return [Vm, K[best]]


def _first_order(y: Floats, dose: Floats, time: Floats) -> list[float]:
    """The curve is the same with the two rates exchanged. By convention, absorption is the faster."""
    fast, slow = np.array(list(itertools.combinations(1 / _lengths(time), 2))).T[..., None]
    shapes = dose * slow * fast * (np.exp(-slow * time) - np.exp(-fast * time)) / (fast - slow)
    best, (height,) = _best(shapes[:, None], y)
    return [np.log(slow[best, 0]), np.log(fast[best, 0]), -np.log(height)]


# Each with the number of its arguments that are covariates.
_STARTS: dict[str, tuple[int, Callable[..., list[float]]]] = {
    "SSlogis": (1, _logistic),
    "SSasymp": (1, _asymptotic),
    "SSmicmen": (1, _michaelis_menten),
    "SSfol": (2, _first_order),
}


def self_start(curve: Curve, y: Floats, covariates: Mapping[str, Floats]) -> dict[str, float]:
    """Nothing, unless the mean is just one of those curves, of covariates and distinct parameters."""
    call = without_parentheses(curve.mean)
    if not (isinstance(call, Call) and call.function in _STARTS):
        return {}
    count, start = _STARTS[call.function]
    arguments = bound_arguments(call).args
    inputs = [node.text for node in map(curve.as_covariate, arguments[:count]) if node is not None]
    names = [node.name for node in arguments[count:] if isinstance(node, Name) and curve.is_parameter(node)]
    if len(inputs) + len(set(names)) < len(arguments):
        return {}
    rows = np.random.default_rng(0).permutation(np.argsort(y))[:_MOST_ROWS]  # whatever their order in the data
    values = start(y[rows], *(covariates[text][rows] for text in inputs))
    return dict(zip(names, map(float, values), strict=True))
