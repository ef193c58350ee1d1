"""Wald tests of the fixed effects, with each method's denominator degrees of freedom.

Everything here serves a batch of B fits of one design. Hypotheses are rows (m, p) on the user's scale.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError, choose
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.linear import LinearFit
from lmerpy.models.ordinal import OrdinalFit
from lmerpy.numerics.curvature import Curvature

_CLEARLY_INDEPENDENT = 1e-6  # the share of each row's squared length that the earlier rows leave
_RESOLVED = 1e-10  # the smallest eigenvalue over the largest, for its axis to be accurate
_SAME_DF = 1e-5  # relative
_EXACT_F = 1e-5  # how near Kenward and Roger's moments of F must be to infinite


class SingleTests(NamedTuple):
    """A t or z test of each of m rows. All fields are (B, m)."""

    estimate: Floats
    error: Floats
    df: Floats
    statistic: Floats
    p: Floats


class JointTest(NamedTuple):
    """An F test of `rank` constraints. Its other fields are (B,)."""

    statistic: Floats
    rank: int
    df: Floats
    p: Floats
    scaling: Floats | float  # which `statistic` includes


def _independent_rows(rows: Floats, null: Floats) -> tuple[Floats, Floats]:
    """The same hypothesis without rows that repeat others, as rows (rank, p) and their null values (rank,)."""
    balanced = rows[rows.any(axis=1)]
    balanced = balanced / np.linalg.norm(balanced, axis=1, keepdims=True)
    rank = _rank(balanced)
    if rank == len(rows):
        return rows, null
    axes = np.linalg.svd(rows, full_matrices=False)[0][:, :rank].T
    if not np.allclose(axes.T @ (axes @ null), null, rtol=0, atol=1e-8 * np.abs(null).max()):
        raise ArgumentError("Some rows of L repeat others but their rhs does not. Remove the contradiction.")
    return axes @ rows, axes @ null


def _rank(unit_rows: Floats) -> int:
    if not unit_rows.size:
        return 0
    # Cholesky's method settles the usual case at a small part of the cost of singular values.
    factor, failed = linalg.lapack.dpotrf(unit_rows @ unit_rows.T)
    if not failed and np.all(factor.diagonal() ** 2 > _CLEARLY_INDEPENDENT):
        return len(unit_rows)
    return int(np.linalg.matrix_rank(unit_rows, rtol=1e-13))


class WaldTests:
    """With fixed degrees of freedom: the residual's for `lm`, else infinite, which gives z and chi-square tests."""

    name = "asymptotic"
    notes: tuple[str, ...] = ()  # on the standard errors, if they are not the model's own

    def __init__(self, solution: Any, fixed_df: float = np.inf) -> None:
        self.fixed_df = fixed_df
        to_user = solution.basis.to_coefficients
        self.beta: Floats = solution.coefficients @ to_user.T
        self.root: Floats = to_user @ solution.coefficient_root  # whitens: RR' is the unadjusted covariance

    @property
    def is_chi_square(self) -> bool:
        return self.name == "asymptotic" and bool(np.isinf(self.fixed_df))

    def of_reported(self) -> "WaldTests":
        """For rows over the coefficients that users see."""
        return self

    def wald(self, axes: Floats, gaps: Floats) -> Floats:
        """(B,): the Wald statistic of `gaps` (B, m, 1) along orthonormal `axes` (B, p, m) of the whitened space."""
        return np.sum(gaps**2, axis=(1, 2))

    def variances(self, whitened: Floats) -> Floats:
        """(B, m), for rows (B, m, p) already multiplied by `root`."""
        return np.vecdot(whitened, whitened)

    def df(self, whitened: Floats) -> Floats:
        return np.full(whitened.shape[:2], float(self.fixed_df))

    def joint_df(self, axes: Floats, triangle: Floats) -> tuple[Floats, Floats | float]:
        """The denominator df, and the factor that scales F, for whitened rows whose transpose is `axes @ triangle`."""
        return self.df(axes.mT)[:, 0], 1.0

    def each(self, rows: Floats, null: Floats | float = 0.0) -> SingleTests:
        """A two-sided test of each row."""
        whitened = rows @ self.root
        estimate = self.beta @ rows.T
        error = np.sqrt(self.variances(whitened))
        df = self.df(whitened)
        statistic = (estimate - null) / error
        return SingleTests(estimate, error, df, statistic, 2 * special.stdtr(df, -np.abs(statistic)))

    def jointly(self, rows: Floats, null: Floats | float = 0.0) -> JointTest:
        """The test that all rows hold. Rows that repeat others do not count."""
        rows, null = _independent_rows(rows, np.broadcast_to(null, len(rows)))
        rank = len(rows)
        if not rank:
            nothing = np.full(len(self.beta), np.nan)
            return JointTest(nothing, 0, nothing, nothing, 1.0)
        axes, triangle = np.linalg.qr((rows @ self.root).mT)
        gaps = self.beta @ rows.T - null
        wald = self.wald(axes, np.linalg.solve(triangle.mT, gaps[..., None]))
        df, scale = self.joint_df(axes, triangle)
        statistic = scale * wald / rank
        p = np.where(np.isinf(df), special.chdtrc(rank, wald), special.fdtrc(rank, df, statistic))
        return JointTest(statistic, rank, df, p, scale)


