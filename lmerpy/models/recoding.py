"""Random effects under ||, in the coding of the fixed effects, so that the two can be added."""

import numpy as np
import pandas as pd

from lmerpy.design.design import Design, RandomTerm
from lmerpy.design.values import Factor

_ROUNDING = 1e-8  # relative to the length of a column


def in_fixed_coding(design: Design, effects: pd.DataFrame, grouping: str, estimated: pd.Index) -> pd.DataFrame:
    """A grouping's `effects` (levels, columns), with one column for each coefficient that they add to.

    A column of Z that is X times a vector a adds a times its effect to the `estimated` coefficients.
    """
    terms = [term for term in design.terms if term.grouping.name == grouping]
    if any(_has_own_coding(design, term) for term in terms):
        ends = np.cumsum([len(term.names) for term in terms])
        parts = []
        for term, end in zip(terms, ends, strict=True):
            own = effects.iloc[:, end - len(term.names) : end]
            parts.append(_recoded(design, term, own, estimated) if _has_own_coding(design, term) else own)
        effects = pd.concat(parts, axis=1)
    return effects.T.groupby(level=0, sort=False).sum().T


def _has_own_coding(design: Design, term: RandomTerm) -> bool:
    if not term.bar.split:
        return False
    variables = [node.text for node in term.layout.source_of_column(term.part.start)]
    factors = [text for text in variables if isinstance(design.values[text], Factor)]
    return not all(map(design.options.recorded.is_plain, factors))


def _recoded(design: Design, term: RandomTerm, effects: pd.DataFrame, estimated: pd.Index) -> pd.DataFrame:
    """For a term of one column. It stays as it is if the fixed effects have nothing like it."""
    names = pd.Index(design.fixed.names)
    is_usable = names.isin(estimated) & (design.fixed.predictors == term.layout.predictors[term.part.start])
    X = design.columns[is_usable].T
    lengths = np.linalg.norm(X, axis=0)
    z = term.columns[0]
    shares = np.linalg.lstsq(X / lengths, z)[0]
    tolerance = _ROUNDING * np.linalg.norm(z)
    if np.linalg.norm(z - X @ (shares / lengths)) > tolerance:
        return effects
    is_involved = np.abs(shares) > tolerance
    a = (shares / lengths)[is_involved]
    return pd.DataFrame(effects.to_numpy() * a, effects.index, names[is_usable][is_involved])
