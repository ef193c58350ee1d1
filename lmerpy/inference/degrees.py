"""Wald tests of the fixed effects, with each method's denominator degrees of freedom.

Everything here serves a batch of B fits of one design. Hypotheses are rows (m, p) on the user's scale.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError, choose
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.linear import LinearFit
from lmerpy.numerics.curvature import Curvature


class SingleTests(NamedTuple):
    """Each (B, m)."""

    estimate: Floats
    error: Floats
    df: Floats
    statistic: Floats
    p: Floats


class JointTest(NamedTuple):
    """An F test of `rank` constraints; the others are (B,)."""

    statistic: Floats
    rank: int
    df: Floats
    p: Floats
    scaling: Floats | float  # which `statistic` includes


def _independent_combinations(rows: Floats) -> Floats:
    """Orthonormal combinations (rank, m) of the rows, which are the rows themselves if none repeats others."""
    balanced = rows[rows.any(axis=1)]
    balanced = balanced / np.linalg.norm(balanced, axis=1, keepdims=True)
    rank = np.linalg.matrix_rank(balanced, rtol=1e-13) if balanced.size else 0
    return np.eye(rank) if rank == len(rows) else np.linalg.svd(rows, full_matrices=False)[0][:, :rank].T


class WaldTests:
    """With fixed degrees of freedom: the residual's for `lm`, else infinite, which gives z and chi-square tests."""

    name = "asymptotic"

    def __init__(self, solution: Any, fixed_df: float = np.inf) -> None:
        self.fixed_df, to_user = fixed_df, solution.basis.to_coefficients
        self.beta: Floats = solution.coefficients @ to_user.T
        self.root: Floats = to_user @ solution.coefficient_root  # whitens: RR' is the unadjusted covariance

    def covariance(self, whitened: Floats) -> Floats:
        """(B, m, m), for rows (B, m, p) already multiplied by `root`."""
        return whitened @ whitened.mT

    def variances(self, whitened: Floats) -> Floats:
        return np.vecdot(whitened, whitened)

    def df(self, whitened: Floats) -> Floats:
        return np.full(whitened.shape[:2], float(self.fixed_df))

    def joint_df(self, whitened: Floats) -> tuple[Floats, Floats | float]:
        """For independent rows: the denominator df, and the factor that scales F."""
        return self.df(whitened)[:, 0], 1.0

    def each(self, rows: Floats, null: Floats | float = 0.0) -> SingleTests:
        """A two-sided test of each row."""
        whitened, estimate = rows @ self.root, self.beta @ rows.T
        error, df = np.sqrt(self.variances(whitened)), self.df(whitened)
        statistic = (estimate - null) / error
        return SingleTests(estimate, error, df, statistic, 2 * special.stdtr(df, -np.abs(statistic)))

    def jointly(self, rows: Floats, null: Floats | float = 0.0) -> JointTest:
        """The test that all rows hold. Rows that repeat others do not count."""
        null = np.broadcast_to(null, len(rows))
        axes = _independent_combinations(rows)
        if not np.allclose(axes.T @ (axes @ null), null, rtol=0, atol=1e-8 * np.abs(null).max(initial=0)):
            raise ArgumentError("Some rows of L repeat others but their rhs does not. Remove the contradiction.")
        if not (rank := len(axes)):
            nothing = np.full(len(self.beta), np.nan)
            return JointTest(nothing, 0, nothing, nothing, 1.0)
        whitened, gaps = axes @ rows @ self.root, (self.beta @ rows.T - null) @ axes.T
        orthonormal, triangle = np.linalg.qr(whitened.mT)
        gaps = np.linalg.solve(triangle.mT, gaps[..., None])
        wald = np.sum(gaps * np.linalg.solve(self.covariance(orthonormal.mT), gaps), axis=(1, 2))
        df, scale = self.joint_df(whitened)
        statistic = scale * wald / rank
        p = np.where(np.isinf(df), special.chdtrc(rank, wald), special.fdtrc(rank, df, statistic))
        return JointTest(statistic, rank, df, p, scale)


def _forms(rows: Floats, matrices: Floats) -> Floats:
    """(B, m, c): each row's quadratic form in each of the matrices (B, c, p, p), over its squared length."""
    return np.vecdot(rows[:, None] @ matrices, rows[:, None]).mT / np.vecdot(rows, rows)[..., None]


