"""The way to a Bayesian fit: design, priors, sampling, fit."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count

from lmerpy import limits
from lmerpy.bayes.auxiliary import sampled_family
from lmerpy.bayes.correlation import correlation_priors
from lmerpy.bayes.diagnostics import findings
from lmerpy.bayes.fit import BayesFit, Sampling, Specification
from lmerpy.bayes.guess import LENIENT
from lmerpy.bayes.prior_choice import DEFAULT, Priors, choose_priors
from lmerpy.bayes.process import curve_priors
from lmerpy.bayes.process.priors import choose_process_priors
from lmerpy.bayes.roots import check_size, check_structures
from lmerpy.bayes.sampling import sample
from lmerpy.bayes.starts import checked_init
from lmerpy.design.build import build_design
from lmerpy.design.design import OPTION_NAMES, Design, Options
from lmerpy.design.residual_forms import residuals_for
from lmerpy.design.table import Table
from lmerpy.errors import (
    ArgumentError,
    ConvergenceWarning,
    FormulaError,
    LimitError,
    PriorWarning,
    callers_name_for,
    choose,
    flag,
    listing,
    probability,
    suggestion,
    warn,
    whole_number,
)
from lmerpy.families.classical import Classical
from lmerpy.families.family import Family
from lmerpy.families.further import FORMULA_ARGUMENTS, with_formulas
from lmerpy.formula.curve import has_three_parts
from lmerpy.formula.parser import parse
from lmerpy.models import checks
from lmerpy.models.curve_starts import inherited_start, read_start, started_family
from lmerpy.models.generics import specialises
from lmerpy.models.predictions import generator
from lmerpy.models.refits import update, updated_design, updated_family
from lmerpy.models.responses import for_family, read_response

# The keyword arguments of `stan_glmer`, which its siblings and saved fits share.
DEFAULTS: dict[str, Any] = {
    "prior": DEFAULT,
    "prior_intercept": DEFAULT,
    "prior_aux": DEFAULT,
    "prior_covariance": DEFAULT,
    "prior_correlation": DEFAULT,
    "center_intercept": True,
    "prior_PD": False,
    "parameterization": None,
    "chains": 4,
    "iter": 2000,
    "warmup": None,
    "thin": 1,
    "init": None,
    "cores": None,
    "adapt_delta": None,
    "max_treedepth": 10,
    "control": None,
    "refresh": 1,
    "seed": None,
    "weights": None,
    "offset": None,
    "contrasts": None,
    "subset": None,
    "na_action": "omit",
    "functions": None,
}

_MODEL_ARGUMENTS = (*FORMULA_ARGUMENTS, "correlation")  # the family or the design keeps these, not `fit.arguments`
_FEWEST_DRAWS = 10
_CONTROLS = ("adapt_delta", "max_treedepth")

SameFit = TypeVar("SameFit", bound=BayesFit)


@specialises(update)
def update_posterior(fit: SameFit, formula: str | None = None, data: Any = None, **changes: Any) -> SameFit:
    if fit.family.curve:
        return _update_curve(fit, formula, data, changes)
    family = sampled_family(updated_family(fit, formula, changes) or fit.family)
    if "correlation" in changes:
        options = _with_correlation(fit.design.options, changes.pop("correlation"))
        fit = replace(fit, design=replace(fit.design, options=options))
    design, changes = updated_design(fit, formula, data, changes, family)
    arguments = {**fit.arguments, **_with_control(changes)}
    fitter = fit.fitter
    if "family" in changes or bool(design.terms) != bool(fit.design.terms):
        fitter = "stan_glmer" if design.terms else "stan_glm"
    return _fit(type(fit), fitter, design, arguments)


def _update_curve(fit: SameFit, formula: str | None, data: Any, changes: dict[str, Any]) -> SameFit:
    _check_normal_errors(changes)
    start = _curve_start(changes.pop("start", None))
    design, changes = updated_design(fit, formula, data, changes, None)
    family = started_family(design, inherited_start(fit.family, design) | start, jointly=True)
    return _fit(type(fit), fit.fitter, design, {**fit.arguments, **_with_control(changes), "family": family})


def _check_normal_errors(arguments: Mapping[str, Any]) -> None:
    has_family = "family" in arguments and not sampled_family(arguments["family"]).is_linear
    if has_family or any(arguments.get(name) is not None for name in _MODEL_ARGUMENTS):
        raise ArgumentError(
            "A nonlinear model has independent normal errors with one SD. Transform the response instead."
        )


def _curve_start(start: Any) -> dict[str, float]:
    values, theta = read_start(start)
    if theta is not None:
        raise ArgumentError("A Bayesian fit takes no theta in start. Give the chains' starting SDs in init.")
    return values


def sample_curve(fit_class: type[SameFit], formula: str, data: Any, start: Any, arguments: dict[str, Any]) -> SameFit:
    """For a nonlinear formula, which has three parts: response ~ curve ~ effects."""
    _check_normal_errors(arguments)
    values = _curve_start(start)
    options = replace(Options(*(arguments.pop(name) for name in OPTION_NAMES)), parameters=tuple(values))
    design = build_design(formula, Table(data, callers_name_for(data)), options)
    kept = {name: value for name, value in _with_control(arguments).items() if name not in _MODEL_ARGUMENTS}
    return _fit(fit_class, "stan_nlmer", design, kept | {"family": started_family(design, values, jointly=True)})


def on_design(fit: SameFit, design: Design, **changes: Any) -> SameFit:
    """The same model on other rows of its design, with some of the fitter's arguments changed."""
    return _fit(type(fit), fit.fitter, design, {**fit.arguments, "family": fit.family, **changes}, is_vetted=True)


