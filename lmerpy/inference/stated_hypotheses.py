"""Read the L and rhs of a linear hypothesis. Whatever has labels is matched by them, or refused."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError, listing, suggestion
from lmerpy.models import fit_notes
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.ordinal import OrdinalFit

_ESTIMABLE = 1e-7  # the share of a row that may lie outside the span of X's rows


def hypothesis_rows(fit: LikelihoodFit, L: Any) -> tuple[Floats, list[Any]]:
    """Rows over the reported coefficients and their labels, from numbers or from weights by name."""
    rows = []
    labels = []
    for label, given in _labelled_rows(L, fit):
        rows.append(_estimable(fit, _weights(fit, given)))
        labels.append(label)
    if not np.any(rows):
        raise _malformed(fit)
    return np.array(rows), labels


def null_values(rhs: Any, labels: list[Any]) -> Floats:
    """(m,): the value of each row under the null hypothesis."""
    if isinstance(rhs, Mapping | pd.Series):
        named = list(rhs.keys())
        if len(named) != len(labels) or set(named) != set(labels) or len(set(named)) != len(named):
            raise ArgumentError(
                f"rhs is labelled {listing(map(str, named))}, but the rows of L are {listing(map(str, labels))}. "
                "Give one value for each label, or a plain list in the rows' order."
            )
        rhs = [rhs[label] for label in labels]
    null = np.asarray(rhs)
    if null.dtype.kind not in "fi" or null.shape not in ((), (len(labels),)) or not np.isfinite(null).all():
        raise ArgumentError(f"rhs must be one number, or one for each of the {len(labels)} rows of L.")
    return np.broadcast_to(null.astype(np.float64), len(labels))


def on_columns(fit: LikelihoodFit, rows: Floats) -> Floats:
    """(m, p): the same rows over the columns of X."""
    if not isinstance(fit, OrdinalFit):
        return rows
    if rows[:, : len(fit.thresholds.names)].any():
        raise ArgumentError("L cannot constrain the thresholds here. Use contest(), or compare kinds of threshold.")
    return rows[:, fit.thresholds.size :]


def _all_names(fit: LikelihoodFit) -> list[str]:
    return fit.reported_columns(np.arange(len(fit.design.columns)))[1]


def _malformed(fit: LikelihoodFit) -> ArgumentError:
    return ArgumentError(
        f"L must have rows of {len(fit.reported_names)} finite numbers, not all zero, one for each coefficient; "
        "or give weights by name, as in {'b': 1, 'a': -1}."
    )


def _is_row(item: Any) -> bool:
    return isinstance(item, str | Mapping | list | tuple) or np.ndim(item) > 0


def _is_positional(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


def _labelled_rows(L: Any, fit: LikelihoodFit) -> list[tuple[Any, Any]]:
    """Each row's label, and the row as it was given."""
    if not isinstance(L, pd.DataFrame) and nw.dependencies.is_into_dataframe(L):
        L = pd.DataFrame(nw.from_native(L, eager_only=True).to_dict(as_series=False))
    if isinstance(L, pd.DataFrame):
        if not _is_positional(L.columns):
            return list(L.fillna(0).iterrows())  # a frame made from dicts has gaps for the names that they omit
        if len(L) > 1 and set(L.index) in (set(fit.reported_names), set(_all_names(fit))):
            raise ArgumentError("L has the coefficients' names on its rows. Put them on its columns, as in L.T.")
        return list(L.iterrows())
    if isinstance(L, Mapping) and all(_is_row(row) and not isinstance(row, str) for row in L.values()):
        return list(L.items())
    if isinstance(L, np.ndarray | pd.Index):
        L = L.tolist()
    rows = L if isinstance(L, list | tuple) and all(map(_is_row, L)) else [L]
    return [(row if isinstance(row, str) else place, row) for place, row in enumerate(rows)]


def _weights(fit: LikelihoodFit, given: Any) -> Floats:
    """One row, over the fitted coefficients or over all columns of X."""
    names = _all_names(fit)
    if isinstance(given, str):
        given = {given: 1}
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and not _is_positional(given.index)):
        by_name = dict(given.items())
        if len(by_name) < len(given):
            raise ArgumentError("L names a coefficient twice. Give each one weight.")
        known = set(names)
        for name in by_name:
            if name not in known:
                raise ArgumentError(f"The model has no coefficient {name!r}. {suggestion(name, names)}")
        given = [by_name.get(name, 0) for name in names]
    try:
        row = np.atleast_1d(np.asarray(given, dtype=np.float64))
    except (TypeError, ValueError):
        raise _malformed(fit) from None
    if row.shape not in ((len(names),), (len(fit.reported_names),)) or not np.isfinite(row).all():
        raise _malformed(fit)
    return row


def _estimable(fit: LikelihoodFit, row: Floats) -> Floats:
    """(p,): the row over the fitted coefficients, if its weights on the aliased ones follow from those."""
    if len(row) == len(fit.reported_names):
        return row
    if isinstance(fit, OrdinalFit):  # the thresholds' weights amount to one on the intercept
        own, slopes = np.split(row, [len(fit.thresholds.names)])
        return np.append(own, _on_kept_columns(fit, np.append(own @ fit.thresholds.to_reported[:, 0], slopes))[1:])
    return _on_kept_columns(fit, row)


def _on_kept_columns(fit: LikelihoodFit, row: Floats) -> Floats:
    kept = row[fit.basis.kept]
    aliases = fit.basis.aliases
    size = np.abs(kept).sum() + np.abs(kept) @ np.abs(aliases)
    if np.any(np.abs(kept @ aliases - row) > _ESTIMABLE * size):
        raise ArgumentError(f"L is not estimable. {fit_notes.aliasing_note(fit)} Test only what the data determine.")
    return kept
