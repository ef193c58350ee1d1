"""The architecture page's recipe for a covariance structure, and what a solver promises, against dense algebra."""

from functools import cached_property

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import lmerpy as lp
from lmerpy.formula import bars
from lmerpy.numerics import structures
from lmerpy.numerics.solver import factorise
from lmerpy.numerics.z_matrix import FactorColumns, ZMatrix

GROUPS = 40
TIMES = np.array([0, 1, 2, 4])
SQUARED_GAPS = (TIMES - TIMES[:, None]) ** 2


class GaussianDecay(structures.PowersOfRho):
    """gau(): the correlation of two effects d steps apart is rho^(d^2)."""

    @cached_property
    def lags(self):
        return self.distances**2


@pytest.fixture
def recipe(monkeypatch):
    monkeypatch.setitem(structures.STRUCTURES, "gau", GaussianDecay)
    monkeypatch.setitem(bars.STRUCTURES, "gau", "times")


@pytest.fixture
def visits():
    rng = np.random.default_rng(3)
    effects = rng.multivariate_normal(np.zeros(len(TIMES)), 4 * 0.8**SQUARED_GAPS, GROUPS)
    y = np.repeat(effects.ravel(), 2) + rng.normal(size=2 * effects.size)
    time = np.tile(np.repeat(TIMES, 2), GROUPS)
    return pd.DataFrame({"y": y, "time": pd.Categorical(time), "g": np.repeat(np.arange(GROUPS), 2 * len(TIMES))})


def dense_log_likelihood(visits, mean, sd, rho, sigma):
    V = np.kron(sd**2 * rho**SQUARED_GAPS, np.ones((2, 2))) + sigma**2 * np.eye(2 * len(TIMES))
    return stats.multivariate_normal(cov=V).logpdf(visits["y"].to_numpy().reshape(GROUPS, -1) - mean).sum()


def test_a_new_structure_has_the_dense_optimum_and_profile(recipe, visits):
    fit = lp.lmer("y ~ gau(0 + time | g)", visits, REML=False)
    bounds = [(-5, 5), (0.1, 5), (0, 0.99), (0.1, 5)]
    dense = optimize.minimize(lambda x: -dense_log_likelihood(visits, *x), [0, 2, 0.5, 1], bounds=bounds, tol=1e-12)
    assert lp.logLik(fit) == pytest.approx(-dense.fun, abs=1e-5)
    assert lp.tidy(fit).set_index("term").loc["cor__rho", "estimate"] == pytest.approx(dense.x[2], abs=1e-3)
    assert "(gau)" in repr(lp.VarCorr(fit))

    def at_rho(free, rho):
        mean, sd, sigma = free
        return -dense_log_likelihood(visits, mean, sd, rho, sigma)

    for end in lp.confint(fit).loc["cor_rho|g"]:
        held = optimize.minimize(at_rho, [0, 2, 1], args=(end,))
        assert 2 * (held.fun - dense.fun) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.01)


def test_a_new_structure_is_saved_and_serves_glmer(recipe, visits, tmp_path):
    visits["count"] = np.random.default_rng(4).poisson(np.exp(1 + visits["y"] / 3))
    fit = lp.glmer("count ~ gau(0 + time | g)", visits, "poisson")
    correlations = lp.VarCorr(fit).corr("g").to_numpy()
    np.testing.assert_allclose(correlations, correlations[0, 1] ** SQUARED_GAPS, atol=1e-10)
    lp.save(fit, tmp_path / "fit.lmerpy")
    opened = lp.load(tmp_path / "fit.lmerpy")
    np.testing.assert_allclose(lp.VarCorr(opened).corr("g"), correlations)


class Circular(structures.Components):
    """circ(): four times on a circle, with one correlation for neighbours and another for opposites."""

    @cached_property
    def projections(self):
        mean = np.full((4, 4), 1 / 4)
        alternating = (-1) ** self.distances / 4
        return np.array([mean, alternating, np.eye(4) - mean - alternating])

    @property
    def correlation_pairs(self):
        return [(0, 1), (0, 2)]


def test_a_structure_with_one_variance_prints_all_its_correlations(monkeypatch, visits):
    monkeypatch.setitem(structures.STRUCTURES, "circ", Circular)
    monkeypatch.setitem(bars.STRUCTURES, "circ", "times")
    evenly = visits.assign(time=visits["time"].cat.rename_categories(range(4)))
    components = lp.VarCorr(lp.lmer("y ~ circ(0 + time | g)", evenly))
    printed = repr(components).splitlines()[1].split()[-2:]
    np.testing.assert_allclose(np.array(printed, float), components.corr("g").iloc[0, 1:3], atol=1e-3)


def test_every_structure_of_the_formula_language_has_a_class():
    assert bars.STRUCTURES.keys() == structures.STRUCTURES.keys()


def test_the_solver_keeps_its_promises():
    rng = np.random.default_rng(5)
    n = 60
    factors = [FactorColumns(rng.permutation(n) % G, G, rng.normal(size=(k, n))) for k, G in [(1, 4), (2, 7)]]
    covariances = [np.array([[[0.7]]]), np.array([[[2.0, -0.5], [-0.5, 1.0]]])]
    operator = ZMatrix(factors, n)
    solver = factorise(operator, operator.crossproduct(), covariances)

    q = operator.pattern.q
    Z = operator.times(np.eye(q)).T
    Sigma = np.zeros((q, q))
    for slots, covariance in zip(operator.pattern.slots, covariances, strict=True):
        Sigma[slots[:, None], slots] = covariance[0, :, :, None]
    V = np.eye(n) + Z @ Sigma @ Z.T
    C = np.linalg.inv(np.linalg.inv(Sigma) + Z.T @ Z)
    W = Z.T @ np.linalg.solve(V, Z)
    r = rng.normal(size=n)

    effects, alpha = solver.solve((Z.T @ r)[None, None])
    np.testing.assert_allclose(effects[0, 0], C @ Z.T @ r)
    np.testing.assert_allclose(alpha[0, 0], Z.T @ np.linalg.solve(V, r))
    np.testing.assert_allclose(solver.times_ZtZ(effects)[0, 0], Z.T @ Z @ effects[0, 0])
    np.testing.assert_allclose(solver.log_determinant, np.linalg.slogdet(V).logabsdet)
    np.testing.assert_allclose(solver.row_variances()[0], np.diag(Z @ C @ Z.T))
    for factor, slots in enumerate(operator.pattern.slots):
        np.testing.assert_allclose(solver.group_variances(factor)[0], C[slots[:, None], slots])
        np.testing.assert_allclose(solver.determinant_gradients[factor][0], W[slots[:, None], slots].sum(axis=2))
