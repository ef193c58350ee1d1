"""The iterative solver agrees with the exact one, to within the error that it states."""

import numpy as np
import pytest
from support import assert_close

from lmerpy.numerics import control_variates
from lmerpy.numerics.probing import standard_error
from lmerpy.numerics.solver import factorise
from lmerpy.numerics.z_matrix import FactorColumns, ZMatrix


def crossed_factors(rng, n, users, films, directors, widths):
    """Films have one director, but for a few rows. Days are crossed with everything."""
    film = rng.permutation(np.arange(n) % films)
    director = np.where(np.arange(n) < 3, rng.integers(directors, size=n), film % directors)
    codes = [rng.permutation(np.arange(n) % users), film, director, rng.permutation(np.arange(n) % 3)]
    return [
        FactorColumns(own, own.max() + 1, np.vstack([np.ones(n), rng.normal(size=(width - 1, n))]))
        for own, width in zip(codes, widths, strict=False)
    ]


def both_solvers(rng, factors, ranks):
    """For a batch of two, with weights, and covariances of the given ranks."""
    n = len(factors[0].codes)
    weights = rng.uniform(0.5, 2, (1, 2, n))
    roots = [rng.normal(0, 0.5, (2, len(factor.columns), rank)) for factor, rank in zip(factors, ranks, strict=True)]
    operators = [ZMatrix(factors, n, solver) for solver in ("iterative", "cholesky")]
    return [factorise(Z, Z.crossproduct(weights), [root @ root.mT for root in roots]) for Z in operators]


def assert_same_inverse(iterative, exact, rng, tolerance):
    slots = exact.pattern.slots
    for ours, theirs in zip(iterative.determinant_gradients, exact.determinant_gradients, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())
    np.testing.assert_allclose(iterative.row_variances(), exact.row_variances(), rtol=10 * tolerance)
    scale = exact.row_variances().mean()
    for factor, own in enumerate(slots):
        ours, theirs = iterative.group_variances(factor), exact.group_variances(factor)
        np.testing.assert_allclose(ours, theirs, rtol=5 * tolerance, atol=tolerance * scale)
        if factor:
            pairs = rng.choice(own.ravel(), 50), rng.choice(slots[factor - 1].ravel(), 50)
            np.testing.assert_allclose(iterative.covariances(*pairs), exact.covariances(*pairs), atol=tolerance * scale)


SHAPES = [
    ((1, 1), (1, 1)),
    ((1, 1, 1), (1, 0, 1)),
    ((2, 2, 1, 1), (2, 2, 1, 1)),
    ((3, 2, 2, 2), (2, 1, 0, 1)),
    ((1, 1, 3), (0, 1, 3)),
]


@pytest.mark.parametrize(("widths", "ranks"), SHAPES)
def test_a_core_that_is_deflated_whole_is_exact(widths, ranks):
    rng = np.random.default_rng(0)
    iterative, exact = both_solvers(rng, crossed_factors(rng, 400, 80, 24, 9, widths), ranks)
    assert_close(iterative.log_determinant, exact.log_determinant, 1e-7)
    assert_same_inverse(iterative, exact, rng, 1e-5)


@pytest.mark.parametrize(("widths", "ranks"), SHAPES)
def test_probes_estimate_what_the_factor_gives(widths, ranks):
    rng = np.random.default_rng(1)
    iterative, exact = both_solvers(rng, crossed_factors(rng, 12_000, 1200, 400, 100, widths), ranks)
    right = exact.Z.transposed(rng.normal(size=(1, 3, 12_000)))
    for ours, theirs in zip(iterative.solve(right), exact.solve(right), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6 * np.abs(theirs).max())
    error = standard_error(iterative.determinant_samples)
    assert error < 0.1
    assert abs(iterative.log_determinant + iterative.determinant_correction - exact.log_determinant)[0] < 4 * error
    # One group's estimate varies by up to sqrt(2 / 32 probes), and the smallest factor that is probed has 100 groups.
    assert_same_inverse(iterative, exact, rng, 0.025)


@pytest.mark.parametrize("small_coupling", [0, 1_000_000])
def test_control_variates_have_a_mean_of_zero(small_coupling, monkeypatch):
    """Also where the largest groups are left out of the sparse matrix. Over the unit vectors the mean is exact."""
    monkeypatch.setattr(control_variates, "_SMALL_COUPLING", small_coupling)
    monkeypatch.setattr(control_variates, "_PATHS_AT_ONCE", 10_000)
    rng = np.random.default_rng(2)
    system = both_solvers(rng, crossed_factors(rng, 1600, 200, 60, 9, (2, 2, 1)), (2, 2, 1))[0].cores[0].system
    directions = rng.normal(0, 0.07, (system.m, 20))
    weights = rng.normal(size=20)
    powers = control_variates.Powers(system, directions, directions * weights)
    identity = np.eye(system.m)
    F = system.E_times(identity) - directions @ (directions * weights).T
    assert np.allclose(powers.E - powers.left @ powers.right.T, F) == bool(small_coupling)
    deviations = powers.deviations(np.sqrt(system.m) * identity)
    np.testing.assert_allclose(deviations.mean(axis=0), 0, atol=1e-8)
    assert deviations.std(axis=0).min() > 0.01


def test_controlled_estimates_are_unbiased_and_state_their_error():
    rng = np.random.default_rng(3)
    deviations = rng.chisquare(20, (4000, 32, 8)) - 20
    estimates = 7 + deviations @ np.arange(8) + rng.normal(size=(4000, 32))
    samples = np.array(list(map(control_variates.controlled, estimates, deviations)))
    means = samples.mean(axis=1)
    assert means.mean() == pytest.approx(7, abs=4 * means.std() / np.sqrt(len(means)))
    assert means.std() == pytest.approx(np.mean(list(map(standard_error, samples))), rel=0.1)
