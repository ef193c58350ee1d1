"""`prior` for a nonlinear mean, where a parameter's intercept is a coefficient under its name, as in rstanarm."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lmerpy.bayes import prior_choice as choice
from lmerpy.bayes.prior_choice import DEFAULT, DEFAULT_SCALE
from lmerpy.bayes.priors import normal
from lmerpy.design.design import Design


def by_predictor(design: Design, typical: Mapping[str, float], given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `stan_nlmer` as `choose_process_priors` takes them, given the parameters' `typical` values."""
    names = list(design.fixed.names)
    reason = f"The parameters take their priors by name, as in prior={{{names[0]!r}: normal(0, 1)}}"
    choice.refuse_unused("prior_intercept", given, reason)
    priors = dict(given["prior"]) if isinstance(given["prior"], Mapping) else dict.fromkeys(names, given["prior"])
    choice.check_names("prior", priors, names)
    intercepts = {}
    for predictor in design.predictors:
        own = names[predictor.columns]
        if predictor.fixed.terms.intercept:
            intercepts[predictor.name] = priors.pop(own[0], DEFAULT)
            continue
        # These coefficients are the parameter's values in each cell, so zero is no centre for them.
        constant = np.full(design.n, typical[predictor.name])
        locations = np.linalg.lstsq(design.columns[predictor.columns].T, constant)[0]
        for name, location in zip(own, locations.tolist(), strict=True):
            if choice.is_default(priors.get(name, DEFAULT)):
                priors[name] = normal(location, DEFAULT_SCALE, autoscale=True)
    return {**given, "prior": priors, "prior_intercept": intercepts}
