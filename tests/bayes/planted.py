"""Bayesian fits with chosen draws, for tests of what is read from draws. Nothing is sampled."""

import numpy as np
from bayes_support import specification

from lmerpy.bayes.fit import Draws
from lmerpy.bayes.stan import DEFAULTS, sampling_for
from lmerpy.fits.bayesian import StanFit


def planted(formula, data, family="gaussian", beta=None, count=400, **arguments):
    """A fit of one chain. Whatever is not given is independent noise."""
    model = specification(formula, data, family, **arguments)
    rng = np.random.default_rng(0)
    beta = rng.standard_normal((count, len(model.design.columns))) if beta is None else np.array(beta)
    count = len(beta)
    shapes = [(len(term.columns), term.grouping.size) for term in model.design.terms]
    roots = tuple(np.tril(rng.uniform(0.5, 1, (count, k, k))) for k, _ in shapes)
    effects = tuple(root @ rng.standard_normal((count, *shape)) for root, shape in zip(roots, shapes, strict=True))
    auxiliary = rng.uniform(1, 2, count) if model.priors.auxiliary else None
    arguments = {**DEFAULTS, "family": family, "chains": 1, "iter": 2 * count, **arguments}
    statistics = {name: np.zeros((1, count), dtype=bool) for name in ("diverging", "reached_max_treedepth")}
    scalars = rng.uniform(1, 2, (count, len(model.priors.scalars))) if model.priors.scalars else None
    draws = Draws(beta, auxiliary, roots, effects, None, scalars)
    return StanFit(model.design, "stan_glmer", arguments, model, sampling_for(arguments), draws, statistics)
