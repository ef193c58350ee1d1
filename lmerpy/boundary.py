"""What every public call does on the way in and out."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from lmerpy import running
from lmerpy.errors import KeywordError, LmerpyError, suggestion

P = ParamSpec("P")
R = TypeVar("R")

_SPELT_OTHERWISE = {  # arguments of R's fitting functions
    "family": "To choose one, use glmer(), glm() or stan_glmer().",
    "scale": "Give scale effects as dispformula='~ x'.",
    "nominal": "Nominal effects cannot be fitted, but nominal_test(fit) tests them.",
    "random": "Write random effects in the formula of lmer(), as in y ~ x + (1 | g).",
}


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Run on one BLAS thread, and end a deliberate error's traceback at the user's call.

    NumPy's floating-point warnings are off: a trial step may overflow, and results are checked.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            with np.errstate(all="ignore"), running.call():
                return function(*args, **kwargs)
        except LmerpyError as error:
            error.__traceback__ = None
            raise
        except TypeError:
            advice = _keyword_advice(function, args, kwargs)
            if advice:
                raise KeywordError(advice) from None
            raise

    return call


def _keyword_advice(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """What to say of a keyword that `function` does not take. None if it takes them all."""
    called = function
    if args and hasattr(function, "dispatch"):  # it has a version for each kind of fit
        called = function.dispatch(type(args[0]))
    parameters = inspect.signature(called).parameters
    kinds = {name: parameter.kind for name, parameter in parameters.items()}
    unknown = [name for name in kwargs if name not in parameters]
    if not unknown or inspect.Parameter.VAR_KEYWORD in kinds.values():
        return None
    if unknown[0] in _SPELT_OTHERWISE and "formula" in parameters:
        return f"{function.__name__}() has no argument {unknown[0]!r}. {_SPELT_OTHERWISE[unknown[0]]}"
    known = [name for name, kind in kinds.items() if kind is not inspect.Parameter.VAR_POSITIONAL and name != "self"]
    return f"{function.__name__}() has no argument {unknown[0]!r}. {suggestion(unknown[0], known)}"