class Satterthwaite(WaldTests):
    """Giesbrecht and Burns (1985, Biometrics 41, 477-486), from the observed information."""

    name = "Satterthwaite"

    def __init__(self, curvature: Curvature) -> None:
        super().__init__(curvature.solution)
        self.curvature = curvature

    def df(self, whitened: Floats) -> Floats:
        return self.curvature.satterthwaite_df(_forms(whitened, self.curvature.variance_slopes))

    def joint_df(self, whitened: Floats) -> tuple[Floats, float]:
        """Fai and Cornelius (1996, J. Stat. Comput. Simul. 54, 363-378): match the mean of a sum of squared t's."""
        each = self.df(np.linalg.svd(np.nan_to_num(whitened), full_matrices=False)[2])
        mean = np.sum(each / (each - 2), axis=1)
        matched = np.where((each <= 2).any(axis=1), 2, 2 * mean / (mean - each.shape[1]))
        return np.where(np.ptp(each, axis=1) < 1e-5 * each[:, 0], each.mean(axis=1), matched), 1.0


class KenwardRoger(WaldTests):
    """Kenward and Roger (1997, Biometrics 53, 983-997), from the expected information."""

    name = "Kenward-Roger"

    def __init__(self, curvature: Curvature) -> None:
        super().__init__(curvature.solution)
        self.adjusted, self.slopes = curvature.kenward_roger

    def covariance(self, whitened: Floats) -> Floats:
        return whitened @ self.adjusted @ whitened.mT

    def variances(self, whitened: Floats) -> Floats:
        return np.vecdot(whitened @ self.adjusted, whitened)

    def df(self, whitened: Floats) -> Floats:
        return 2 / np.sum(_forms(whitened, self.slopes) ** 2, axis=2)

    def joint_df(self, whitened: Floats) -> tuple[Floats, Floats | float]:
        q = whitened.shape[1]
        if q == 1:
            return self.df(whitened)[:, 0], 1.0
        axes = np.linalg.qr(whitened.mT)[0][:, None]
        restricted = axes.mT @ self.slopes @ axes
        a1, a2 = np.sum(np.einsum("bcii->bc", restricted) ** 2, axis=1), np.sum(restricted**2, axis=(1, 2, 3))
        b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = (each / (3 * q + 2 * (1 - g)) for each in (g, q - g, q + 2 - g))
        # In a balanced design with 2 df, both the mean and the variance of F are infinite, and F is exact.
        is_exact = np.abs(1 - a2 / q) + np.abs(1 - c2 * b) < 1e-5
        ratio = np.where(is_exact, 1, (1 - a2 / q) / (1 - c2 * b))
        df = 4 + (q + 2) * (1 - c3 * b) / (ratio**2 * (1 + c1 * b) - (1 - c3 * b))
        return df, np.where(is_exact, 1, df * (1 - a2 / q) / (df - 2))


def ddf_name(ddf: object) -> str:
    spelt = {"kr": "Kenward-Roger", "asymptotic": "lme4"}.get(str(ddf).casefold(), ddf)
    return choose("ddf", spelt, ["Satterthwaite", "Kenward-Roger", "lme4"])


def wald_tests(fit: LikelihoodFit, ddf: object = "Satterthwaite", solution: Any = None) -> WaldTests:
    """The tests that suit `fit`, or else a batch `solution` of its design."""
    ddf = ddf_name(ddf)
    if not fit.design.terms:
        return WaldTests(solution or fit.solution, fit.design.n - fit.basis.p if fit.has_sigma else np.inf)
    if ddf == "Kenward-Roger":
        _check_kenward_roger(fit)
    if ddf == "lme4" or not isinstance(fit, LinearFit):
        return WaldTests(solution or fit.solution)
    curvature = fit.curvature if solution is None else Curvature(solution)
    return Satterthwaite(curvature) if ddf == "Satterthwaite" else KenwardRoger(curvature)


def _check_kenward_roger(fit: LikelihoodFit) -> None:
    if not isinstance(fit, LinearFit):
        raise ArgumentError("Kenward-Roger's method is for linear models. Use the default z tests, or PBmodcomp().")
    if not fit.reml:
        raise ArgumentError("Kenward-Roger's method needs a REML fit. Use update(fit, REML=True).")
    for term, block in zip(fit.design.terms, fit.basis.covariances.blocks, strict=True):
        if not block.structure.is_linear:
            raise ArgumentError(
                f"Kenward-Roger's method needs covariances that are linear in their parameters, and {term.text} "
                "is not. Use ddf='Satterthwaite'."
            )
