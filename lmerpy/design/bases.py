"""Orthogonal polynomials and splines with R's columns. Each is set up on the fitted data, then evaluated on any x."""

import numpy as np
from scipy.linalg import eigh_tridiagonal

from lmerpy.arrays import Floats

_INWARD = 1 / 8  # of the way to the next knot, by which a knot on the boundary moves


def learn_polynomials(x: Floats, degree: int) -> Floats:
    """(2, degree + 1): the centres and norms of the three-term recurrence (Forsythe 1957)."""
    centres = np.zeros(degree + 1)
    norms = np.full(degree + 1, np.sqrt(len(x)))
    previous = np.zeros_like(x)
    current = np.full_like(x, 1 / norms[0])
    origin = x.mean()
    for d in range(degree):
        centres[d] = origin + (x - origin) @ current**2
        following = (x - centres[d]) * current - norms[d] * previous
        norms[d + 1] = np.linalg.norm(following)
        previous = current
        current = following / norms[d + 1]
    return np.array([centres, norms])


def polynomials(x: Floats, recurrence: Floats) -> Floats:
    """(degree, n): the orthonormal polynomials, without the constant."""
    centres, norms = recurrence
    columns = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for d in range(len(norms) - 1):
        columns.append(((x - centres[d]) * columns[-1] - norms[d] * columns[-2]) / norms[d + 1])
    return np.array(columns[2:])


def equally_spaced_polynomials(count: int) -> Floats:
    """(count - 1, count): all orthonormal polynomials on `count` points, without the constant.

    The recurrence loses its digits beyond some 30 degrees; its matrix's eigenvectors do not (Golub and Welsch 1969).
    """
    degrees = np.arange(1.0, count)
    norms = degrees / 2 * np.sqrt((count**2 - degrees**2) / (4 * degrees**2 - 1))
    vectors = eigh_tridiagonal(np.zeros(count), norms)[1]
    return vectors[1:] * np.sign(vectors[0])


def quantile_knots(x: Floats, count: int, boundary: Floats) -> Floats:
    """`count` interior knots at quantiles of x. As in R, one that falls on the boundary moves inside."""
    inside = x[(x >= boundary[0]) & (x <= boundary[1])]
    knots = np.quantile(inside, np.arange(1, count + 1) / (count + 1))
    for end, other_end in (boundary, boundary[::-1]):
        others = np.append(knots[knots != end], other_end)
        nearest = others[np.abs(others - end).argmin()]
        knots[knots == end] += _INWARD * (nearest - end)
    return knots


def b_splines(x: Floats, knots: Floats, degree: int, intercept: bool, natural: bool = False) -> Floats:
    """(columns, n): B-splines on sorted `knots`, whose ends are the boundary (de Boor 1978).

    Natural splines are constrained to be straight at the boundary, and continue straight beyond it.
    """
    from scipy.interpolate import BSpline  # slow to import

    padded = np.concatenate([np.full(degree, knots[0]), knots, np.full(degree, knots[-1])])
    coefficients = np.eye(len(padded) - degree - 1)
    if not intercept:
        coefficients = coefficients[:, 1:]
    if not natural:
        return BSpline(padded, coefficients, degree)(x).T
    curvature = BSpline(padded, coefficients, degree)(knots[[0, -1]], nu=2)
    Q, _ = np.linalg.qr(curvature.T, mode="complete")
    straight_at_ends = Q[:, 2:]  # the combinations of B-splines with no curvature at either end
    basis = BSpline(padded, coefficients @ straight_at_ends, degree)
    inside = np.clip(x, knots[0], knots[-1])
    return (basis(inside) + basis(inside, nu=1) * (x - inside)[:, None]).T
