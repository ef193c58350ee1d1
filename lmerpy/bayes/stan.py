"""`stan_lmer`, `stan_glmer`, `stan_glmer_nb` and `stan_glm`: design, priors, Bambi model, sampling, fit."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from joblib import cpu_count

from lmerpy import limits
from lmerpy.arrays import Seed
from lmerpy.bayes.auxiliary import auxiliary_name, check_family
from lmerpy.bayes.diagnostics import findings
from lmerpy.bayes.fit import BayesFit, Sampling, Specification, response_family
from lmerpy.bayes.guess import LENIENT
from lmerpy.bayes.prior_choice import DEFAULT, Priors, choose_priors
from lmerpy.bayes.process.angles import von_mises_mixture
from lmerpy.bayes.process.design import Formulas, design_for
from lmerpy.bayes.process.family import ProcessFamily
from lmerpy.bayes.process.priors import choose_process_priors
from lmerpy.bayes.process.psychometric import psychometric
from lmerpy.bayes.roots import check_size, check_times
from lmerpy.boundary import public
from lmerpy.design.design import OPTION_NAMES, Design, Options
from lmerpy.design.table import Table
from lmerpy.errors import (
    ArgumentError,
    ConvergenceWarning,
    FormulaError,
    LimitError,
    callers_name_for,
    choose,
    flag,
    listing,
    probability,
    suggestion,
    warn,
    whole_number,
)
from lmerpy.formula.model import updated
from lmerpy.models import checks
from lmerpy.models.generalised import is_linear
from lmerpy.models.generics import specialises
from lmerpy.models.predictions import generator
from lmerpy.models.refits import update, updated_design
from lmerpy.models.responses import read_response
from lmerpy.numerics.families import Family, as_family, negative_binomial

PROCESS_FAMILIES = {each.__name__: each for each in (psychometric, von_mises_mixture)}


@public
def stan_glmer(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    *,
    prior: Any = DEFAULT,
    prior_intercept: Any = DEFAULT,
    prior_aux: Any = DEFAULT,
    prior_covariance: Any = DEFAULT,
    center_intercept: bool = True,
    prior_PD: bool = False,
    parameterization: str | None = None,
    chains: int = 4,
    iter: int = 2000,
    warmup: int | None = None,
    cores: int | None = None,
    adapt_delta: float | None = None,
    max_treedepth: int = 10,
    refresh: int = 1,
    seed: Seed = None,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    subset: Any = None,
    na_action: str = "omit",
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> BayesFit:
    """Sample the posterior of a generalised linear mixed model, by default under rstanarm's priors.

    family: as for `glmer`, or a process family such as `psychometric()` or `von_mises_mixture()`. With one of those,
        `prior`, `prior_intercept` and `prior_aux` also take dicts by parameter.
    prior: for all coefficients but the intercept, such as `normal(0, 1)`, or a dict by name. None is flat.
    prior_intercept: for the intercept with the predictors at their means, or at zero if not `center_intercept`.
    prior_aux: for sigma, or the family's shape.
    prior_covariance: `decov()` or `lkj()`, or a dict of them by grouping.
    prior_PD: ignore the response, and so draw from the prior.
    parameterization: of the group effects. The default is "marginal" for a linear model and otherwise
        "adaptive"; the others are "centered" and "noncentered". All give the same posterior.
    iter, warmup: each chain's length, and how much of it (half) tunes the sampler.
    cores: the most chains to run at once; by default the machine's cores. The draws do not depend on it.
    adapt_delta: the acceptance rate to tune for (0.95). Nearer 1, steps are smaller and divergences rarer.
    refresh: 0 hides the progress bar.

    The other arguments are `glmer`'s.

    >>> from lmerpy import fixef, load_dataset, stan_glmer
    >>> herds = load_dataset("cbpp")
    >>> fit = stan_glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", herds, "binomial", seed=1)
    >>> round(fixef(fit)["period2"].item())
    -1
    """
    given = dict(locals())
    return _fit_formula("stan_glmer", given.pop("formula"), given.pop("data"), given)


DEFAULTS: dict[str, Any] = vars(stan_glmer)["__wrapped__"].__kwdefaults__


@public
def stan_lmer(formula: str, data: Any, **arguments: Any) -> BayesFit:
    """Sample the posterior of a linear mixed model. The arguments are `stan_glmer`'s, without a family.

    >>> from lmerpy import fixef, load_dataset, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> round(fixef(fit)["(Intercept)"].item(), -1)
    250.0
    """
    return _fit_formula("stan_lmer", formula, data, _completed("stan_lmer", "gaussian", arguments))


@public
def stan_glmer_nb(formula: str, data: Any, *, link: Any = "log", **arguments: Any) -> BayesFit:
    """`stan_glmer` for negative binomial counts. Their shape is the parameter `reciprocal_dispersion`.

    >>> from lmerpy import fixef, load_dataset, stan_glmer_nb
    >>> fit = stan_glmer_nb("incidence ~ period + offset(log(size)) + (1 | herd)", load_dataset("cbpp"), seed=1)
    >>> round(fixef(fit)["period2"].item())
    -1
    """
    family = negative_binomial(link=link)
    return _fit_formula("stan_glmer_nb", formula, data, _completed("stan_glmer_nb", family, arguments))


@public
def stan_glm(formula: str, data: Any, family: Any = "gaussian", **arguments: Any) -> BayesFit:
    """`stan_glmer` for a model with no group effects.

    >>> from lmerpy import load_dataset, sigma, stan_glm
    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> round(sigma(fit))
    48
    """
    return _fit_formula("stan_glm", formula, data, _completed("stan_glm", family, arguments))


@specialises(update)
def update_posterior(fit: BayesFit, formula: str | None = None, data: Any = None, **changes: Any) -> BayesFit:
    family = any_family(changes.get("family", fit.family))
    if isinstance(family, ProcessFamily):
        source = fit.formula if formula is None else updated(fit.formula, formula)
        formulas = Formulas(source, (fit.design.table if data is None else Table(data)).columns, family)
        union, changes = updated_design(fit, formulas.union, data, changes)
        design = formulas.design(union)
    else:
        design, changes = updated_design(fit, formula, data, changes)
    arguments = {**fit.arguments, **changes}
    is_same_kind = bool(design.terms) == bool(fit.design.terms) and "family" not in changes
    return _fit(fit.fitter if is_same_kind else "stan_glmer" if design.terms else "stan_glm", design, arguments)


def any_family(family: Any) -> Family | ProcessFamily:
    """A family from its name, its class or itself."""
    family = PROCESS_FAMILIES.get(family, family) if isinstance(family, str) else family
    if isinstance(family, type) and issubclass(family, ProcessFamily):
        return family()
    return family if isinstance(family, ProcessFamily) else as_family(family)


def _completed(fitter: str, family: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    for name in arguments.keys() - DEFAULTS.keys():
        advice = "Use stan_glmer()." if name == "family" else suggestion(name, DEFAULTS)
        raise ArgumentError(f"{fitter}() has no argument {name!r}. {advice}")
    return {"family": family, **DEFAULTS, **arguments}


def _fit_formula(fitter: str, formula: str, data: Any, arguments: dict[str, Any]) -> BayesFit:
    options = Options(*(arguments.pop(name) for name in OPTION_NAMES))
    design = design_for(formula, Table(data, callers_name_for(data)), options, any_family(arguments["family"]))
    checks.check_bars(design, "stan_glmer", "stan_glm", wanted=fitter != "stan_glm")
    return _fit(fitter, design, arguments)


def _fit(fitter: str, design: Design, arguments: dict[str, Any]) -> BayesFit:
    specification, sampling, rng = specified(design, arguments), sampling_for(arguments), generator(arguments["seed"])
    _check_memory(specification.design, sampling)
    from lmerpy.bayes.backend.process import model_for  # slow to import, so every check comes first
    from lmerpy.bayes.backend.sampler import sample

    model = model_for(specification)
    draws, statistics = sample(model, sampling, rng)
    fit = BayesFit(specification.design, fitter, _kept(arguments), specification, sampling, draws, statistics)
    vars(fit)["bambi"] = model.bambi
    for note in findings(fit):
        warn(note, ConvergenceWarning)
    return fit


def _kept(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for `update`, with nothing that the caller could change later."""
    kept = {name: dict(value) if isinstance(value, Mapping) else value for name, value in arguments.items()}
    return kept | {"seed": kept["seed"] if isinstance(kept["seed"], int | np.integer) else None}


