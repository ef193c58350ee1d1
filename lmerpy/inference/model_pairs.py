"""`KRmodcomp` and `PBmodcomp`: pbkrtest's tests of a model against a smaller one that is nested in it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Seed
from lmerpy.errors import ArgumentError, ConvergenceWarning, warn, whole_number
from lmerpy.formula.model import updated
from lmerpy.inference.batches import batch_sizes, replicate
from lmerpy.inference.bootstrap import FAILED
from lmerpy.inference.degrees import requested_tests
from lmerpy.inference.likelihood_ratio import (
    check_comparable,
    chi_square_tail,
    likelihood_ratio,
    no_worse_than,
    start_from_smaller,
)
from lmerpy.inference.stated_hypotheses import hypothesis_rows, on_columns
from lmerpy.inference.submodels import restriction_to, spans, under_hypothesis
from lmerpy.models.criterion_error import ratio_error
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.predictions import Simulator
from lmerpy.models.refits import by_maximum_likelihood, on_one_approximation, on_same_rows
from lmerpy.numerics.optima import SAME_HEIGHT
from lmerpy.text import Printed


def _smaller_model(large: LikelihoodFit, given: Any) -> LikelihoodFit:
    """The fit that the argument `small` stands for, if it has fewer parameters than `large`."""
    small = _as_fit(large, given)
    if small.npar < large.npar:
        return small
    if small.npar == large.npar and spans(large.design.columns, small.design.columns):
        raise ArgumentError(
            "The two models are the same, as when a term is removed from under its interaction, which then takes "
            "over its columns. For such a term use anova(large), or anova(large, test='LRT')."
        )
    raise ArgumentError(
        f"The large model has {large.npar} parameters and the small one {small.npar}. Give the large one first. "
        "Models that are not nested compare by AIC."
    )


def _as_fit(large: LikelihoodFit, small: Any) -> LikelihoodFit:
    """`small` itself, or `large` with that change of formula or under that hypothesis, on the same rows."""
    if isinstance(small, str):
        return large.fit_design(on_same_rows(large, updated(large.formula, small)))
    if not isinstance(small, Fit):
        return large.fit_design(under_hypothesis(large, on_columns(large, hypothesis_rows(large, small)[0])))
    check_comparable([large, small], ["large", "small"])
    assert isinstance(small, LikelihoodFit)
    if not np.array_equal(large.y, small.y):
        raise ArgumentError("The two models have their rows in different orders. Fit both to the same data frame.")
    return small


def _heading(large: LikelihoodFit, small: LikelihoodFit, given: Any) -> str:
    """`given` is what the user passed for `small`."""
    smaller = small.formula if isinstance(given, str | Fit) else "the same with L beta = 0"
    return f"large : {large.formula}\nsmall : {smaller}"


@generic
def KRmodcomp(large: LikelihoodFit, small: Any) -> Printed:
    """Kenward-Roger's F test between two models that differ in their fixed effects only.

    small: a fit, a change of formula such as ". ~ . - x", or rows L as in `contest`, for the model with L beta = 0.

    The method is that of Kenward and Roger (1997, Biometrics 53, 983-997). The result is a frame.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> KRmodcomp(fit, ". ~ . - Days").loc["Ftest", ["stat", "ddf"]].round(2).tolist()
    [45.85, 17.0]
    """
    given = small
    small = _smaller_model(large, given)
    for name in ("offset", "weights"):
        if not np.array_equal(getattr(large.design, name), getattr(small.design, name)):
            raise ArgumentError(f"The two models differ in their {name}. To test a stated value, use contest(rhs=).")
    inner = small.design.columns[small.basis.kept]
    if not spans(large.design.columns, inner):
        raise ArgumentError("small has fixed effects that large lacks. Models that are not nested compare by AIC.")
    if _random_part(small) != _random_part(large):
        raise ArgumentError(
            "Kenward-Roger's test needs the same random effects and residuals in both. Use PBmodcomp()."
        )
    if large.has_approximate_df and not large.reml:
        large = large.fit_design(replace(large.design, response=large.y), REML=True)
    test = requested_tests(large, "Kenward-Roger").jointly(restriction_to(large, inner))
    table = {"stat": test.statistic, "ndf": test.rank, "ddf": test.df, "F.scaling": test.scaling, "p.value": test.p}
    return Printed.of(pd.DataFrame(table, ["Ftest"]), _heading(large, small, given))


def _random_part(fit: LikelihoodFit) -> list[str]:
    return [*sorted(term.text for term in fit.design.terms), repr(fit.design.options.residuals)]


def _null_ratios(large: LikelihoodFit, simulator: Simulator, size: int, rng: np.random.Generator) -> Floats:
    """The statistic (size,) for responses drawn from the small model; NaN where a fit fails."""
    responses = simulator.replicates(size, rng)
    outer = large.estimate(responses)[0]
    inner = simulator.fit.estimate(responses)[0]
    missed = np.flatnonzero(outer.criterion > inner.criterion + SAME_HEIGHT)
    if len(missed) and large.design.terms:
        start = start_from_smaller(large, simulator.fit.design, inner[missed])
        again = large.estimate(responses[missed], start=start)[0]
        outer.criterion[missed] = again.criterion
        outer.converged[missed] = again.converged
    return np.where(outer.converged & inner.converged, likelihood_ratio(inner.criterion, outer.criterion), np.nan)


def _nested_pair(large: LikelihoodFit, small: Any) -> tuple[LikelihoodFit, LikelihoodFit]:
    """Both models by maximum likelihood, checked to take the same simulated responses."""
    small = _smaller_model(large, small)
    (large, small), _ = on_one_approximation([by_maximum_likelihood(large), by_maximum_likelihood(small)])
    return no_worse_than(large, small), small


@generic
def PBmodcomp(
    large: LikelihoodFit, small: Any, nsim: int = 1000, seed: Seed = None, *, n_jobs: int | None = None
) -> Printed:
    """A likelihood-ratio test against its distribution in `nsim` simulations from the small model.

    It holds in small samples and at boundaries (Halekoh and Højsgaard 2014, J. Stat. Softw. 59(9)).
    small: a fit, a change of formula such as ". ~ . - x", or rows L as in `contest`, for the model with L beta = 0.
    seed, n_jobs: as in `bootMer`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> float(PBmodcomp(fit, ". ~ . - Days", nsim=199, seed=1).loc["PBtest", "p.value"])
    0.005
    """
    nsim = whole_number("nsim", nsim)
    given = small
    large, small = _nested_pair(large, given)
    models = _heading(large, small, given)
    observed = likelihood_ratio(small.estimates.criterion, large.estimates.criterion, ratio_error(small, large))[0]
    if observed < 0:
        raise ArgumentError(
            f"The small model fits better than the large one, by {-observed:.3g} in deviance, so it is not a special "
            "case of it. Compare models that are not nested by AIC."
        )
    task = partial(_null_ratios, large, Simulator.of_fitted_rows(small))
    reference = np.concatenate(replicate(task, batch_sizes(large, nsim), seed, "bootstrap", n_jobs))
    failed = int(np.isnan(reference).sum())
    if failed:
        warn(f"{failed:,} of {nsim:,} replicates {FAILED}", ConvergenceWarning)
    df = large.npar - small.npar
    extremes = int(np.sum(reference >= observed - SAME_HEIGHT))
    p_values = [float(chi_square_tail(np.array(observed), np.array(df))), (1 + extremes) / (1 + nsim - failed)]
    table = pd.DataFrame({"stat": observed, "df": [df, np.nan], "p.value": p_values}, ["LRT", "PBtest"])
    return Printed.of(table, f"Bootstrap test; samples: {nsim - failed}; extremes: {extremes}\n{models}")
