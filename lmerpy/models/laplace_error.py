"""How far quadrature would move the estimates of the Laplace approximation."""

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.models.estimates import Estimates
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.laplace_setup import sigma_among
from lmerpy.numerics.laplace import LaplaceObjective
from lmerpy.numerics.laplace_problem import LaplaceProblem
from lmerpy.numerics.newton import Control, descend

_NOTABLE_SHIFT = 0.25  # standard errors
_STEP = 1e-4  # of central differences, in standard errors
_ROUGH = Control(tolerance=0.02, maxiter=8)  # where the approximation is good, that is one evaluation
# By the number of effects, which exceeds 3 only if the user has raised the limit.
# Four points are the fewest whose error falls faster than the Laplace approximation's
# (Jin and Andersson 2020, Biometrika 107, 737-744).
_TRIAL_POINTS = {1: 15, 2: 7, 3: 4}
_ADVISED_POINTS = {1: 25, 2: 15, 3: 9}


def _width(fit: LikelihoodFit) -> int:
    return sum(len(term.columns) for term in fit.design.terms)


def quadrature_shifts(fit: LikelihoodFit) -> pd.Series | None:
    """Each parameter's change, in its standard errors, after a few Newton steps on a coarse grid.

    None unless the fit is an ordinary optimum of the Laplace approximation, to a model that quadrature can fit.
    """
    if not (isinstance(fit, GeneralisedFit) and fit.nAGQ == 1 and len(fit.design.groupings) == 1):
        return None
    if _width(fit) > limits.QUADRATURE_EFFECTS or not fit.estimates.converged[0]:
        return None
    if fit.diagnoses or fit.separated(fit.solution)[0]:
        return None
    laplace = fit.solution
    problem = LaplaceProblem(fit.problem.likelihood, _TRIAL_POINTS.get(_width(fit), 4), fit.y)
    objective = LaplaceObjective(problem, laplace.y, laplace.modes.linearisation)
    moved = descend(objective, problem.space, laplace.params, np.zeros(1, dtype=np.intp), _ROUGH)
    if not np.isfinite(moved.last.value[0]):
        return None
    changes = (_values(fit, moved.params) - _values(fit, laplace.params))[0]

    steps = _STEP * laplace.parameter_root[0].T  # along which the estimates are independent
    slopes = (_values(fit, laplace.params + steps) - _values(fit, laplace.params - steps)) / (2 * _STEP)
    errors = np.linalg.norm(slopes, axis=0)
    is_at_bound = [parameter.kind == "cor" and fit.singular_terms[parameter.place] for parameter in fit.parameters]
    has_error = (errors > 0) & ~np.array(is_at_bound)
    return pd.Series(changes / np.where(has_error, errors, np.nan), fit.parameter_names)


def _values(fit: GeneralisedFit, params: Floats) -> Floats:
    """(B, parameters). Scalars stay on the scales of their links."""
    scalars = fit.problem.scalars(params)
    sigma = sigma_among(fit.family, scalars)
    beta = params[:, fit.problem.beta] @ fit.basis.to_coefficients.T
    roots = tuple(fit.basis.term_roots(params))
    own = fit.estimates
    return fit.parameter_values(Estimates(params, beta, roots, sigma, scalars, own.criterion, own.converged))


def quadrature_note(fit: LikelihoodFit, shifts: pd.Series | None) -> str | None:
    if shifts is None or not shifts.abs().max() > _NOTABLE_SHIFT:
        return None
    return (
        f"The Laplace approximation is rough here: quadrature would move {shifts.abs().idxmax()} by about "
        f"{shifts.abs().max():.1f} standard errors. Use update(fit, nAGQ={_ADVISED_POINTS.get(_width(fit), 5)})."
    )