def specified(design: Design, arguments: Mapping[str, Any]) -> Specification:
    family, prior_only = any_family(arguments["family"]), flag("prior_PD", arguments["prior_PD"])
    if isinstance(family, Family):
        check_family(family)
    design, response = read_response(design, response_family(family))
    if not (family.discrete or prior_only):
        checks.check_variation(design, response.y)
    checks.check_levels(design, LENIENT, response_family(family).has_sigma)
    check_size(design)
    check_times(design)
    flag("center_intercept", arguments["center_intercept"])
    if isinstance(family, ProcessFamily):
        priors = choose_process_priors(design, response.y, family, arguments)
    else:
        priors = choose_priors(design, response.y, family, auxiliary_name(family), arguments)
    if not (priors.choices or design.terms):
        raise FormulaError("The model has no parameters. Give it an intercept or a predictor.")
    if prior_only:
        _check_proper(priors)
    parameterization = _parameterization(arguments["parameterization"], family, prior_only)
    return Specification(design, family, response, priors, parameterization, prior_only)


def _check_proper(priors: Priors) -> None:
    if names := [choice.name for choice in priors.choices if choice.used.distribution == "flat"]:
        raise ArgumentError(f"prior_PD=True cannot draw from the flat prior of {listing(names)}. Give a proper prior.")


