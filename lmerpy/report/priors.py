"""`prior_summary`, in rstanarm's layout."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.prior_choice import INTERCEPT, Choice, Priors, TermPrior
from lmerpy.bayes.priors import described
from lmerpy.design.design import RandomTerm
from lmerpy.models.generics import generic


@dataclass(frozen=True, eq=False, repr=False)
class PriorSummary:
    priors: Priors
    terms: Sequence[RandomTerm]

    def to_frame(self) -> pd.DataFrame:
        """A row for each parameter or term: its `distribution`, and a column for each of the values used."""
        rows = [(choice.name, choice.used.distribution, choice.used.parameters) for choice in self.priors.choices]
        for term, prior in zip(self.terms, self.priors.terms, strict=True):
            if prior.decov:
                rows.append((term.text, "decov", vars(prior.decov)))
            elif _has_correlations(term):
                rows.append((term.text, "lkj", {"regularization": prior.regularization}))
        return pd.DataFrame([{"distribution": kind, **values} for _, kind, values in rows], [row[0] for row in rows])

    def __repr__(self) -> str:
        priors = self.priors
        intercepts = [choice for choice in priors.coefficients if choice.name.endswith(INTERCEPT)]
        slopes = [choice for choice in priors.coefficients if not choice.name.endswith(INTERCEPT)]
        blocks = []
        centring = " (after predictors centered)" if priors.centres.any() else ""
        for choice in intercepts:
            owner = choice.name.removesuffix(f"_{INTERCEPT}")
            heading = "Intercept" if choice.name == INTERCEPT else f"Intercept of {owner}"
            blocks.append([heading + centring, _line(choice)])
        if slopes:
            blocks.append(["Coefficients", *_named_lines(slopes)])
        blocks += [[f"Auxiliary ({choice.name})", _line(choice)] for choice in priors.further]
        blocks += [_covariance(term, prior) for term, prior in zip(self.terms, priors.terms, strict=True)]
        if priors.correlation:
            blocks.append(["Correlation of the residuals", *_named_lines(priors.correlation)])
        return "Priors\n------\n" + "\n\n".join("\n".join(block) for block in blocks)


def _has_correlations(term: RandomTerm) -> bool:
    return len(term.names) > 1 and term.bar.structure != "diag"


def _line(choice: Choice) -> str:
    if choice.used.parameters == choice.specified.parameters:
        return f" ~ {choice.used}"
    lines = ["  Specified prior:", f"    ~ {choice.specified}", "  Adjusted prior:", f"    ~ {choice.used}"]
    return "\n".join(lines)


def _named_lines(choices: Sequence[Choice]) -> list[str]:
    width = max(len(choice.name) for choice in choices)
    lines = []
    for choice in choices:
        line = f"  {choice.name:<{width}} ~ {choice.used}"
        if choice.used.parameters != choice.specified.parameters:
            line += f", adjusted from {choice.specified}"
        lines.append(line)
    return lines


def _covariance(term: RandomTerm, prior: TermPrior) -> list[str]:
    if prior.shapes:
        return [f"Shapes of {term.text}", *_named_lines(prior.shapes)]
    heading = f"Covariance of {term.text}"
    if prior.decov:
        return [heading, f" ~ {prior.decov}"]
    lines = [heading]
    if _has_correlations(term):
        lines.append(f"  correlations ~ {described('lkj', {'reg.': prior.regularization})}")
    return [*lines, *_named_lines(prior.sds)]


@generic
def prior_summary(fit: BayesFit) -> PriorSummary:
    """The priors that were used, beside those specified where autoscaling changed them.

    >>> from lmerpy import load_dataset, prior_summary, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> round(prior_summary(fit).to_frame().loc["Days", "scale"].item(), 1)
    48.9
    """
    return PriorSummary(fit.priors, fit.design.terms)
