"""The draws of Bayesian fits, with the settings and priors behind them."""

from typing import Any

import numpy as np

from lmerpy.bayes.correlation import scalars_for
from lmerpy.bayes.fit import BayesFit, Draws, Specification
from lmerpy.bayes.metropolis import MetropolisDraws
from lmerpy.bayes.stan import DEFAULTS, sampling_for
from lmerpy.design.design import OPTION_NAMES, Design
from lmerpy.errors import whole_number
from lmerpy.models.responses import read_response
from lmerpy.storage.archive import shaped
from lmerpy.storage.columns import Entry
from lmerpy.storage.designs import check_design
from lmerpy.storage.families import encode_family
from lmerpy.storage.priors import decode_priors, decode_setting, encode_priors, encode_setting


def encode_posterior(fit: BayesFit) -> Entry:
    draws = fit.draws
    sampling = fit.sampling
    return {
        "function": fit.fitter,
        "family": encode_family(fit.family),
        "arguments": {name: encode_setting(value) for name, value in fit.arguments.items() if name != "family"},
        "used": {
            "chains": sampling.chains,
            "iter": sampling.warmup + sampling.draws * sampling.thin,
            "warmup": sampling.warmup,
            "adapt_delta": sampling.adapt_delta,
            "max_treedepth": sampling.max_treedepth,
            "parameterization": fit.specification.parameterization,
            "prior_PD": fit.specification.prior_only,
        },
        "priors": encode_priors(fit.priors),
        "coefficients": draws.beta,
        "auxiliary": draws.auxiliary,
        "shapes": draws.shapes,
        "scalars": draws.scalars,
        "correlation": draws.correlation,
        "terms": [{"root": root, "effects": effects} for root, effects in zip(draws.roots, draws.effects, strict=True)],
        "statistics": dict(fit.sample_stats),
        "notes": list(fit.sampler_notes),
    }


def decode_posterior(document: Entry, design: Design, family: Any) -> BayesFit:
    entry = document["model"]
    used = entry["used"]
    design, response = read_response(design, family, is_vetted=True)
    check_design(document["design"], design)
    defaults = {name: value for name, value in DEFAULTS.items() if name not in OPTION_NAMES}
    given = {name: decode_setting(value) for name, value in entry["arguments"].items()}
    arguments = {"family": family, **defaults, **given}
    priors = decode_priors(entry["priors"], design)
    if len(priors.further) != len(family.scalars):
        raise ValueError("its priors do not match its family")
    sampling = sampling_for(arguments | used)
    specification = Specification(design, family, response, priors, used["parameterization"], bool(used["prior_PD"]))
    draws = _draws(entry, specification, sampling.chains * sampling.draws)
    statistics = _statistics(entry, sampling.chains, sampling.draws)
    notes = tuple(map(str, entry.get("notes", ())))
    return BayesFit(design, str(entry["function"]), arguments, specification, sampling, draws, statistics, notes)


def _draws(entry: Entry, specification: Specification, count: int) -> Draws:
    design = specification.design
    beta = shaped(entry["coefficients"], count, len(design.columns), what="the table of draws")
    auxiliary = None
    if specification.priors.auxiliary:
        auxiliary = shaped(entry["auxiliary"], count, what="the vector of draws")
    roots = []
    effects = []
    for saved, term in zip(entry["terms"], design.terms, strict=True):
        k = len(term.names)
        roots.append(shaped(saved["root"], count, k, k, what="the array of covariances"))
        effects.append(shaped(saved["effects"], count, k, term.grouping.size, what="the array of effects"))
    shape_count = sum(len(term.shapes) for term in specification.priors.terms)
    shapes = shaped(entry["shapes"], count, shape_count, what="the table of shapes") if shape_count else None
    m = len(specification.priors.scalars)
    scalars = shaped(entry["scalars"], count, m, what="the table of scalars") if m else None
    P = len(scalars_for(design).names)
    correlation = shaped(entry["correlation"], count, P, what="the table of correlations") if P else None
    return Draws(beta, auxiliary, tuple(roots), tuple(effects), shapes, scalars, correlation)


def _statistics(entry: Entry, chains: int, draws: int) -> dict[str, np.ndarray]:
    for name in ("lp", *entry["statistics"]):
        shaped(entry["statistics"][name], chains, draws, what=name)
    return {name: np.asarray(values) for name, values in entry["statistics"].items()}


def encode_walk(walk: MetropolisDraws) -> Entry:
    return {"names": walk.names, "path": walk.path, "warmup": walk.warmup, "statistics": dict(walk.sample_stats)}


def decode_walk(entry: Entry) -> MetropolisDraws:
    names = tuple(map(str, entry["names"]))
    warmup = whole_number("warmup", entry["warmup"], 0)
    chains, length, _ = np.shape(entry["path"])
    path = shaped(entry["path"], chains, length, len(names), what="the path")
    path.flags.writeable = False
    return MetropolisDraws(names, path, warmup, _statistics(entry, chains, length - warmup))
