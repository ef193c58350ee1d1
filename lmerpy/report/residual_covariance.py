"""What summaries and tables show of correlated or unequal residuals."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from lmerpy import text
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.group_covariance import visit_covariances
from lmerpy.numerics.correlations import ContinuousFirstOrder, FirstOrder

_FAR_FROM_UNIT = 5


def dispersion_table(fit: LikelihoodFit) -> pd.DataFrame | None:
    """Wald tests of the coefficients of a linear model's `dispformula`."""
    if not (isinstance(fit, CorrelatedFit) and fit.has_dispformula):
        return None
    errors = np.linalg.norm(fit.dispersion_root, axis=1)
    z = fit.dispersion_coefficients / errors
    columns = {
        "Estimate": fit.dispersion_coefficients,
        "Std. Error": errors,
        "z value": z,
        "Pr(>|z|)": 2 * ndtr(-abs(z)),
    }
    return pd.DataFrame(columns, fit.dispersion_names)


def _over_typical_gap(fit: CorrelatedFit) -> str:
    """Phi is the correlation over one unit of time. Where rows are seconds or years apart, it prints as 0 or 1."""
    correlation = fit.residual.correlation
    if not isinstance(correlation, FirstOrder | ContinuousFirstOrder):
        return ""
    gap = correlation.gap if isinstance(correlation, FirstOrder) else correlation.distances[1]
    if 1 / _FAR_FROM_UNIT < gap < _FAR_FROM_UNIT:
        return ""
    gap = round(gap) if isinstance(correlation, FirstOrder) else gap
    value = correlation.at(fit.estimates.params[:, fit.residual.of_correlation], np.array([gap]))[0, 0]
    return f", which is {value:.3g} over the typical gap of {gap:.3g}"


def residual_tables(fit: LikelihoodFit, with_dispersion: bool = False) -> dict[str, pd.DataFrame]:
    """Frames of numbers, by their headings."""
    if not isinstance(fit, CorrelatedFit):
        return {}
    series = fit.design.series
    tables = {}
    if series is not None and series.structure.is_mmrm:
        for name, frame in visit_covariances(fit).items():
            tables["Covariance of the visits" + ("" if series.strata is None else f" in {name}")] = frame
    elif series is not None:
        values = fit.residual.correlations(fit.estimates.params)
        heading = f"Correlation structure {series.structure!r}{_over_typical_gap(fit)}"
        tables[heading] = pd.DataFrame(values, [""], fit.residual.correlation_names)
    if with_dispersion and fit.has_dispformula:
        tables["Dispersion model (log SD)"] = pd.DataFrame([fit.dispersion_coefficients], [""], fit.dispersion_names)
    return tables


def residual_line(fit: LikelihoodFit) -> str:
    """What the table of random effects would show, for a fit that has none."""
    if not isinstance(fit, CorrelatedFit) or fit.design.terms:
        return ""
    groups = "".join(f", groups:  {name}, {grouping.size}" for name, grouping in fit.design.all_groupings.items())
    counts = f"Number of obs: {fit.design.n}{groups}"
    if fit.fitter == "mmrm":
        return counts
    return f"Residual standard error: {text.number(fit.estimates.sigma[0], 4)}\n{counts}"


def residual_text(fit: LikelihoodFit, with_dispersion: bool = False) -> str:
    parts = []
    for heading, table in residual_tables(fit, with_dispersion).items():
        cells = np.reshape(text.numbers(table.to_numpy().ravel(), 4), table.shape)
        if len(table) == 1:
            body = text.named_numbers(dict(zip(table.columns, cells[0], strict=True)))
        else:
            body = text.grid(list(table.index), zip(table.columns, cells.T.tolist(), strict=True))
        parts.append(f"{heading}:\n{body}")
    return "\n".join(filter(None, [*parts, residual_line(fit)]))
