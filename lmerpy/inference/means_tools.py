"""emmeans' functions of means and contrasts."""

from dataclasses import replace
from typing import Any

from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, choose
from lmerpy.families.links import LINKS
from lmerpy.inference.grouped_table import GroupedTable
from lmerpy.inference.means import NO_WAY_BACK_FOR_SLOPES, Contrasts, MarginalMeans, MeansAndContrasts
from lmerpy.inference.psychometric import Thresholds
from lmerpy.inference.scales import Scale
from lmerpy.models.generics import specialises
from lmerpy.models.refits import update

Means = MarginalMeans | Contrasts | MeansAndContrasts


def _estimates(function: str, given: object) -> MarginalMeans:
    if isinstance(given, MeansAndContrasts):
        return given.emmeans
    if isinstance(given, Contrasts):
        return given.source
    if not isinstance(given, MarginalMeans):
        raise ArgumentError(
            f"{function}() takes the result of emmeans() or emtrends(), or their contrasts as they were returned, "
            f"not {type(given).__name__}. Write {function}(emmeans(fit, 'a'), ...)."
        )
    return given


@public
def contrast(em: Means, *args: Any, **options: Any) -> Contrasts:
    """Contrasts of means, of trends or of other contrasts. The arguments are those of `MarginalMeans.contrast`.

    >>> means = emmeans(lmer("score ~ Machine + (1 | Worker/Machine)", load_dataset("Machines")), "Machine")
    >>> contrast(means, "consec")["estimate"].round(2).tolist()
    [7.97, 5.95]
    """
    return _estimates("contrast", em).contrast(*args, **options)


@public
def pairs(em: Means | Thresholds, *args: Any, **options: Any) -> Any:
    """Post-hoc tests: all pairwise differences. The arguments are those of `MarginalMeans.pairs`.

    >>> means = emmeans(lmer("score ~ Machine + (1 | Worker/Machine)", load_dataset("Machines")), "Machine")
    >>> pairs(means, adjust="holm")["p.value"].round(4).tolist()
    [0.0088, 0.0002, 0.0211]
    """
    if isinstance(em, NamedDraws):
        raise ArgumentError(
            "For rstanarm's plot of draws, use mcmc_pairs(fit). For contrasts, pairs(emmeans(fit, 'a'))."
        )
    return (em if isinstance(em, Thresholds) else _estimates("pairs", em)).pairs(*args, **options)


@public
def regrid(em: Means, transform: str = "response", **changes: Any) -> MarginalMeans:
    """The means on the response's scale for good, so that their contrasts are differences on that scale.

    transform: "log" or another link puts them on that scale instead. Ratios of probabilities come from "log".
    changes: as in `MarginalMeans.update`, made first.

    The standard errors are those of the delta method. A Bayesian fit transforms each draw.

    >>> fit = glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load_dataset("cbpp"), "binomial")
    >>> regrid(emmeans(fit, "period")).pairs()["estimate"].round(3).tolist()[:3]
    [0.114, 0.124, 0.15]
    """
    means = _estimates("regrid", em).update(**changes)
    name = choose("transform", transform, ["response", *(name for name in LINKS if name != "identity")])
    if means.is_trend:
        raise ArgumentError(NO_WAY_BACK_FOR_SLOPES)
    if means.contrasted is not None:
        raise ArgumentError("regrid() takes means. Regrid those, and contrast the result.")
    on_response = means.on_response
    if means.scale is not None:
        scale = means.scale.inverted()
        means = means.unlinked(scale)
        means = replace(means, scale=None, on_response=False, column=scale.column, notes=(*means.notes, *scale.notes))
    if name == "response":
        return means
    scale = Scale(means.fit, LINKS[name], None, "response" if means.column == "emmean" else means.column)
    return replace(means.linked(LINKS[name]), scale=scale, on_response=on_response)


@public
def eff_size(
    em: Means, sigma: Any, edf: float | None = None, method: Any = None, *, level: float | None = None, **options: Any
) -> GroupedTable:
    """Cohen's d: contrasts of the means on the model's scale, over the SD `sigma`. Intervals are not adjusted.

    sigma: in a mixed model, often the root of the sum of all variances. A Bayesian fit also takes its draws.
    edf: the degrees of freedom of `sigma`, by which its uncertainty counts; `np.inf` if it is known.
    method, options: as in `contrast`; by default all pairs. If `em` holds contrasts already, those themselves.
    level: of the intervals; by default that of the means.

    >>> fit = lm("Reaction ~ factor(Days)", load_dataset("sleepstudy").query("Days in (0, 9)"))
    >>> eff_size(emmeans(fit, "Days"), sigma(fit), edf=34)["effect.size"].round(2).tolist()
    [-1.79]
    """
    means = _estimates("eff_size", em).update(level=level)
    if "adjust" in options:
        raise ArgumentError("The intervals of effect sizes are not adjusted. Leave out adjust.")
    if means.contrasted is None:
        means = means.update(type="link")
    elif means.way_back is not None:
        raise ArgumentError("Effect sizes are on the model's scale. Give eff_size() the means, or leave out type=.")
    if means.contrasted is None or method is not None or options:
        default = "eff" if options.get("interaction", False) not in (True, False) else "pairwise"
        means = means.contrast(default if method is None else method, **options).source
    if means.scale is not None:
        means = replace(means, notes=(*means.notes, f"Differences are taken on the {means.scale_name} scale"))
    return means.standardised(sigma, edf)


@specialises(update)
def _update_means(fit: MarginalMeans, **changes: Any) -> MarginalMeans:
    return fit.update(**changes)


@specialises(update)
def _update_contrasts(fit: Contrasts, **changes: Any) -> Contrasts:
    return fit.update(**changes)
