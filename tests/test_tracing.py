"""Traced expressions against NumPy and SciPy, and their derivatives against differences."""

import numpy as np
import pytest
from scipy import special

from lmerpy.tracing import xp
from lmerpy.tracing.calculus import derivatives
from lmerpy.tracing.expressions import traced, variable
from lmerpy.tracing.program import Program

X = variable(0, 0)
UNIT = np.linspace(0.03, 0.97, 300)  # more than one stretch of rows
REAL = np.linspace(-6.1, 6, 300)
POSITIVE = np.geomspace(1e-3, 1e4, 300)
NUMPYS = {
    "sqrt log log1p log2 log10 reciprocal": POSITIVE,
    "exp expm1 exp2 sin cos arctan sinh cosh tanh arcsinh square abs i0": REAL,
    "tan arcsin arccos arctanh": UNIT,
    "arccosh": 1.1 + POSITIVE,
}
CASES = [(getattr(xp, name), getattr(np, name), x) for names, x in NUMPYS.items() for name in names.split()]
CASES += [
    (xp.expit, special.expit, 5 * REAL),
    (xp.normal_cdf, special.ndtr, REAL),
    (xp.log_normal_cdf, special.log_ndtr, REAL),
    (xp.log_gamma, special.gammaln, POSITIVE),
    (xp.log_i0e, lambda x: np.log(special.i0e(x)), POSITIVE),
    (lambda x: xp.log_rising(x, 3), lambda x: np.log1p(1 / x) + np.log1p(2 / x), POSITIVE),
    (lambda x: xp.logaddexp(x, 2 * x), lambda x: np.logaddexp(x, 2 * x), 100 * REAL),
    (lambda x: xp.log(1 + xp.exp(x)), lambda x: np.logaddexp(0, x), 200 * REAL),
    (lambda x: xp.log(1 - xp.expit(x)), lambda x: special.log_expit(-x), 200 * REAL),
    (lambda x: x**x + 2**x, lambda x: x**x + 2**x, UNIT),
    (lambda x: xp.where(x > 1, xp.log(x), x - 1), lambda x: np.where(x > 1, np.log(np.abs(x)), x - 1), REAL),
    (lambda x: xp.arctan2(x, 1 - x), lambda x: np.arctan2(x, 1 - x), UNIT),
]


@pytest.mark.parametrize(("ours", "theirs", "x"), CASES)
def test_values_and_three_derivatives(ours, theirs, x):
    orders = [traced(ours(X))]
    for _ in range(3):
        orders += derivatives(orders[-1:], {X: traced(1)})
    program = Program(orders)
    at = program.elementwise(x)
    np.testing.assert_allclose(at[0], theirs(x), rtol=1e-11, atol=1e-13)
    step = 1e-5 * np.abs(x) if x.min() > 0 else 1e-5
    differences = (program.elementwise(x + step) - program.elementwise(x - step)) / (2 * step)
    rounding = 1e-12 * (np.abs(at[:3]) + 1e-2) / step
    assert np.all(np.abs(at[1:] - differences[:3]) <= 1e-5 * np.abs(at[1:]) + rounding)


def test_comparisons_are_elementwise():
    x = np.array([-1.0, 0, 1, 2])
    found = Program([X == 0, X != 0, X <= 0, (X > 0) & (X < 2), ~(X >= 1) | (X == 2)]).elementwise(x)
    np.testing.assert_array_equal(found, [x == 0, x != 0, x <= 0, x == 1, x != 1])


def test_a_branch_on_an_expression_is_refused():
    with pytest.raises(TypeError, match="where"):
        bool(X > 0)


def test_the_normal_tail_has_the_derivatives_of_its_continued_fraction():
    """Differences are too noisy here. With t = -x, the slope is t + 1 / (t + 2 / (t + ...))."""
    t = np.linspace(6, 38, 50)
    excess = np.zeros_like(t)
    for depth in range(60, 0, -1):
        excess = depth / (t + excess)
    orders = [traced(xp.log_normal_cdf(X))]
    for _ in range(2):
        orders += derivatives(orders[-1:], {X: traced(1)})
    expected = [special.log_ndtr(-t), t + excess, -(t + excess) * excess]
    np.testing.assert_allclose(Program(orders).elementwise(-t), expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_elementary_functions_are_right_to_the_last_places_over_their_whole_range(name):
    rng = np.random.default_rng(0)
    sizes = np.concatenate(
        [10 ** rng.uniform(-323, 308, 20_000), rng.uniform(0, 2, 20_000), rng.uniform(0, 760, 20_000)]
    )
    x = np.concatenate([sizes, -sizes, [0, 1, -1, np.inf, -np.inf, np.nan]])
    found = Program([traced(getattr(xp, name)(X))]).elementwise(x)[0]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, getattr(np, name)(x), rtol=9e-16, atol=1e-323)
