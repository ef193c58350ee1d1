"""The `dispformula` of a linear model as a fit of its own, for the tools that describe one linear predictor."""

from dataclasses import dataclass, replace
from typing import TypeGuard, TypeVar

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError, LmerpyWarning
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.models.fit import Fit
from lmerpy.models.linear import LinearFit, stated_linear

F = TypeVar("F", bound=Fit)
C = TypeVar("C")


@dataclass(frozen=True, eq=False, repr=False)
class DispersionFit(LinearFit):
    """Its fixed effects are the coefficients of the log SD. RR' is their covariance, for the `root` R."""

    root: Floats
    whole: CorrelatedFit

    @property
    def diagnoses(self) -> list[tuple[str, type[LmerpyWarning]]]:
        return self.whole.diagnoses

    def refuse_robust_errors(self, kind: str | None, cluster: object) -> None:
        if kind is not None or cluster is not None:
            raise ArgumentError("A linear model has robust errors only for its mean. Use component='cond' with them.")


def has_dispersion_model(fit: Fit) -> TypeGuard[CorrelatedFit]:
    return isinstance(fit, CorrelatedFit) and bool(fit.residual.dispersion_names)


def described(fit: F, component: C) -> tuple[F | DispersionFit, C | str]:
    """The fit that has the coefficients of `component`, and their component in that fit."""
    if not (isinstance(component, str) and component.lower() == "disp" and has_dispersion_model(fit)):
        return fit, component
    residuals = fit.design.residuals
    assert residuals is not None
    design = replace(
        fit.design,
        formula=replace(fit.design.formula, fixed=residuals.layout.terms, offsets=(), bars=()),
        options=replace(fit.design.options, offset=None, residuals=None),
        values=residuals.values,
        fixed=residuals.layout,
        columns=np.vstack([np.ones(fit.design.n), residuals.columns]),
        terms=(),
        offset=None,
        residuals=None,
    )
    kept = np.append(0, 1 + fit.residual.dispersion.kept)
    beta = np.zeros(len(design.columns))
    beta[kept] = fit.dispersion_coefficients
    model = stated_linear(design, False, beta, (), np.ones(1))
    root = model.basis.aliases[:, kept] @ fit.dispersion_root
    return DispersionFit(design, model.problem, model.y, model.estimates, model.control, False, (), root, fit), "cond"
