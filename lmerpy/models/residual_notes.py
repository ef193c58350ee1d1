"""What the user is told when the data do not settle the residuals' covariance."""

import numpy as np

from lmerpy.arrays import Floats, places_by_code
from lmerpy.design.design import Design, Series
from lmerpy.design.values import Factor
from lmerpy.errors import ConvergenceWarning, LmerpyWarning, RankWarning, SingularFitWarning, listing
from lmerpy.models.fit_notes import STOPPED_EARLY
from lmerpy.models.linear import LinearFit
from lmerpy.models.residual_parameters import ResidualParameters

_NO_INFORMATION = 1e-7  # over a long step, in units of deviance
_INVOLVED = 1e-4  # the share of a parameter that must lie in flat directions for it to be named
_VANISHED = 1e-3  # an SD, over the largest
_EXACT = 1e-8  # a residual, over the response's SD


def residual_notes(fit: LinearFit, residual: ResidualParameters) -> list[tuple[str, type[LmerpyWarning]]]:
    series = fit.design.series
    if series is not None and series.visits and not fit.estimates.converged[0]:
        return [(_too_rich_note(series, residual), ConvergenceWarning)]
    unshared = _unshared_note(fit, residual)
    boundary = _boundary_note(fit, residual)
    flat = None if unshared or boundary else _flat_note(fit, residual)
    found: list[tuple[str | None, type[LmerpyWarning]]] = [
        (_aliasing_note(fit, residual), RankWarning),
        (unshared, RankWarning),
        (boundary, SingularFitWarning),
        (flat, RankWarning),
    ]
    notes = [(note, category) for note, category in found if note]
    if notes and not fit.estimates.converged[0]:  # the general note gives way to these
        notes.append((STOPPED_EARLY, ConvergenceWarning))
    return notes


def vanishing_sd_message(design: Design, y: Floats) -> str:
    """It names the levels with an SD of their own in which the fixed effects leave no residual."""
    assert design.residuals is not None
    y = y if design.offset is None else y - design.offset
    exact = []
    for text, value in design.residuals.values.items():
        if isinstance(value, Factor):
            for rows in places_by_code(value.codes):
                X = design.columns[:, rows].T
                residuals = y[rows] - X @ np.linalg.lstsq(X, y[rows])[0]
                if np.abs(residuals).max() < _EXACT * y.std():
                    exact.append(f"{text} = {value.labels[value.codes[rows[0]]]}")
    where = f"where {listing(exact)}" if exact else "in some rows"
    return (
        f"The residual SD falls to zero {where}, since the model fits the response there exactly, as it does a change "
        "from baseline at the baseline. Leave out those rows, or give fewer levels their own SD."
    )


def _too_rich_note(series: Series, residual: ResidualParameters) -> str:
    return (
        f"{STOPPED_EARLY} {series.structure!r} "
        f"has {residual.layout.rows.size + 1:,} parameters for {series.groups.max() + 1:,} groups, and with too few "
        "groups at some visits its matrix tends to a singular one. Use a structure with fewer, such as ar1h() or cs()."
    )


def _aliasing_note(fit: LinearFit, residual: ResidualParameters) -> str | None:
    assert fit.design.residuals is not None
    dropped = [name for name in fit.design.residuals.layout.names[1:] if name not in residual.dispersion_names]
    if not dropped:
        return None
    return f"The data cannot estimate a residual SD of its own for {listing(dropped, 10)}, so that was dropped."


def _unshared_note(fit: LinearFit, residual: ResidualParameters) -> str | None:
    series = fit.design.series
    if series is None or len(residual.shown) == residual.correlation.size:
        return None
    hidden = np.delete(np.array(residual.correlation.names, dtype=object), residual.shown)
    group = series.grouping.name if series.grouping else "group"
    return (
        f"In {series.structure!r}, the correlation {listing(hidden, 10)} is unidentified, since no {group} has both "
        "of such a pair of visits. It is left out, and the other estimates do not depend on it."
    )


def _boundary_note(fit: LinearFit, residual: ResidualParameters) -> str | None:
    params = fit.estimates.params
    series = fit.design.series
    places = np.intersect1d(residual.at_bounds(params), residual.shown)
    if series is not None and len(places):
        values = residual.correlation.values(params[:, residual.of_correlation])[0]
        ends = ", ".join(f"{residual.correlation.names[place]} = {values[place]:.3g}" for place in places)
        return f"boundary fit: {series.structure!r} is at the end of its range ({ends}), so try a simpler structure."
    return None


def _flat_note(fit: LinearFit, residual: ResidualParameters) -> str | None:
    """For a direction with neither slope nor information, along which a parameter of the residuals moves."""
    solution = fit.solution
    last = fit.search.optimum.last if fit.search else solution.evaluation()
    directions = fit.problem.space.inward(solution.params)[0]
    slopes = directions @ last.gradient[0]
    sensitivity = directions @ last.information[0] @ directions.T + slopes * slopes[:, None]
    strengths, axes = np.linalg.eigh(np.nan_to_num(sensitivity))
    involved = np.sum(axes[:, strengths < _NO_INFORMATION] ** 2, axis=1) > _INVOLVED
    if not involved[residual.first :].any():
        return None
    sds = residual.layout.rows.sds(solution.params[:, residual.first :])[0]
    if involved[residual.of_dispersion].any() and sds.min() < _VANISHED * sds.max():
        rows = fit.design.table.row_labels(fit.design.positions[sds < 2 * sds.min()])
        return (
            f"The residual SD is estimated as zero in rows {listing(rows)}, which the rest of the model fits exactly. "
            "Give fewer levels their own SD."
        )
    pairs = zip(fit.design.terms, fit.basis.covariances.blocks, strict=True)
    parts = [term.text for term, block in pairs if involved[block.params].any()]
    series = fit.design.series
    if series is not None and (involved[residual.of_correlation].any() or series.structure.is_mmrm):
        parts.append(repr(series.structure))
    if involved[residual.of_dispersion].any() and fit.fitter != "mmrm":
        parts.append("dispformula")
    remedy = "Remove one of them." if len(parts) > 1 else "Use a simpler one, or remove fixed effects for its groups."
    return (
        f"These data cannot identify the parameters of {' and '.join(parts)}: other values fit equally well. {remedy}"
    )
