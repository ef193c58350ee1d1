"""`predict`."""

from typing import Any

import pandas as pd

from lmerpy.design.selection import selected_effects
from lmerpy.errors import choose, flag
from lmerpy.models.fit import LikelihoodFit, method
from lmerpy.models.predictions import linear_predictor, matrices_for


@method
def predict(
    fit: LikelihoodFit,
    newdata: Any = None,
    re_form: object = None,
    allow_new_levels: bool = False,
    type: str = "link",
    *,
    offset: Any = None,
    random_only: bool = False,
) -> pd.Series:
    """One prediction for each row of `newdata`, or of the fitted data; NaN where a needed value is missing.

    re_form: the random effects to include: None for all, "~0" for none, or terms such as "~(1 | g)".
    allow_new_levels: predict groups that were not fitted at the population level.
    type: "link" or "response".
    offset: for the new rows, if the model's was given as an array.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> predict(fit, {"Days": [0, 9]}, re_form="~0").round(1).tolist()
    [251.4, 345.6]
    """
    scale, selected = choose("type", type, ["link", "response"]), selected_effects(fit.design, re_form)
    rows = matrices_for(fit, newdata, selected, allow_new_levels, offset)
    eta = linear_predictor(fit, rows, selected, fixed=not flag("random_only", random_only))
    return pd.Series(rows.padded(eta if scale == "link" else fit.mean(eta)), rows.index)
