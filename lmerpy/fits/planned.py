"""`simulate` and `power` for a planned study: from a formula, a table of predictors and stated parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from lmerpy.arrays import Seed
from lmerpy.design.design import Options
from lmerpy.errors import ArgumentError
from lmerpy.families.further import with_formulas
from lmerpy.families.lookup import as_family
from lmerpy.fits.likelihood import with_methods
from lmerpy.inference.power import power
from lmerpy.models import stated
from lmerpy.models.generics import specialises
from lmerpy.models.predictions import simulate
from lmerpy.text import Printed


@specialises(simulate)
def simulate_planned_design(
    formula: str,
    data: Any = None,
    *,
    fixef: Any = None,
    VarCorr: Mapping[str, Any] | None = None,
    sigma: float | None = None,
    family: Any = "gaussian",
    ziformula: str | None = None,
    dispformula: str | None = None,
    nsim: int = 1,
    seed: Seed = None,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> pd.DataFrame:
    if data is None:
        raise ArgumentError("A formula needs a table of its predictors and groups: simulate(formula, data, fixef=...).")
    options = Options(weights, offset, contrasts, None, "exclude", functions)  # type: ignore[arg-type]
    family = with_formulas(as_family(family), formula, ziformula, dispformula)
    return simulate(stated.model_from(formula, data, family, options, fixef, VarCorr, sigma), nsim, seed)


@specialises(power)
def power_of_planned_design(
    formula: str,
    data: Any = None,
    test: Any = None,
    *,
    family: Any = "gaussian",
    ziformula: str | None = None,
    dispformula: str | None = None,
    fixef: Any = None,
    VarCorr: Any = None,
    sigma: float | None = None,
    **arguments: Any,
) -> Printed:
    family = with_formulas(as_family(family), formula, ziformula, dispformula)
    options = Options(
        **{name: arguments.pop(name) for name in ("weights", "offset", "contrasts", "functions") if name in arguments}
    )
    model = stated.model_from(formula, data, family, options, fixef, VarCorr, sigma)
    return power(with_methods(model), test, **arguments)
