"""Choose among a fit's parameters by name or position."""

from typing import Any

import numpy as np

from lmerpy.errors import ArgumentError, as_list, suggestion
from lmerpy.models.fit import LikelihoodFit


def chosen_parameters(fit: LikelihoodFit, parm: Any) -> list[int]:
    """Places among `fit.parameters`, from names, positions, "theta_" (the variances) or "beta_"."""
    names = fit.parameter_names
    variances = len(names) - len(fit.reported_names)
    known = {name: [place] for place, name in enumerate(old_names(fit))}
    known |= {name: [place] for place, name in enumerate(names)}
    known |= {"theta_": list(range(variances)), "beta_": list(range(variances, len(names)))}
    if parm is None:
        return list(range(len(names)))
    places = []
    for given in as_list(parm):
        if isinstance(given, bool | np.bool_):
            raise ArgumentError("Choose parameters by their names or positions, and not by True and False.")
        if isinstance(given, int | np.integer) and -len(names) <= given < len(names):
            places.append(int(given) % len(names))
        elif isinstance(given, str) and given in known:
            places += known[given]
        else:
            raise ArgumentError(f"The model has no parameter {given!r}. {suggestion(given, names)}")
    return places


def old_names(fit: LikelihoodFit) -> list[str]:
    """lme4's, such as ".sig01" and ".sigma"."""
    names = []
    for place, parameter in enumerate(fit.parameters):
        if parameter.kind in ("sd", "cor"):
            names.append(f".sig{place + 1:02d}")
        else:
            names.append(f".{parameter.name}" if parameter.kind == "scalar" else parameter.name)
    return names
