"""The log-likelihoods of process families, from each cell's parameters.

The built-in ones are kernels that give the gradient along with the value. Tests hold them to the families' own
`log_density`, which for a user's family PyTensor differentiates.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.backend.compiled import evaluated
from lmerpy.bayes.backend.ops import ValueAndGradients, data
from lmerpy.bayes.backend.special import log_gamma, log_normal_cdf
from lmerpy.bayes.process.angles import von_mises_mixture
from lmerpy.bayes.process.cells import Cells
from lmerpy.bayes.process.family import Maths, ProcessFamily
from lmerpy.bayes.process.psychometric import SIGMOIDS, psychometric
from lmerpy.errors import ArgumentError
from lmerpy.numerics.kernels import kernel

_COMPARISONS = "Use xp.where() in place of if, and xp.equal() and xp.not_equal() in place of == and !=."
_RESPONSES_CHECKED = 1_000


def _of_any_shape(function: Any) -> Any:
    return lambda x: function(pt.as_tensor(x).astype("float64").ravel()).reshape(pt.shape(x), ndim=pt.as_tensor(x).ndim)


_PYTENSOR = Maths(pt, _of_any_shape(log_gamma), _of_any_shape(log_normal_cdf))


def log_likelihood(cells: Cells, parameters: Mapping[str, Any]) -> Any:
    """The sum over all rows, with its constants, from the parameters (C,) on their own scale."""
    specification = cells.specification
    family, y, weights = specification.family, specification.response.y, specification.response.weights
    ordered = [parameters[name] for name in family.links]
    if type(family) is psychometric:
        counts = np.array([cells.sums(weights * y), cells.sums(weights * (1 - y))])
        settings = data([*family.chances, SIGMOIDS.index(family.link.name)])
        value = ValueAndGradients(lapses, 2, 3)(*ordered, data(counts), settings)[0][0]
        return value + data(specification.constants(specification.response).sum())
    distinct = pd.Series(weights).groupby([cells.of_row, y]).sum()  # sorted by cell
    cell, y, weights = *(distinct.index.get_level_values(at).to_numpy() for at in (0, 1)), distinct.to_numpy()
    if type(family) is von_mises_mixture:
        rows, ends = np.array([np.cos(y), np.sin(y), weights]), np.searchsorted(cell, np.arange(cells.count + 1))
        return ValueAndGradients(mixture, 3, 4)(*ordered, data(rows), data(ends))[0][0]
    try:
        by_row = family.log_density(data(y), **{k: v[data(cell)] for k, v in parameters.items()}, xp=_PYTENSOR)
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise ArgumentError(
            f"{family.name}.log_density() cannot be differentiated ({error}). Take its functions from xp, not from "
            f"NumPy or SciPy. {_COMPARISONS}"
        ) from error
    _check_against_numpy(family, specification.response.y)
    return pt.sum(data(weights) * by_row)


def _check_against_numpy(family: ProcessFamily, y: Floats) -> None:
    """On tensors `y == 0` is plainly False, which would sample another model than the one written."""
    distinct, etas = np.unique(y), family.typical_predictors(y)
    y = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), _RESPONSES_CHECKED)).astype(np.intp)]
    # Values that are often special, as in a model with extra zeros, may lie anywhere among the others.
    y = np.union1d(y, np.intersect1d(distinct, [-1, 0, 1]))
    etas = np.tile(etas[:, None], len(y))
    graph = family.log_density(data(y), **{k: data(v) for k, v in family.values(etas).items()}, xp=_PYTENSOR)
    with np.errstate(all="ignore"):
        expected = family.log_density_at(y, etas)
        (found,) = evaluated([graph])
    if np.any(np.isfinite(expected) & ~np.isclose(found, expected, rtol=1e-5, atol=1e-6)):
        raise ArgumentError(f"{family.name}.log_density() gives other values on PyTensor than on NumPy. {_COMPARISONS}")


@kernel
def _sigmoid(eta: float, kind: float) -> tuple[float, float, float]:
    """F, 1 - F and the slope, for a place in SIGMOIDS."""
    if kind == 2:
        rate = math.exp(min(eta, 300.0))
        return -math.expm1(-rate), math.exp(-rate), rate * math.exp(-rate)
    if kind == 1:
        tail = 1 / (1 + math.exp(abs(eta)))
        slope = tail * (1 - tail)
    else:
        tail, slope = math.erfc(abs(eta) / math.sqrt(2)) / 2, math.exp(-(eta**2) / 2) / math.sqrt(2 * math.pi)
    return (tail, 1 - tail, slope) if eta < 0 else (1 - tail, tail, slope)


@kernel
def lapses(eta: Floats, lapse: Floats, counts: Floats, settings: Floats) -> tuple[Floats, Floats, Floats]:
    """counts (2, C): successes and failures; settings: `psychometric.chances` and the kind of sigmoid."""
    floor, chance, kind = settings[0], settings[1], settings[2]
    total, by_eta, by_lapse = 0.0, np.empty(len(eta)), np.empty(len(eta))
    for c in range(len(eta)):
        seen, unseen, slope = _sigmoid(eta[c], kind)
        attentive, by_p = floor + (1 - floor) * seen, 0.0
        if counts[0, c] > 0:
            success = (1 - lapse[c]) * attentive + lapse[c] * chance
            total, by_p = total + counts[0, c] * np.log(success), counts[0, c] / success
        if counts[1, c] > 0:
            failure = (1 - lapse[c]) * (1 - floor) * unseen + lapse[c] * (1 - chance)
            total, by_p = total + counts[1, c] * np.log(failure), by_p - counts[1, c] / failure
        by_eta[c], by_lapse[c] = by_p * (1 - lapse[c]) * (1 - floor) * slope, by_p * (chance - attentive)
    return np.full(1, total), by_eta, by_lapse


@kernel
def _bessel(x: float) -> tuple[float, float]:
    """I0(x) / exp(x) and I1(x) / I0(x), by their series (Abramowitz and Stegun 1964, 9.6.10 and 9.7.1)."""
    term, other, zeroth, first, k = 1.0, 1.0, 1.0, 1.0, 0.0
    if x < 25:
        while term > 1e-17 * zeroth:
            k += 1
            term *= (x / 2 / k) ** 2
            zeroth, first = zeroth + term, first + term / (k + 1)
        return zeroth * math.exp(-x), x / 2 * first / zeroth
    while term > 1e-17:
        k += 1
        term, other = term * (2 * k - 1) ** 2 / (8 * k * x), other * ((2 * k - 1) ** 2 - 4) / (8 * k * x)
        zeroth, first = zeroth + term, first + other
    return zeroth / math.sqrt(2 * math.pi * x), first / zeroth


@kernel
def mixture(
    mu: Floats, kappa: Floats, guess: Floats, rows: Floats, ends: Ints
) -> tuple[Floats, Floats, Floats, Floats]:
    """rows (3, n): the cosines, sines and weights of the responses; cell c has those from ends[c] to ends[c + 1]."""
    total, by_mu, by_kappa, by_guess = 0.0, np.empty(len(mu)), np.empty(len(mu)), np.empty(len(mu))
    for c in range(len(mu)):
        scaled, length = _bessel(kappa[c])
        cos, sin, peak = math.cos(mu[c]), math.sin(mu[c]), (1 - guess[c]) / scaled
        count = reports = along = across = inverses = 0.0
        product = 1.0
        for i in range(ends[c], ends[c + 1]):
            near, weight = rows[0, i] * cos + rows[1, i] * sin, rows[2, i]
            if guess[c] > 0:
                report = peak * math.exp(kappa[c] * (near - 1))
                density = report + guess[c]
                share = weight / density
                inverses, share = inverses + share, share * report
                if weight == 1 and 1e-100 < product < 1e100 and density > 1e-100:  # logarithms are dear, so take few
                    product *= density
                else:
                    total, product = total + np.log(product) + weight * np.log(density), 1.0
            else:  # where the density itself could underflow
                total, share = total + weight * (np.log(peak) + kappa[c] * (near - 1)), weight
            count, reports, along = count + weight, reports + share, along + share * near
            across += share * (rows[1, i] * cos - rows[0, i] * sin)
        total += np.log(product) - count * math.log(2 * math.pi)
        by_mu[c], by_kappa[c] = kappa[c] * across, along - length * reports
        by_guess[c] = inverses - reports / (1 - guess[c])
    return np.full(1, total), by_mu, by_kappa, by_guess