def _parameterization(given: str | None, family: Family | ProcessFamily, prior_only: bool) -> str:
    linear = isinstance(family, Family) and is_linear(family)
    default = "marginal" if linear else "adaptive"
    options = ["marginal", "adaptive", "centered", "noncentered"]
    chosen = choose("parameterization", default if given is None else given, options)
    if chosen == "marginal" and not linear:
        raise ArgumentError(
            f"Group effects integrate out exactly only in a linear model, not with {family!r}. "
            "Leave parameterization out."
        )
    return "noncentered" if prior_only and chosen != "centered" else chosen  # with no data, the other three are one


def sampling_for(arguments: Mapping[str, Any]) -> Sampling:
    chains, length = whole_number("chains", arguments["chains"]), whole_number("iter", arguments["iter"], 20)
    warmup = length // 2 if arguments["warmup"] is None else whole_number("warmup", arguments["warmup"], 10)
    if length - warmup < 10:
        raise ArgumentError(f"iter={length} includes warmup={warmup}, which leaves under 10 draws. Raise iter.")
    cores = cpu_count() if arguments["cores"] is None else whole_number("cores", arguments["cores"])
    adapt_delta = 0.95 if arguments["adapt_delta"] is None else probability("adapt_delta", arguments["adapt_delta"])
    depth = whole_number("max_treedepth", arguments["max_treedepth"])
    progress = whole_number("refresh", arguments["refresh"], 0) > 0
    return Sampling(chains, warmup, length - warmup, min(cores, chains), adapt_delta, depth, progress)


def _check_memory(design: Design, sampling: Sampling) -> None:
    count = len(design.columns) + 1 + sum(len(term.columns) * term.grouping.size for term in design.terms)
    if (draws := sampling.chains * sampling.draws) * count > limits.MATRIX_CELLS:
        raise LimitError(
            f"{draws:,} draws of {count:,} parameters exceed {limits.MATRIX_CELLS:,} values. Lower iter or chains."
        )