class OrdinalTests(WaldTests):
    """The reported thresholds depend on the gaps as well as on the intercept."""

    def __init__(self, fit: OrdinalFit, solution: Any) -> None:
        super().__init__(solution or fit.solution)
        self.fit = fit
        self.solution = solution

    def of_reported(self) -> WaldTests:
        fit = self.fit
        tests = copy.copy(self)
        if self.solution is None:
            tests.beta = fit.reported_beta[None]
            tests.root = fit.reported_root[None]
            return tests
        of_beta, of_gaps = np.split(self.solution.joint_root, [fit.basis.p], axis=1)
        tests.beta = fit.reported(self.beta, fit.problem.scalars(self.solution.params))
        tests.root = fit.reported((fit.basis.to_coefficients @ of_beta).mT, of_gaps.mT).mT
        return tests


def _forms(rows: Floats, matrices: Floats) -> Floats:
    """(B, m, c): each row's quadratic form in each of the matrices (B, c, p, p), over its squared length."""
    forms = np.vecdot(rows[:, None] @ matrices, rows[:, None]).mT
    return forms / np.vecdot(rows, rows)[..., None]


def _principal_axes(triangle: Floats) -> Floats:
    """(B, m, m): the left singular vectors, one to a column."""
    triangle = np.nan_to_num(triangle)
    variances, axes = np.linalg.eigh(triangle @ triangle.mT)
    if np.all(variances[:, 0] > _RESOLVED * variances[:, -1]):
        return axes
    return np.linalg.svd(triangle)[0]  # slower, but it does not square the spread of the rows' sizes


class Satterthwaite(WaldTests):
    """Giesbrecht and Burns (1985, Biometrics 41, 477-486), from the observed information."""

    name = "Satterthwaite"

    def __init__(self, curvature: Curvature) -> None:
        super().__init__(curvature.solution)
        self.curvature = curvature

    def df(self, whitened: Floats) -> Floats:
        return self.curvature.satterthwaite_df(_forms(whitened, self.curvature.variance_slopes))

    def joint_df(self, axes: Floats, triangle: Floats) -> tuple[Floats, float]:
        """Fai and Cornelius (1996, J. Stat. Comput. Simul. 54, 363-378): match the mean of a sum of squared t's."""
        nu = self.df((axes @ _principal_axes(triangle)).mT)
        mean = np.sum(nu / (nu - 2), axis=1)
        matched = np.where((nu <= 2).any(axis=1), 2, 2 * mean / (mean - nu.shape[1]))
        are_equal = np.ptp(nu, axis=1) < _SAME_DF * nu[:, 0]
        return np.where(are_equal, nu.mean(axis=1), matched), 1.0


