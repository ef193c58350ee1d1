"""`check_collinearity`: variance inflation factors (Fox and Monette 1992, JASA 87, 178-183)."""

import numpy as np
import pandas as pd
from scipy import special

from lmerpy.arrays import Floats
from lmerpy.design.predictor_choice import chosen_predictors, every_predictor, term_labels
from lmerpy.errors import ArgumentError, probability
from lmerpy.inference.coefficient_summary import AnyFit
from lmerpy.models.accessors import vcov
from lmerpy.models.generics import generic
from lmerpy.models.parameters import sds_and_correlations
from lmerpy.text import Printed

_ROUNDING = 1e-12


def _inflation_factors(fit: AnyFit, covariance: pd.DataFrame, predictor: int, component: str) -> dict[str, float]:
    """For one predictor's terms: det R11 det R22 / det R, where R is the correlation matrix of its slopes."""
    own = fit.design.predictors[predictor]
    terms = pd.Series(own.fixed.term_of_column, fit.design.fixed.names[own.columns])
    terms = terms[(terms >= 0) & terms.index.isin(covariance.index)]
    R = sds_and_correlations(covariance.loc[terms.index, terms.index].to_numpy())[1]
    inverse = np.linalg.inv(R)
    factors = {}
    for place, label in enumerate(term_labels(fit.design, predictor, component)):
        is_own = terms.to_numpy() == place
        block = np.ix_(is_own, is_own)
        volume = np.linalg.slogdet(R[block])[1] + np.linalg.slogdet(inverse[block])[1]
        factors[label] = float(np.exp(volume)) if is_own.any() else np.inf  # the other terms determine it
    return factors


def _limits(factors: Floats, n: int, p: int, level: float) -> Floats:
    """(2, terms), on the logit scale of R2 = 1 - 1 / VIF (Marcoulides and Raykov 2019, Educ. Psychol. Meas. 79)."""
    share = np.where(factors > 1 + _ROUNDING, 1 - 1 / factors, np.nan)
    error = (1 - share**2) * (n - 1 - p) / np.sqrt((n**2 - 1.0) * (n + 3))
    margin = special.ndtri((1 + level) / 2) * error / (share * (1 - share))
    return 1 + np.exp(special.logit(share) + np.array([-margin, margin]))


@generic
def check_collinearity(fit: AnyFit, ci: float = 0.95, *, component: str = "all") -> Printed:
    """Each fixed term's variance inflation factor: by how much the other terms raise the variance of its estimate.

    The columns are `VIF` with its interval at the level `ci`, `SE_factor` (its root) and `Tolerance` (its inverse).
    A term with several columns gets the generalised factor. Each formula of the model is checked by itself.

    component: as in `fixef`.

    >>> fit = lmer("angle ~ recipe * temp + (1 | recipe:replicate)", load_dataset("cake"))
    >>> check_collinearity(fit)["VIF"].round(1).to_dict()
    {'recipe': 133.4, 'temp': 3.0, 'recipe:temp': 156.5}
    """
    level = probability("ci", ci)
    design = fit.design
    covariance = vcov(fit, component=every_predictor(design))  # type: ignore[arg-type]
    predictors = chosen_predictors(design, component)
    found: dict[str, float] = {}
    for predictor in predictors:
        found |= _inflation_factors(fit, covariance, predictor, component)
    if not found:
        raise ArgumentError("The model has no fixed terms that could be collinear. See vcov(fit).")
    factors = np.array(list(found.values()))
    lower, upper = _limits(factors, design.n, len(covariance), level)
    table = {"VIF": factors, "VIF_CI_low": lower, "VIF_CI_high": upper}
    table |= {"SE_factor": np.sqrt(factors), "Tolerance": 1 / factors}
    layouts = [design.predictors[predictor].fixed for predictor in predictors]
    notes = [f"Confidence level used: {level:g}"]
    if any(len(term) > 1 for layout in layouts for term in layout.terms.terms):
        notes.append("Interactions raise the factors of their variables. Centre those, or check a model without them.")
    if not design.fixed.terms.intercept:
        notes.append("With no intercept, the factors also count how far each column's mean is from zero.")
    return Printed.of(pd.DataFrame(table, pd.Index(list(found), name="Term")), "Check for Multicollinearity", notes)
