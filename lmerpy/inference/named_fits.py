"""Several fits as a table or a figure takes them: one after another, in a list, or in a dict by name."""

from collections.abc import Mapping, Sequence
from typing import Any

from lmerpy.bayes.fit import BayesFit
from lmerpy.errors import ArgumentError, as_list
from lmerpy.inference.lm_list import LmList
from lmerpy.models.accessors import model_names
from lmerpy.models.fit import LikelihoodFit


def unpacked(given: Sequence[Any]) -> list[Any]:
    if len(given) == 1 and isinstance(given[0], dict):
        return list(given[0].values())
    return list(given[0] if len(given) == 1 and type(given[0]) in (list, tuple) else given)


def is_model(given: object) -> bool:
    return isinstance(given, LikelihoodFit | BayesFit)


def named_fits(caller: str, given: Sequence[Any], names: Any) -> Mapping[str, Any]:
    """Without `names`, a dict's keys or else the user's variables name them."""
    fits = unpacked(given)
    if not fits or not all(map(is_model, fits)):
        advice = " For an lmList, use its summary() or coef()." if any(isinstance(fit, LmList) for fit in fits) else ""
        raise ArgumentError(f"{caller}() takes one or more fits, such as those of lmer, glmer or stan_lmer.{advice}")
    if names is None:
        names = list(given[0]) if isinstance(given[0], dict) else model_names(tuple(fits))
    names = [str(name) for name in as_list(names)]
    if not len(names) == len(set(names)) == len(fits):
        raise ArgumentError(f"names must be {len(fits)} different names, one for each fit, not {names!r}.")
    return dict(zip(names, fits, strict=True))
