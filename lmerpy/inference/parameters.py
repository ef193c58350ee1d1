"""Choose among a fit's parameters by name or position."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmerpy.errors import ArgumentError, suggestion
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.variances import all_parameters


def chosen_parameters(fit: LikelihoodFit, parm: Any) -> list[int]:
    """Places among `all_parameters`, from names, positions, "theta_" (the variances) or "beta_"."""
    names = all_parameters(fit, fit.estimates)[0]
    variances = len(names) - len(fit.names)
    known = {name: [place] for place, name in enumerate(old_names(fit, names))}
    known |= {name: [place] for place, name in enumerate(names)}
    known |= {"theta_": list(range(variances)), "beta_": list(range(variances, len(names)))}
    places = []
    for each in range(len(names)) if parm is None else [parm] if np.ndim(parm) == 0 else parm:
        if isinstance(each, int | np.integer) and -len(names) <= each < len(names):
            places.append(int(each) % len(names))
        elif each in known:
            places += known[each]
        else:
            raise ArgumentError(f"The model has no parameter {each!r}. {suggestion(each, names)}")
    return places


def old_names(fit: LikelihoodFit, names: Sequence[str]) -> list[str]:
    count = len(names) - len(fit.names) - fit.has_sigma
    return [*(f".sig{place + 1:02d}" for place in range(count)), *[".sigma"] * fit.has_sigma, *fit.names]
