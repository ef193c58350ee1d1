"""`tidy` for draws: medians, scaled MADs and posterior intervals."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.bayes.accessors import hpd_interval
from lmerpy.bayes.auxiliary import has_residual_sd
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.metropolis import MetropolisDraws
from lmerpy.errors import ArgumentError, choose, flag, probability
from lmerpy.models.effects import coef
from lmerpy.models.generics import specialises
from lmerpy.report.posterior import median_and_mad
from lmerpy.report.tidy import ENDS, assembled, by_level, chosen_effects, tidy, variations

Describer = Callable[[Sequence[Floats] | Floats], pd.DataFrame]


def _describer(conf_int: bool, conf_level: float, conf_method: str | None) -> Describer:
    """A function that gives a row for each quantity, from their draws (m, S)."""
    conf_int = flag("conf_int", conf_int)
    level = probability("conf_level", conf_level)
    is_central = choose("conf_method", conf_method or "quantile", ["quantile", "HPDinterval"]) == "quantile"

    def describe(quantities: Sequence[Floats] | Floats) -> pd.DataFrame:
        draws = np.asarray(quantities)
        if not len(draws):
            return pd.DataFrame(columns=["estimate", "std.error", *(ENDS if conf_int else [])], dtype=float)
        table = pd.DataFrame(median_and_mad(draws).T, columns=["estimate", "std.error"])
        if conf_int and is_central:
            table[ENDS] = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1).T
        elif conf_int:
            table[ENDS] = hpd_interval(draws.T, level).to_numpy()  # type: ignore[arg-type]
        return table

    return describe


def _named(draws: dict[str, Floats], describe: Describer) -> pd.DataFrame:
    return describe(list(draws.values())).assign(term=list(draws))


@specialises(tidy)
def tidy_posterior(
    fit: BayesFit,
    effects: str | Sequence[str] = ("fixed", "ran_pars", "auxiliary"),
    *,
    conf_int: bool = False,
    conf_level: float = 0.9,
    conf_method: str | None = None,
    exponentiate: bool = False,
    scales: str = "sdcor",
) -> pd.DataFrame:
    wanted = chosen_effects(effects)
    describe = _describer(conf_int, conf_level, conf_method)
    draws = fit.draws
    terms = fit.design.terms
    has_residual = has_residual_sd(fit.family) and bool(terms) and draws.auxiliary is not None
    parts = {}
    if "fixed" in wanted:
        parts["fixed"] = _named(fit.parameters["alpha"] | fit.parameters["beta"], describe)
    if "ran_pars" in wanted and terms:
        varying = list(variations(terms, draws.covariances, draws.auxiliary if has_residual else None, scales))
        labels = {
            "group": [variation.group for variation in varying],
            "term": [variation.term for variation in varying],
        }
        parts["ran_pars"] = describe([variation.values for variation in varying]).assign(**labels)
    if "auxiliary" in wanted and not (has_residual and "ran_pars" in wanted):
        parts["auxiliary"] = _named(fit.parameters["aux"], describe)
    if "ran_vals" in wanted and terms:
        parts["ran_vals"] = pd.concat(
            describe(values[:, i].T).assign(
                group=term.grouping.name, level=term.grouping.levels.astype(object), term=name
            )
            for term, values in zip(terms, draws.effects, strict=True)
            for i, name in enumerate(term.names)
        )
    if "ran_coefs" in wanted and terms:
        parts["ran_coefs"] = by_level(coef(fit, component="all"))
    if not parts:
        raise ArgumentError(f"A fit by {fit.fitter}() has no group effects. Use effects='fixed'.")
    return assembled(parts, exponentiate)


@specialises(tidy)
def tidy_walk(
    fit: MetropolisDraws, *, conf_int: bool = False, conf_level: float = 0.9, conf_method: str | None = None
) -> pd.DataFrame:
    table = _named(fit.selected(), _describer(conf_int, conf_level, conf_method))
    return assembled({"fixed": table}, exponentiate=False).drop(columns="effect")
