"""Wald tests with cluster-robust standard errors."""

import copy
from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError
from lmerpy.inference.degrees import JointTest, WaldTests, ddf_name, requested_tests, wald_tests
from lmerpy.models.dispersion import DispersionFit
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.sandwiches import Sandwich, sandwich_of

_UNBIASED = 1 - 1e-6  # CR2 shows less of the variance only where an estimate rests on a single cluster


class RobustTests(WaldTests):
    def __init__(self, fit: LikelihoodFit, sandwich: Sandwich) -> None:
        self.fit = fit
        self.sandwich = sandwich
        self.fixed_df = np.inf
        self.beta = fit.beta[None]
        self.notes = (sandwich.note,)

    def jointly(self, rows: Floats, null: Floats | float = 0.0) -> JointTest:
        """J clusters cannot test J constraints or more."""
        count = self.sandwich.clustering.count
        if len(rows) >= count and np.linalg.matrix_rank(rows) >= count:
            nothing = np.full(1, np.nan)
            return JointTest(nothing, int(np.linalg.matrix_rank(rows)), nothing, nothing, 1.0)
        return super().jointly(rows, null)


class PlainSandwich(RobustTests):
    """Z and chi-square tests of a generalised model."""

    def __init__(self, fit: LikelihoodFit, sandwich: Sandwich) -> None:
        super().__init__(fit, sandwich)
        self.root = sandwich.root[None, : fit.basis.p]

    def _with(self, beta: Floats, root: Floats) -> WaldTests:
        tests = copy.copy(self)
        tests.beta = beta[None]
        tests.root = root[None]
        return tests

    def of_reported(self) -> WaldTests:
        return self._with(self.fit.reported_beta, self.sandwich.reported_root(self.fit))

    def with_scalars(self) -> WaldTests:
        """For rows over the coefficients and then the family's scalars, on the scales of their links."""
        scalars = self.fit.problem.scalars(self.fit.estimates.params)[0]
        return self._with(np.append(self.fit.beta, scalars), self.sandwich.root)


class SmallSampleSandwich(RobustTests):
    """T tests with Satterthwaite's df, and the approximate Hotelling test of Pustejovsky and Tipton (2018)."""

    name = "Satterthwaite"

    def __init__(self, fit: LikelihoodFit, sandwich: Sandwich) -> None:
        super().__init__(fit, sandwich)
        assert sandwich.linear is not None
        self.linear = sandwich.linear
        self.root = fit.basis.to_coefficients @ fit.solution.conditional_root
        self.covariance = sandwich.factor * self.linear.covariance

    def wald(self, axes: Floats, gaps: Floats) -> Floats:
        return np.sum(gaps * (np.linalg.pinv(axes.mT @ self.covariance @ axes, hermitian=True) @ gaps), axis=(1, 2))

    def variances(self, whitened: Floats) -> Floats:
        return np.maximum(np.vecdot(whitened @ self.covariance, whitened), 0)

    def _wishart_df(self, axes: Floats) -> float:
        df, share = self.linear.wishart_df(axes)
        return np.nan if self.sandwich.kind == "CR2" and share < _UNBIASED else df

    def df(self, whitened: Floats) -> Floats:
        df = np.full(whitened.shape[:2], np.nan)
        for place, row in enumerate(whitened[0]):
            if row.any():
                df[0, place] = self._wishart_df(row[:, None] / np.linalg.norm(row))
        return df

    def joint_df(self, axes: Floats, triangle: Floats) -> tuple[Floats, Floats | float]:
        eta = self._wishart_df(axes[0])
        df = eta - axes.shape[2] + 1
        df = df if df > 0 else np.nan
        return np.array([df]), df / eta


class DispersionTests(WaldTests):
    def __init__(self, fit: DispersionFit) -> None:
        self.fixed_df = np.inf
        self.beta = fit.beta[None]
        self.root = fit.root[None]


def chosen_tests(
    fit: LikelihoodFit, ddf: str | None, vcov: str | None, cluster: Any, is_default: bool = False
) -> WaldTests:
    """The tests that a user's `ddf`, `vcov` and `cluster` ask for.

    is_default: "Satterthwaite" stands for the tests that suit the fit, as it does where it is the default.
    """
    if isinstance(fit, DispersionFit):
        fit.refuse_robust_errors(vcov, cluster)
        if ddf is not None and ddf != "asymptotic":
            raise ArgumentError("The dispersion has z and chi-square tests. Leave out ddf.")
        return DispersionTests(fit)
    if vcov is not None and ddf is not None and ddf_name(ddf) != "Satterthwaite":
        raise ArgumentError(f"Robust errors come with their own degrees of freedom. Leave out ddf={ddf!r}, or vcov.")
    sandwich = sandwich_of(fit, vcov, cluster)
    if sandwich is None:
        return wald_tests(fit, ddf or "Satterthwaite") if is_default else requested_tests(fit, ddf)
    return PlainSandwich(fit, sandwich) if sandwich.linear is None else SmallSampleSandwich(fit, sandwich)
