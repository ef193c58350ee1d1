"""`gls` and `mmrm`: linear models that describe the residuals' covariance and have no random effects."""

from collections.abc import Callable, Mapping
from typing import Any

from lmerpy.boundary import public
from lmerpy.design.build import build_design
from lmerpy.design.design import Options
from lmerpy.design.residual_forms import CorStruct, Residuals, residuals_for, split_mmrm
from lmerpy.design.table import Table
from lmerpy.errors import callers_name_for
from lmerpy.fits.common import converted
from lmerpy.fits.likelihood import GlsFit
from lmerpy.models import checks, fit_notes
from lmerpy.models.control import FitControl
from lmerpy.models.correlated import fit_with_residuals


@public
def gls(
    formula: str,
    data: Any,
    correlation: CorStruct | None = None,
    dispformula: str | None = None,
    REML: bool = True,
    *,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | str | None = None,
    subset: Any = None,
    na_action: str = "omit",
    control: FitControl | Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> GlsFit:
    """Fit a linear model with correlated or unequal residuals and no random effects. The arguments are `lmer`'s.

    The model is that of Pinheiro and Bates (2000, section 5.4). Tests use Satterthwaite's or Kenward-Roger's df.

    >>> growth = load_dataset("Orthodont")
    >>> fit = gls("distance ~ age * Sex", growth, corSymm("~ age | Subject"), dispformula="~ factor(age)")
    >>> round(REMLcrit(fit), 2)
    424.55
    """
    residuals = residuals_for(correlation, dispformula) or Residuals()
    options = Options(weights, offset, contrasts, subset, na_action, functions, residuals=residuals)  # type: ignore[arg-type]
    design = build_design(formula, Table(data, callers_name_for(data)), options)
    checks.check_bars(design, "lmer", "gls", wanted=False)
    return fit_notes.announced(converted(fit_with_residuals(design, REML, control), GlsFit))


@public
def mmrm(
    formula: str,
    data: Any,
    *,
    REML: bool = True,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | str | None = None,
    subset: Any = None,
    na_action: str = "omit",
    control: FitControl | Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> GlsFit:
    """Fit a mixed model for repeated measures (Mallinckrodt et al. 2008, Drug Inf. J. 42, 303-319).

    formula: fixed effects and one term for the covariance of a subject's visits, as in "y ~ arm * visit +
        us(visit | id)". The term is `us` (any covariance), `ar1`, `toep` (a correlation for each lag), `cs` (one
        correlation) or `ad` (one for each visit with the next). `ar1h`, `toeph`, `csh` and `adh` give each visit its
        own SD. `us(visit | arm / id)` gives each arm its own matrix.
    data, REML, weights, offset, contrasts, subset, na_action, control, functions: as in `lmer`.

    Subjects may miss any visits. `VarCorr` gives the estimated matrix.

    >>> fit = mmrm("distance ~ age * Sex + us(age | Subject)", load_dataset("Orthodont"))
    >>> VarCorr(fit)["Subject"].round(2).iloc[0].tolist()
    [5.43, 2.71, 3.84, 2.72]
    """
    _, residuals = split_mmrm(formula)
    options = Options(weights, offset, contrasts, subset, na_action, functions, residuals=residuals)  # type: ignore[arg-type]
    design = build_design(formula, Table(data, callers_name_for(data)), options)
    checks.check_bars(design, "lmer", "mmrm", wanted=False)
    return fit_notes.announced(converted(fit_with_residuals(design, REML, control), GlsFit))