class KenwardRoger(WaldTests):
    """Kenward and Roger (1997, Biometrics 53, 983-997), in the form that is linear in the covariances."""

    name = "Kenward-Roger"

    def __init__(self, curvature: Curvature) -> None:
        super().__init__(curvature.solution)
        self.adjusted, self.slopes = curvature.kenward_roger

    def wald(self, axes: Floats, gaps: Floats) -> Floats:
        return np.sum(gaps * np.linalg.solve(axes.mT @ self.adjusted @ axes, gaps), axis=(1, 2))

    def variances(self, whitened: Floats) -> Floats:
        return np.vecdot(whitened @ self.adjusted, whitened)

    def df(self, whitened: Floats) -> Floats:
        return 2 / np.sum(_forms(whitened, self.slopes) ** 2, axis=2)

    def joint_df(self, axes: Floats, triangle: Floats) -> tuple[Floats, Floats | float]:
        """In the symbols of the paper's section 4."""
        q = axes.shape[2]
        if q == 1:
            return self.df(axes.mT)[:, 0], 1.0
        restricted = axes.mT[:, None] @ self.slopes @ axes[:, None]
        a1 = np.sum(np.einsum("bcii->bc", restricted) ** 2, axis=1)
        a2 = np.sum(restricted**2, axis=(1, 2, 3))
        b = (a1 + 6 * a2) / (2 * q)
        g = ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        # In a balanced design with 2 df, both the mean and the variance of F are infinite, and F is exact.
        is_exact = np.abs(1 - a2 / q) + np.abs(1 - c2 * b) < _EXACT_F
        ratio = np.where(is_exact, 1, (1 - a2 / q) / (1 - c2 * b))
        df = 4 + (q + 2) * (1 - c3 * b) / (ratio**2 * (1 + c1 * b) - (1 - c3 * b))
        return df, np.where(is_exact, 1, df * (1 - a2 / q) / (df - 2))


def ddf_name(ddf: object) -> str:
    spelt = {"kr": "Kenward-Roger", "asymptotic": "lme4"}.get(str(ddf).casefold(), ddf)
    return choose("ddf", spelt, ["Satterthwaite", "Kenward-Roger", "lme4"])


def either_ddf(ddf: str | None, lmer_df: str | None) -> str | None:
    """The method, which a call may name as lmerTest does or as emmeans does."""
    if ddf is not None and lmer_df is not None and ddf_name(ddf) != ddf_name(lmer_df):
        raise ArgumentError(f"ddf={ddf!r} and lmer_df={lmer_df!r} are one argument. Give one of them.")
    return ddf if lmer_df is None else lmer_df


def wald_tests(fit: LikelihoodFit, ddf: object = "Satterthwaite", solution: Any = None) -> WaldTests:
    """The tests that suit `fit`, or else a batch `solution` of its design."""
    ddf = ddf_name(ddf)
    if ddf == "Kenward-Roger" and fit.fitter != "lm":  # for lm, it is the exact test
        _check_kenward_roger(fit)
    if isinstance(fit, OrdinalFit):
        return OrdinalTests(fit, solution)
    if not fit.design.terms and fit.design.residuals is None:
        return WaldTests(solution or fit.solution, fit.design.n - fit.basis.p if fit.takes_t_tests else np.inf)
    if ddf == "lme4" or not isinstance(fit, LinearFit):
        return WaldTests(solution or fit.solution)
    curvature = fit.curvature if solution is None else fit.curvature_of(solution)
    return Satterthwaite(curvature) if ddf == "Satterthwaite" else KenwardRoger(curvature)


def requested_tests(fit: LikelihoodFit, ddf: str | None) -> WaldTests:
    """The tests by the method that a user named, which must apply to `fit`. None stands for those that suit it."""
    if ddf is None:
        return wald_tests(fit)
    if ddf_name(ddf) == "Satterthwaite" and not isinstance(fit, LinearFit):
        raise ArgumentError("Satterthwaite's method is for linear models. Leave out ddf, or use PBmodcomp().")
    return wald_tests(fit, ddf)


def _check_kenward_roger(fit: LikelihoodFit) -> None:
    if not isinstance(fit, LinearFit):
        raise ArgumentError("Kenward-Roger's method is for linear models. Use the default z tests, or PBmodcomp().")
    if not fit.reml:
        raise ArgumentError("Kenward-Roger's method needs a REML fit. Use update(fit, REML=True).")
