"""How much variance the parts of a model explain.

Nakagawa and Schielzeth (2013, Methods Ecol. Evol. 4, 133-142); Johnson (2014, ibid. 5, 944-946) for
random slopes; Nakagawa, Johnson and Schielzeth (2017, J. R. Soc. Interface 14, 20170213) for other families.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from lmerpy import text
from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.design.design import Design
from lmerpy.errors import ArgumentError, ConvergenceWarning, flag, warn
from lmerpy.families.classical import Classical
from lmerpy.families.cumulative import cumulative
from lmerpy.inference import whole_distribution
from lmerpy.models.effects import ByName
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.generics import generic
from lmerpy.models.linear import LinearFit
from lmerpy.models.ordinal import OrdinalFit


def group_variances(design: Design, roots: Sequence[Floats]) -> tuple[dict[str, Floats], Floats | float]:
    """The variance (B,) that each grouping's effects add to a row, averaged over the rows, from roots (B, k, k).

    Groupings with a level for each row model overdispersion, so their total comes apart from the others.
    """
    found = {name: np.zeros(len(roots[0])) for name in design.groupings}
    for term, root in zip(design.terms, roots, strict=True):
        triangle = np.linalg.qr(term.columns.T, mode="r")
        found[term.grouping.name] += np.sum((triangle @ root) ** 2, axis=(1, 2)) / design.n
    per_row = sum(found.pop(name) for name, grouping in design.groupings.items() if grouping.size == design.n)
    return found, per_row


def _typical_mean(fit: GeneralisedFit) -> float:
    """Under a log link, the response's mean by the model with no fixed effect but the intercept."""
    design = fit.design
    layout = replace(design.fixed, coded=((),), names=("(Intercept)",))
    constant = replace(design, fixed=layout, columns=np.ones((1, design.n)), response=fit.response_value)
    null = fit.fit_design(constant, family=fit.family_at_shape)
    if not null.estimates.converged[0]:
        warn("The intercept-only model, which sets the residual variance, did not converge.", ConvergenceWarning)
    exposure = 0.0 if design.offset is None else special.logsumexp(design.offset) - np.log(design.n)
    groups, _ = group_variances(design, null.estimates.roots)
    return np.exp(null.beta[0] + exposure + sum(groups.values()) / 2).item()


def _distribution_variance(fit: LikelihoodFit) -> float:
    """The variance of a row about its mean, on the link's scale."""
    if isinstance(fit, LinearFit):
        return float(np.mean((fit.estimates.sigma[0] * fit.relative_sds) ** 2))
    assert isinstance(fit, GeneralisedFit)
    if isinstance(fit, OrdinalFit):
        return latent_variance(fit.family)
    return float(link_scale_variance(fit, {**fit.scalars, **fit.held}, lambda: _typical_mean(fit)))


def latent_variance(family: cumulative) -> float:
    """An ordinal model's residual variance, as in McKelvey and Zavoina (1975, J. Math. Sociol. 4, 103-120)."""
    variance = family.latent_variance()
    if variance is None or family.formulas:
        raise ArgumentError(
            "With scale effects or the cauchit link, the latent variable has no one variance to partition. "
            "Use VarCorr(), or compare models by AIC()."
        )
    return variance * family.constants["disp"] ** 2


def link_scale_variance(
    fit: GeneralisedFit | BayesFit, others: Mapping[str, Any], typical_mean: Callable[[], Any]
) -> Floats | float:
    """The variance of a row about its mean, on the link's scale.

    others: the family's parameters beside the first, as numbers or draws.
    typical_mean: is called only under a log link, and only if the variance is not proportional to the squared mean.
    """
    weights = fit.prior_weights
    family = fit.family
    link = family.link
    size = 1 / float(np.mean(1 / weights)) if family.weights_are == "precisions" else 1.0
    if family.has_trials:
        is_binary = fit.trials is None and np.all((fit.y == 0) | (fit.y == 1))
        size = 1.0 if is_binary else float(np.mean(weights if fit.trials is None else fit.trials))
    latent = family.latent_variance() if isinstance(family, Classical) else None
    if latent is not None:
        return latent / size

    def variance_at(mean: Any) -> Floats:
        values = {family.first: mean, **others}
        return family.variance(**family.with_size({name: np.array(x) for name, x in values.items()}, size))

    if link.name == "log" and not family.has_trials:  # the lognormal approximation
        is_proportional = np.allclose(variance_at(2.0), 4 * variance_at(1.0), 1e-12)  # to mean^2, so any mean serves
        mean = 1.0 if is_proportional else typical_mean()
        return np.log1p(variance_at(mean) / mean**2)
    mean = float(np.average(fit.y, weights=weights))  # the delta method
    return variance_at(mean) / link.slopes(link.link(np.array(mean)))[0] ** 2


def _partition(fit: LikelihoodFit) -> tuple[pd.Series, dict[str, float]]:
    """The fixed, random and residual variances, and the random one by grouping."""
    if isinstance(fit, GeneralisedFit) and whole_distribution.is_needed(fit):
        linked_means, design = whole_distribution.fixed_part(fit)
        distribution = whole_distribution.distribution_variance(fit)
    else:
        linked_means = fit.beta @ fit.design.columns[fit.basis.kept]
        design = fit.design
        distribution = _distribution_variance(fit)
    batches, per_row = group_variances(design, fit.estimates.roots)
    groups = {name: float(variances[0]) for name, variances in batches.items()}
    fixed = np.var(linked_means, ddof=1)
    residual = distribution + np.asarray(per_row).item()
    return pd.Series({"fixed": fixed, "random": sum(groups.values()), "residual": residual}, dtype=float), groups


