"""`model_frame`: the variables of a model as it used them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.design.group_replay import fitted_scope
from lmerpy.design.rows import numeric_argument
from lmerpy.design.values import Factor, Matrix, Value
from lmerpy.design.variables import variables_in
from lmerpy.formula.nodes import Name
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.refits import has_new_response


def _columns(name: str, value: Value) -> dict[str, Any]:
    if isinstance(value, Matrix):
        return {name + suffix: column.copy() for suffix, column in zip(value.suffixes, value.columns, strict=True)}
    if not isinstance(value, Factor):
        return {name: np.array(value)}
    if value.origin == "logical":
        return {name: value.levels[value.codes].astype(bool)}
    factor = value.without_unused_levels()
    return {name: pd.Categorical.from_codes(factor.codes, pd.Index(list(factor.levels)), ordered=factor.ordered)}


@generic
def model_frame(fit: Fit) -> pd.DataFrame:
    """The rows that a fit used, with a column for each variable as the formula writes it, such as `log(x)`.

    Any `weights=` and `offset=` are the columns "(weights)" and "(offset)". For the data's own columns, see `augment`.

    >>> fit = lmer("log(Reaction) ~ Days + (1 | Subject)", load_dataset("sleepstudy"), subset="Days > 7")
    >>> model_frame(fit).head(2).round(2)
       log(Reaction)  Days Subject
    8           6.07     8     308
    9           6.14     9     308
    """
    design = fit.design
    scope = fitted_scope(design)
    columns: dict[str, Any] = {}
    formula_alone = replace(design, options=replace(design.options, weights=None, offset=None))
    for text, node in variables_in(formula_alone).items():
        if node == design.formula.response and isinstance(fit, LikelihoodFit) and has_new_response(fit):
            value = fit.response_value
        else:
            value = design.values[text] if text in design.values else scope.variable(node)[design.rows.used]
        columns |= _columns(node.name if isinstance(node, Name) else text, value)
    for name, given in (("weights", design.options.weights), ("offset", design.options.offset)):
        if given is not None:
            columns[f"({name})"] = numeric_argument(scope, given, name)[design.rows.used]
    return pd.DataFrame(columns, design.index)
