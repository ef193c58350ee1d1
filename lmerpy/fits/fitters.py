"""`lmer`, `glmer` and the other functions that fit by likelihood or least squares."""

from collections.abc import Callable, Mapping
from typing import Any

from lmerpy.boundary import public
from lmerpy.design.build import build_design
from lmerpy.design.design import Options
from lmerpy.design.residual_forms import CorStruct, residuals_for
from lmerpy.design.table import Table
from lmerpy.errors import KeywordError, callers_name_for
from lmerpy.families.counts import negative_binomial
from lmerpy.families.further import with_formulas
from lmerpy.families.lookup import as_family
from lmerpy.fits.by_group import LmListFit, list_with_methods
from lmerpy.fits.common import converted
from lmerpy.fits.likelihood import GlsFit, LmerFit, MerFit, with_methods
from lmerpy.inference.lm_list import fit_by_group
from lmerpy.models import checks, fit_notes
from lmerpy.models.control import FitControl
from lmerpy.models.correlated import fit_with_residuals
from lmerpy.models.generalised import fit_generalised
from lmerpy.models.linear import fit_linear
from lmerpy.models.responses import for_family


@public
def lmer(
    formula: str,
    data: Any,
    *,
    REML: bool = True,
    correlation: CorStruct | None = None,
    dispformula: str | None = None,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | str | None = None,
    subset: Any = None,
    na_action: str = "omit",
    start: Any = None,
    control: FitControl | Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> LmerFit:
    """Fit a linear mixed model by REML, or by maximum likelihood.

    formula: as in lme4, such as "Reaction ~ Days + (Days | Subject)".
    data: a pandas, Polars or Arrow table, or a dict of columns.
    correlation: how a group's residuals correlate, such as `corAR1("~ Days | Subject")`.
    dispformula: a one-sided formula for the log of the residual SD, such as "~ Sex".
    weights: precisions, so that a row's residual variance is sigma^2 / weight. A zero drops the row.
    weights, offset, subset: each a column's name, an expression in the formula's language, or an array.
    contrasts: for fixed factors and those under ||, such as {"recipe": "contr.sum"}, or "contr.sum" for all.
    na_action: "omit" incomplete rows, "exclude" them but keep their place in results, or "fail".
    start: theta to start from, as `getME(fit, "theta")` gives it.
    control: see `lmerControl`.
    functions: your own functions that the formula may call, by name.
    REML: False for maximum likelihood.

    The criterion is that of Bates, Mächler, Bolker and Walker (2015, J. Stat. Softw. 67(1)). The fit never changes,
    and every function of it is also a method: `summary(fit)` is `fit.summary()`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> fixef(fit).round(2).to_dict()
    {'(Intercept)': 251.41, 'Days': 10.47}
    """
    residuals = residuals_for(correlation, dispformula)
    options = Options(weights, offset, contrasts, subset, na_action, functions, residuals=residuals)  # type: ignore[arg-type]
    design = build_design(formula, Table(data, callers_name_for(data)), options)
    checks.check_bars(design, "lmer", "lm" if residuals is None else "gls", wanted=True)
    fit = fit_with_residuals(design, REML, control, start)
    return fit_notes.announced(converted(fit, LmerFit if residuals is None else GlsFit))


@public
def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | str | None = None,
    subset: Any = None,
    na_action: str = "omit",
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> LmerFit:
    """Fit a linear model with no random effects by least squares. The arguments are `lmer`'s.

    >>> round(sigma(lm("Reaction ~ Days", load_dataset("sleepstudy"))), 2)
    47.71
    """
    options = Options(weights, offset, contrasts, subset, na_action, functions)  # type: ignore[arg-type]
    design = build_design(formula, Table(data, callers_name_for(data)), options)
    checks.check_bars(design, "lmer", "lm", wanted=False)
    return fit_notes.announced(converted(fit_linear(design), LmerFit))


@public
def glmer(
    formula: str,
    data: Any,
    family: Any,
    ziformula: str | None = None,
    dispformula: str | None = None,
    *,
    nAGQ: int = 1,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | str | None = None,
    subset: Any = None,
    na_action: str = "omit",
    start: Any = None,
    control: FitControl | Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> MerFit:
    """Fit a generalised linear mixed model by maximum likelihood (Pinheiro and Chao 2006, JCGS 15, 58-81).

    family: a name such as "binomial", or a family with its link, such as `binomial(link="probit")`.
    ziformula: for the logit of the probability of an extra zero, such as "~ 1" or "~ x + (1 | g)". With a family that
        has no zeros of its own, such as `truncated_nbinom2`, it gives a hurdle model.
    dispformula: for the log of the family's dispersion. Bars with one label, as in (1 | p | g), correlate across
        the formulas, and "~ ." repeats the model's own terms.
    nAGQ: 1 for the Laplace approximation; more for adaptive quadrature, which takes one grouping with up to three
        effects; 0 to find the coefficients with the modes, which is rougher.
    weights: the trials behind a binomial proportion, precisions for a family with a sigma, else counts of rows.
    start: theta, or a dict with "theta", "fixef" or both, as `getME(fit, ["theta", "fixef"])` gives it.
    formula, data, offset, contrasts, subset, na_action, control, functions: as in `lmer`.

    >>> fit = glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load_dataset("cbpp"), "binomial")
    >>> fixef(fit).round(2).tolist()
    [-1.4, -0.99, -1.13, -1.58]
    """
    options = Options(weights, offset, contrasts, subset, na_action, functions)  # type: ignore[arg-type]
    family = with_formulas(as_family(family), formula, ziformula, dispformula)
    design = build_design(formula, Table(data, callers_name_for(data)), for_family(options, family))
    checks.check_bars(design, "glmer", "glm", wanted=True)
    return fit_notes.announced(with_methods(fit_generalised(design, family, nAGQ, control, start)))


@public
def glmer_nb(formula: str, data: Any, *, link: Any = "log", **arguments: Any) -> MerFit:
    """`glmer` for negative binomial counts, with the shape estimated: `getME(fit, "glmer.nb.theta")`.

    link: "log", "sqrt" or "identity".
    arguments: any of `glmer`'s but `family`.

    >>> fit = glmer_nb("TICKS ~ YEAR + (1 | LOCATION)", load_dataset("grouseticks"))
    >>> round(getME(fit, "glmer.nb.theta"), 1)
    2.0
    """
    if "family" in arguments:
        raise KeywordError("glmer_nb() has no argument 'family'. Use glmer().")
    return glmer(formula, data, negative_binomial(link=link), **arguments)


@public
def glm(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    ziformula: str | None = None,
    dispformula: str | None = None,
    *,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | str | None = None,
    subset: Any = None,
    na_action: str = "omit",
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> MerFit:
    """Fit a generalised linear model with no random effects. The arguments are `glmer`'s.

    >>> round(AIC(glm("cbind(incidence, size - incidence) ~ period", load_dataset("cbpp"), "binomial")), 2)
    206.06
    """
    options = Options(weights, offset, contrasts, subset, na_action, functions)  # type: ignore[arg-type]
    family = with_formulas(as_family(family), formula, ziformula, dispformula)
    design = build_design(formula, Table(data, callers_name_for(data)), for_family(options, family))
    checks.check_bars(design, "glmer", "glm", wanted=False)
    return fit_notes.announced(with_methods(fit_generalised(design, family)))


@public
def lmList(
    formula: str,
    data: Any,
    *,
    pool: bool = True,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    subset: Any = None,
    na_action: str = "omit",
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> LmListFit:
    """Fit `y ~ x | g` by least squares within each level of g. With `pool`, errors use one pooled sigma.

    All groups share one design, so `scale(x)` and factor codings mean the same in each.

    The result maps each level to its `lm` fit, and takes `summary`, `coef`, `confint`, `fixef`, `sigma`, `fitted`,
    `residuals` and `predict`. The other arguments are `lmer`'s.

    >>> coef(lmList("Reaction ~ Days | Subject", load_dataset("sleepstudy"))).loc["308"].round(1).tolist()
    [244.2, 21.8]
    """
    options = Options(weights, offset, contrasts, subset, na_action, functions)  # type: ignore[arg-type]
    return list_with_methods(fit_by_group(formula, Table(data, callers_name_for(data)), options, pool))
