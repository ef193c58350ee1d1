"""`nlmer` and `stan_nlmer`: mixed models whose mean is a nonlinear function."""

from collections.abc import Callable, Mapping
from typing import Any

from lmerpy.bayes.stan import sample_curve, with_defaults
from lmerpy.boundary import public
from lmerpy.design.build import build_design
from lmerpy.design.design import Options
from lmerpy.design.table import Table
from lmerpy.errors import callers_name_for
from lmerpy.fits.bayesian import StanFit
from lmerpy.fits.common import converted
from lmerpy.fits.likelihood import NlmerFit
from lmerpy.models import fit_notes
from lmerpy.models.control import FitControl
from lmerpy.models.curve_starts import read_start
from lmerpy.models.nonlinear import fit_nonlinear


@public
def nlmer(
    formula: str,
    data: Any,
    start: Any = None,
    *,
    nAGQ: int = 1,
    weights: Any = None,
    contrasts: Mapping[str, Any] | str | None = None,
    subset: Any = None,
    na_action: str = "omit",
    control: FitControl | Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> NlmerFit:
    """Fit a nonlinear mixed model by maximum likelihood (Pinheiro and Bates 1995, JCGS 4, 12-35).

    formula: "response ~ mean ~ terms". The mean is arithmetic on columns and parameters, or one of `SSlogis`,
        `SSasymp`, `SSfol` and `SSmicmen`. Among the terms, `(Asym | g)` lets a parameter vary between groups, and
        `Asym:x` lets it depend on a column.
    start: a rough value for each parameter, by name. The four named curves need none.
    nAGQ: 1 for the Laplace approximation, or more for quadrature, as in `glmer`.
    data, weights, contrasts, subset, na_action, control, functions: as in `lmer`.

    >>> fit = nlmer("circumference ~ SSlogis(age, Asym, xmid, scal) ~ Asym | Tree", load_dataset("Orange"))
    >>> fixef(fit).round().to_dict()
    {'Asym': 192.0, 'xmid': 728.0, 'scal': 348.0}
    """
    given = read_start(start)
    options = Options(weights, None, contrasts, subset, na_action, functions, parameters=tuple(given.values))  # type: ignore[arg-type]
    design = build_design(formula, Table(data, callers_name_for(data)), options)
    return fit_notes.announced(converted(fit_nonlinear(design, given, nAGQ, control), NlmerFit))


@public
def stan_nlmer(formula: str, data: Any, start: Any = None, **arguments: Any) -> StanFit:
    """Sample the posterior of a nonlinear mixed model. `formula` and `start` are `nlmer`'s, the rest `stan_glmer`'s.

    `prior` is a dict by coefficient, such as {"Asym": normal(200, 50)}, and there is no `prior_intercept`. By default
    each parameter has a wide normal prior around its value in one curve for all rows, so units do not matter.

    >>> from lmerpy import fixef, load_dataset, stan_nlmer
    >>> fit = stan_nlmer("height ~ SSasymp(age, Asym, R0, lrc) ~ Asym | Seed", load_dataset("Loblolly"), seed=1)
    >>> round(fixef(fit)["Asym"].item(), -1)
    100.0
    """
    return sample_curve(StanFit, formula, data, start, with_defaults("stan_nlmer", "gaussian", arguments))