def with_defaults(fitter: str, family: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    defaults = DEFAULTS | dict.fromkeys(_MODEL_ARGUMENTS)
    for name in arguments:
        if name not in defaults:
            advice = "Use stan_glmer()." if name == "family" else suggestion(name, defaults)
            raise ArgumentError(f"{fitter}() has no argument {name!r}. {advice}")
    return {"family": family, **defaults, **arguments}


def sample_formula(
    fit_class: type[SameFit], fitter: str, formula: str, data: Any, arguments: dict[str, Any]
) -> SameFit:
    if has_three_parts(parse(formula)):
        return sample_curve(fit_class, formula, data, None, arguments)
    options = Options(*(arguments.pop(name) for name in OPTION_NAMES))
    formulas = {name: arguments.pop(name) for name in FORMULA_ARGUMENTS}
    arguments["family"] = with_formulas(sampled_family(arguments["family"]), formula, **formulas)
    options = for_family(
        _with_correlation(options, arguments.pop("correlation")), arguments["family"], is_bayesian=True
    )
    design = build_design(formula, Table(data, callers_name_for(data)), options)
    checks.check_bars(design, "stan_glmer", "stan_glm", wanted=fitter != "stan_glm")
    return _fit(fit_class, fitter, design, _with_control(arguments))


def _with_correlation(options: Options, correlation: Any) -> Options:
    return replace(options, residuals=residuals_for(correlation, None))


def _with_control(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with those in `control` moved to their own places."""
    control = {} if arguments.get("control") is None else arguments["control"]
    if not isinstance(control, Mapping):
        raise ArgumentError(f"control must be a dict such as {{'adapt_delta': 0.99}}, not {control!r}.")
    for name, value in control.items():
        if name not in _CONTROLS:
            raise ArgumentError(f"control has no setting {name!r}. {suggestion(name, _CONTROLS)}")
        if arguments.get(name, value) not in (DEFAULTS[name], value):
            raise ArgumentError(f"{name} is {arguments[name]!r}, but {value!r} in control. Give it once.")
    return {**arguments, **control, "control": None}


def _fit(
    fit_class: type[SameFit], fitter: str, design: Design, arguments: dict[str, Any], is_vetted: bool = False
) -> SameFit:
    specification = specified(design, arguments, is_vetted)
    sampling = sampling_for(arguments)
    rng = generator(arguments["seed"])
    _check_memory(specification.design, sampling)
    init = checked_init(arguments["init"], sampling.chains)
    drawn = sample(specification, sampling, init, rng)
    notes = tuple(note for note in (drawn.conflict_note, drawn.modes_note) if note)
    kept = _kept(arguments, init)
    fit = fit_class(specification.design, fitter, kept, specification, sampling, drawn.draws, drawn.statistics, notes)
    for note in findings(fit):
        warn(note, PriorWarning if note == drawn.conflict_note else ConvergenceWarning)
    return fit


def _kept(arguments: Mapping[str, Any], init: list[dict[str, float]] | None) -> dict[str, Any]:
    """The arguments for `update`, with nothing that the caller could change later."""
    kept: dict[str, Any] = {
        name: dict(value) if isinstance(value, Mapping) else value for name, value in arguments.items()
    }
    is_shared = isinstance(arguments["init"], Mapping)  # one dict serves any number of chains, and a list does not
    kept["init"] = init[0] if init and is_shared else init
    if not isinstance(kept["seed"], int | np.integer):  # a generator has moved on by the next fit
        kept["seed"] = None
    return kept


def specified(design: Design, arguments: Mapping[str, Any], is_vetted: bool = False) -> Specification:
    """The model that the fitter's `arguments` ask for, checked and with all its priors.

    is_vetted: the rows are a fit's, whose family keeps any categories that it has.
    """
    family = sampled_family(arguments["family"])
    prior_only = flag("prior_PD", arguments["prior_PD"])
    design, response = read_response(design, family, is_vetted)
    family = response.settled(family)
    if not (family.discrete or prior_only):
        checks.check_variation(design, response.y)
    checks.check_levels(design, LENIENT, family.has_sigma)
    check_size(design)
    check_structures(design)
    flag("center_intercept", arguments["center_intercept"])
    if isinstance(family, Classical) and family.is_classical:
        priors = choose_priors(design, response.y, family, arguments)
    else:
        given = curve_priors.by_predictor(design, family.typical(response.y), arguments) if family.curve else arguments
        priors = choose_process_priors(design, response.y, response.density(family), given)
    priors = replace(priors, correlation=correlation_priors(design, family, arguments["prior_correlation"]))
    if not (priors.choices or design.terms):
        raise FormulaError("The model has no parameters. Give it an intercept or a predictor.")
    if prior_only:
        _check_proper(priors)
    parameterization = _parameterization(arguments["parameterization"], design, family, prior_only)
    return Specification(design, family, response, priors, parameterization, prior_only)


def _check_proper(priors: Priors) -> None:
    names = [choice.name for choice in priors.choices if choice.used.distribution == "flat"]
    if names:
        raise ArgumentError(f"prior_PD=True cannot draw from the flat prior of {listing(names)}. Give a proper prior.")


def _parameterization(given: str | None, design: Design, family: Family, prior_only: bool) -> str:
    linear = family.is_linear and design.series is None
    default = "marginal" if linear else "adaptive"
    options = ["marginal", "adaptive", "centered", "noncentered"]
    chosen = choose("parameterization", default if given is None else given, options)
    if chosen == "marginal" and not linear:
        obstacle = family if design.series is None else design.series.structure
        raise ArgumentError(
            f"Group effects integrate out exactly only in a linear model, not with {obstacle!r}. "
            "Leave parameterization out."
        )
    if prior_only and chosen != "centered":
        return "noncentered"  # with no data, the other three are one
    return chosen


def sampling_for(arguments: Mapping[str, Any]) -> Sampling:
    chains = whole_number("chains", arguments["chains"])
    length = whole_number("iter", arguments["iter"], 20)
    warmup = length // 2 if arguments["warmup"] is None else whole_number("warmup", arguments["warmup"], 10)
    if length - warmup < _FEWEST_DRAWS:
        raise ArgumentError(f"iter={length} includes warmup={warmup}, which leaves under 10 draws. Raise iter.")
    thin = whole_number("thin", arguments["thin"])
    draws = math.ceil((length - warmup) / thin)
    if draws < _FEWEST_DRAWS:
        raise ArgumentError(f"thin={thin} keeps under 10 of each chain's {length - warmup:,} draws. Raise iter.")
    cores = cpu_count() if arguments["cores"] is None else whole_number("cores", arguments["cores"])
    adapt_delta = 0.95 if arguments["adapt_delta"] is None else probability("adapt_delta", arguments["adapt_delta"])
    depth = whole_number("max_treedepth", arguments["max_treedepth"])
    progress = whole_number("refresh", arguments["refresh"], 0) > 0
    return Sampling(chains, warmup, draws, min(cores, chains), adapt_delta, depth, progress, thin)


def _check_memory(design: Design, sampling: Sampling) -> None:
    count = len(design.columns) + 1 + sum(len(term.columns) * term.grouping.size for term in design.terms)
    draws = sampling.chains * sampling.draws * sampling.thin
    if draws * count > limits.MATRIX_CELLS:
        raise LimitError(
            f"{draws:,} draws of {count:,} parameters exceed {limits.MATRIX_CELLS:,} values. Lower iter or chains."
        )
