"""Public functions with a version for each kind of fit, as R's generics have. `lmerpy.fits` makes them methods."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from lmerpy.boundary import public
from lmerpy.errors import ArgumentError
from lmerpy.models.fit import Fit

F = TypeVar("F", bound=Callable[..., Any])

_BAYESIAN = {
    "predict": "posterior_epred",
    "simulate": "posterior_predict",
    "confint": "posterior_interval",
    "logLik": "log_lik",
    "AIC": "loo",
    "step": "loo_compare",
    "allFit": "mcmc_trace",
    "rstandard": "pp_check",
    "rstudent": "loo",
    "anova": "loo_compare",
    "joint_tests": "loo_compare",
}


def generic(function: F) -> F:
    """Make `function` public for the type of its first argument, and open to other types through `specialises`."""
    name = function.__name__

    def unsupported(fit: object, *args: object, **kwargs: object) -> None:
        if not isinstance(fit, Fit):
            raise ArgumentError(f"{name}() does not apply to {type(fit).__name__}; give it a fit.")
        instead = f" Use {_BAYESIAN[name]}()." if fit.fitter.startswith("stan") and name in _BAYESIAN else ""
        raise ArgumentError(f"{name}() does not apply to a fit made by {fit.fitter}().{instead}")

    dispatcher = functools.singledispatch(unsupported)
    dispatcher.register(_first_type(function), function)
    return cast(F, public(functools.wraps(function)(dispatcher)))


def specialises(general: Any) -> Callable[[F], F]:
    """Use the decorated function as the generic function `general` for the type of its first argument.

    The result is public and has the generic's name and documentation, so that a class can take it as its method.
    """

    def register(function: F) -> F:
        general.register(_first_type(function), function)

        @functools.wraps(function)
        def version(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        version.__name__ = general.__name__
        version.__module__ = general.__module__
        version.__doc__ = "\n\n".join(filter(None, [inspect.getdoc(function), inspect.getdoc(general)]))
        return cast(F, public(version))

    return register


def _first_type(function: Callable[..., Any]) -> type:
    annotation = next(iter(inspect.signature(function).parameters.values())).annotation
    return cast(type, annotation.__bound__) if isinstance(annotation, TypeVar) else annotation
