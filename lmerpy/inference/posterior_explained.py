"""`r2` and `icc` of a Bayesian fit. The variance is partitioned in every draw, as `explained` does for estimates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import median_and_hpd
from lmerpy.bayes.predictor import PosteriorPredictor
from lmerpy.errors import flag, probability
from lmerpy.families.cumulative import cumulative
from lmerpy.inference import whole_distribution
from lmerpy.inference.explained import (
    IntraclassCorrelation,
    RSquared,
    check_mixed,
    group_variances,
    icc,
    latent_variance,
    link_scale_variance,
    r2,
)
from lmerpy.models.generics import specialises


def _summarised(draws: pd.DataFrame, level: float) -> pd.DataFrame:
    return pd.DataFrame(median_and_hpd("estimate", draws.to_numpy().T, level), draws.columns)


def _lines(draws: pd.DataFrame, level: float, labels: list[str]) -> str:
    width = max(map(len, labels))
    rows = zip(labels, _summarised(draws, level).to_numpy(), strict=True)
    return "\n".join(
        f"{label:>{width}}: {median:.3f} ({100 * level:g}% HPD interval {lower:.3f} to {upper:.3f})"
        for label, (median, lower, upper) in rows
    )


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorRSquared(RSquared):
    """From `r2` of a Bayesian fit: the posterior medians, and the `draws` behind them."""

    draws: pd.DataFrame
    level: float

    def to_frame(self) -> pd.DataFrame:
        """The medians with their HPD intervals."""
        return _summarised(self.draws, self.level)

    def __repr__(self) -> str:
        return _lines(self.draws, self.level, ["Conditional R2", "Marginal R2"])


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorIntraclassCorrelation(IntraclassCorrelation):
    """From `icc` of a Bayesian fit: the posterior medians, and the `draws` behind them."""

    draws: pd.DataFrame
    level: float

    def to_frame(self) -> pd.DataFrame:
        """The medians with their HPD intervals."""
        return _summarised(self.draws, self.level)

    def __repr__(self) -> str:
        return _lines(self.draws, self.level, ["Adjusted ICC", "Unadjusted ICC"])


def _typical_mean(fit: BayesFit, random: Floats | float) -> Floats:
    """(S,): under a log link, the response's mean over the rows and over the population of groups."""
    total = np.zeros(len(fit.draws))
    for _, eta in PosteriorPredictor(fit, re_form="~0").chunks():
        total += np.exp(eta[0]).sum(axis=1)
    return total / fit.design.n * np.exp(random / 2)


def _partition(fit: BayesFit) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The draws of the fixed, random and residual variances, and of the random one by grouping."""
    family = fit.family
    if whole_distribution.is_needed(fit):
        return _partition_of_the_whole(fit)
    groups, per_row = group_variances(fit.design, fit.draws.roots)
    random = sum(groups.values())
    own = fit.design.predictors[0].columns
    X = fit.design.columns[own]
    triangle = np.asarray(np.linalg.qr((X - X.mean(axis=1, keepdims=True)).T, mode="r"))
    fixed = np.sum((fit.draws.beta[:, own] @ triangle.T) ** 2, axis=1) / (fit.design.n - 1)
    if isinstance(family, cumulative):
        residual: Floats | float = latent_variance(family)
    else:
        residual = link_scale_variance(fit, fit.scalars | family.constants, lambda: _typical_mean(fit, random))
    parts = pd.DataFrame({"fixed": fixed, "random": random, "residual": residual + per_row}, dtype=float)
    return parts, pd.DataFrame(groups, parts.index)


def _partition_of_the_whole(fit: BayesFit) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`_partition` by the method of `whole_distribution`, a few rows at a time."""
    whole_distribution.check_link(fit)
    design = fit.design
    family = fit.family
    units = fit.specification.density.units(fit.y)
    offset = np.zeros(design.n) if design.offset is None else design.offset - design.offset.mean()
    total, squares, first, residual = np.zeros((4, len(fit.draws)))
    groups = {name: np.zeros(len(fit.draws)) for name in design.groupings}
    origin = None  # keeps the sums of squares accurate
    predictor = PosteriorPredictor(fit, re_form="~0")
    for part, eta in predictor.chunks():
        eta[0] -= offset[part]
        means, slopes = whole_distribution.linked_means(family, predictor.values, eta, units)
        origin = means[:, :1] if origin is None else origin
        total += np.sum(means - origin, axis=1)
        squares += np.sum((means - origin) ** 2, axis=1)
        for term, root in zip(design.terms, fit.draws.roots, strict=True):
            columns = term.columns[:, part] * slopes[term.predictors].swapaxes(0, 1)  # (S, k, rows)
            groups[term.grouping.name] += np.sum((root.mT @ columns) ** 2, axis=(1, 2)) / design.n

    predictor = PosteriorPredictor(fit)
    for _, eta in predictor.chunks():
        first += predictor.values(eta)[family.first].sum(axis=1) / design.n
    for part, eta in predictor.chunks():
        values = predictor.values(eta) | {family.first: np.broadcast_to(first[:, None], eta.shape[1:])}
        residual += whole_distribution.row_variances(family, values, fit.sizes[part]).sum(axis=1) / design.n
    residual += sum(groups.pop(name) for name, grouping in design.groupings.items() if grouping.size == design.n)
    fixed = (squares - total**2 / design.n) / (design.n - 1)
    parts = pd.DataFrame({"fixed": fixed, "random": sum(groups.values()), "residual": residual}, dtype=float)
    return parts, pd.DataFrame(groups, parts.index)


@specialises(r2)
def r2_of_posterior(fit: BayesFit, level: float = 0.95) -> PosteriorRSquared:
    """A Bayesian fit gives posterior medians, with `.draws`, and HPD intervals that hold `level` of them."""
    level = probability("level", level)
    parts, _ = _partition(fit)
    total = parts.sum(axis=1)
    conditional = (parts["fixed"] + parts["random"]) / total
    marginal = parts["fixed"] / total
    draws = pd.DataFrame({"R2_conditional": conditional, "R2_marginal": marginal})
    return PosteriorRSquared(marginal.median(), conditional.median(), parts.median(), draws, level)


@specialises(icc)
def icc_of_posterior(fit: BayesFit, by_group: bool = False, level: float = 0.95) -> Any:
    """A Bayesian fit gives posterior medians, with `.draws`, and HPD intervals that hold `level` of them.

    With `by_group`, the result is a table of those for each grouping.
    """
    check_mixed(fit, "icc")
    level = probability("level", level)
    parts, groups = _partition(fit)
    shares = groups.div(parts["random"] + parts["residual"], axis=0).rename_axis(columns="Group")
    if flag("by_group", by_group):
        return _summarised(shares, level)
    adjusted = shares.sum(axis=1)
    unadjusted = parts["random"] / parts.sum(axis=1)
    draws = pd.DataFrame({"ICC_adjusted": adjusted, "ICC_unadjusted": unadjusted})
    medians = shares.median().rename("ICC")
    return PosteriorIntraclassCorrelation(adjusted.median(), unadjusted.median(), medians, draws, level)
