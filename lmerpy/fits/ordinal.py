"""`clmm` and `clm`: cumulative link models, under the names of R's ordinal."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from lmerpy.boundary import public
from lmerpy.design.build import build_design
from lmerpy.design.design import Options
from lmerpy.design.table import Table
from lmerpy.errors import callers_name_for
from lmerpy.families.cumulative import cumulative
from lmerpy.families.further import with_formulas
from lmerpy.fits.likelihood import ClmmFit, with_methods
from lmerpy.models import checks, fit_notes
from lmerpy.models.control import FitControl
from lmerpy.models.generalised import fit_generalised
from lmerpy.models.responses import for_family


@public
def clmm(
    formula: str,
    data: Any,
    link: str = "logit",
    threshold: str = "flexible",
    nAGQ: int = 1,
    *,
    dispformula: str | None = None,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | str | None = None,
    subset: Any = None,
    na_action: str = "omit",
    start: Any = None,
    control: FitControl | Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> ClmmFit:
    """Fit a mixed model for ordered categories, such as ratings: P(y <= j) = F(threshold_j - eta).

    formula: as in `lmer`. The response is an ordered categorical, or numbers.
    link: F is the inverse of "logit" (proportional odds), "probit", "cloglog", "loglog" or "cauchit".
    threshold: "flexible", "equidistant" or "symmetric"; see `cumulative`.
    dispformula: what changes the log of the latent scale, such as "~ group". It may have bars.
    weights: how many times each row was observed.
    data, nAGQ, offset, contrasts, subset, na_action, start, control, functions: as in `glmer`.

    A positive coefficient makes higher categories likelier. `fixef` starts with the thresholds, which take the place
    of the intercept. The method is that of Tutz and Hennevogl (1996, Comput. Stat. Data Anal. 22, 537-557).

    >>> fit = clmm("rating ~ temp + contact + (1 | judge)", load_dataset("wine"))
    >>> fixef(fit).round(2).to_dict()
    {'1|2': -1.62, '2|3': 1.51, '3|4': 4.23, '4|5': 6.09, 'tempwarm': 3.06, 'contactyes': 1.83}
    """
    options = Options(weights, offset, contrasts, subset, na_action, functions)  # type: ignore[arg-type]
    family = with_formulas(cumulative(link, threshold), formula, dispformula=dispformula)
    design = build_design(formula, Table(data, callers_name_for(data)), for_family(options, family))
    checks.check_bars(design, "clmm", "clm", wanted=True)
    return cast(ClmmFit, fit_notes.announced(with_methods(fit_generalised(design, family, nAGQ, control, start))))


@public
def clm(
    formula: str,
    data: Any,
    link: str = "logit",
    threshold: str = "flexible",
    *,
    dispformula: str | None = None,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | str | None = None,
    subset: Any = None,
    na_action: str = "omit",
    control: FitControl | Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> ClmmFit:
    """Fit a model for ordered categories with no random effects. The arguments are `clmm`'s.

    >>> round(AIC(clm("rating ~ temp + contact", load_dataset("wine"))), 2)
    184.98
    """
    options = Options(weights, offset, contrasts, subset, na_action, functions)  # type: ignore[arg-type]
    family = with_formulas(cumulative(link, threshold), formula, dispformula=dispformula)
    design = build_design(formula, Table(data, callers_name_for(data)), for_family(options, family))
    checks.check_bars(design, "clmm", "clm", wanted=False)
    return cast(ClmmFit, fit_notes.announced(with_methods(fit_generalised(design, family, control=control))))