@dataclass(frozen=True, eq=False, repr=False)
class RSquared:
    """From `r2`: the `marginal` and `conditional` R2, and the `variances` of which they are made."""

    marginal: float
    conditional: float
    variances: pd.Series  # fixed, random and residual

    def to_frame(self) -> pd.DataFrame:
        """The values as a frame."""
        return pd.DataFrame({"R2_conditional": [self.conditional], "R2_marginal": [self.marginal]})

    def __repr__(self) -> str:
        return f"Conditional R2: {self.conditional:.3f}\n   Marginal R2: {self.marginal:.3f}"


@dataclass(frozen=True, eq=False, repr=False)
class IntraclassCorrelation:
    """From `icc`: the `adjusted` and `unadjusted` correlation, and the former's parts `by_group`."""

    adjusted: float
    unadjusted: float
    by_group: pd.Series  # each grouping's part of `adjusted`

    def to_frame(self) -> pd.DataFrame:
        """The values as a frame."""
        return pd.DataFrame({"ICC_adjusted": [self.adjusted], "ICC_unadjusted": [self.unadjusted]})

    def __repr__(self) -> str:
        return f"  Adjusted ICC: {self.adjusted:.3f}\nUnadjusted ICC: {self.unadjusted:.3f}"


@generic
def r2(fit: LikelihoodFit) -> RSquared:
    """Nakagawa's R2: the share of variance of the fixed effects (`.marginal`), and of all effects (`.conditional`).

    For `lm`, both are the ordinary R2. With extra zeros or truncation, they concern the mean of all responses.
    The method is that of Nakagawa, Johnson and Schielzeth (2017, J. R. Soc. Interface 14, 20170213).

    >>> r2(lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy")))
    Conditional R2: 0.799
       Marginal R2: 0.279
    """
    parts = _ordinary_partition(fit) if fit.fitter == "lm" else _partition(fit)[0]
    fixed, random, _ = parts / parts.sum()
    return RSquared(fixed, fixed + random, parts)


def _ordinary_partition(fit: LikelihoodFit) -> pd.Series:
    """Sums of squares over n - 1. As in R, they are about zero if there is no intercept."""
    design = fit.design
    weights = fit.prior_weights
    fixed = fit.beta @ design.columns[fit.basis.kept]
    residual = fit.y - fixed - (0 if design.offset is None else design.offset)
    centre = np.average(fixed, weights=weights) if design.fixed.terms.intercept else 0
    squares = {"fixed": weights @ (fixed - centre) ** 2, "random": 0.0, "residual": weights @ residual**2}
    return pd.Series(squares) / (design.n - 1)


def check_mixed(fit: Fit, name: str) -> None:
    if not fit.design.terms:
        raise ArgumentError(f"{name}() needs random effects, and {fit.fitter}() has none. Add a term such as (1 | g).")


@generic
def icc(fit: LikelihoodFit, by_group: bool = False) -> Any:
    """The random effects' share of the variance that the fixed effects leave (`.adjusted`), or of all (`.unadjusted`).

    by_group: return only each grouping's part of the adjusted value, as a Series.

    >>> icc(lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy")))
      Adjusted ICC: 0.722
    Unadjusted ICC: 0.521
    """
    check_mixed(fit, "icc")
    by_group = flag("by_group", by_group)
    parts, groups = _partition(fit)
    shares = pd.Series(groups, name="ICC", dtype=float).rename_axis("Group") / (parts["random"] + parts["residual"])
    return shares if by_group else IntraclassCorrelation(shares.sum(), parts["random"] / parts.sum(), shares)


class PrincipalComponents(ByName):
    """For each grouping, the importance of its components; `rotation` has their loadings."""

    def __init__(self, importance: dict[str, pd.DataFrame], rotation: dict[str, pd.DataFrame]) -> None:
        super().__init__(importance)
        self.rotation = rotation

    def to_frame(self) -> pd.DataFrame:
        """The components of all groupings in one frame."""
        return pd.concat({name: frame.T for name, frame in self._frames.items()}, names=["grp", "component"])

    def __repr__(self) -> str:
        blocks = []
        for name, frame in self._frames.items():
            table = text.grid(frame.index.tolist(), [(pc, [f"{value:.5f}" for value in frame[pc]]) for pc in frame])
            blocks.append(f"${name}\nImportance of components:\n{table}")
        return "\n\n".join(blocks)


@generic
def rePCA(fit: LikelihoodFit) -> PrincipalComponents:
    """The principal components of each grouping's random effects (Bates et al. 2015, arXiv:1506.04967).

    A component with no variance is a dimension that the data do not support. As in lme4, the SDs of a
    linear model are in units of sigma.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> rePCA(fit)["Subject"].loc["Standard deviation"].round(3).tolist()
    [0.967, 0.231]
    """
    check_mixed(fit, "rePCA")
    importance = {}
    rotation = {}
    for name in fit.design.groupings:
        own = [(t, r[0]) for t, r in zip(fit.design.terms, fit.estimates.roots, strict=True) if t.grouping.name == name]
        axes, sds, _ = np.linalg.svd(linalg.block_diag(*(root for _, root in own)) / fit.reported_unit)
        shares = sds**2 / np.sum(sds**2)
        components = [f"PC{place + 1}" for place in range(len(sds))]
        rows = ["Standard deviation", "Proportion of Variance", "Cumulative Proportion"]
        importance[name] = pd.DataFrame([sds, shares, shares.cumsum()], rows, components)
        signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(sds))])  # the largest loading is positive
        rotation[name] = pd.DataFrame(axes * signs, [effect for term, _ in own for effect in term.names], components)
    return PrincipalComponents(importance, rotation)
