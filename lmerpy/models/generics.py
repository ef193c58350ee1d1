"""Public functions with a version for each kind of fit, as R's generics have. `lmerpy.fits` makes them methods."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from lmerpy.boundary import public
from lmerpy.errors import ArgumentError
from lmerpy.models.fit import Fit

F = TypeVar("F", bound=Callable[..., Any])

# The nearest tool of a Bayesian fit, and the functions of likelihood fits that it stands for.
_NEAREST_FOR_DRAWS = {
    "posterior_epred": "predict",
    "posterior_predict": "simulate",
    "posterior_interval": "confint profile",
    "log_lik": "logLik deviance REMLcrit",
    "loo": "AIC BIC rstudent",
    "loo_compare": "anova drop1 ranova step joint_tests KRmodcomp PBmodcomp nominal_test scale_test",
    "pareto_k_table": "hatvalues cooks_distance influence",
    "hypothesis": "contest",
    "mcmc_trace": "allFit",
    "pp_check": "rstandard simulateResiduals quantile_residuals check_overdispersion check_zeroinflation qqmath",
    "fit.to_frame": "bootMer",
    "update": "refit",
    "a fit by lmer() or glmer": "power refit_many refitML",
}
_NEAREST_FOR_LIKELIHOODS = {
    "predict": "posterior_epred posterior_linpred predictive_interval",
    "simulate": "posterior_predict",
    "confint": "posterior_interval hpd_interval",
    "logLik": "log_lik",
    "AIC": "loo waic kfold loo_compare loo_model_weights compare",
    "anova": "bayes_factor",
    "r2": "bayes_R2 loo_R2",
    "contest": "hypothesis",
    "simulateResiduals": "pp_check",
    "summary": "precis",
}


def _instead(name: str, fit: Fit) -> str:
    nearest = _NEAREST_FOR_DRAWS if fit.fitter.startswith("stan") else _NEAREST_FOR_LIKELIHOODS
    tools = [tool for tool, names in nearest.items() if name in names.split()]
    return f" Use {tools[0]}()." if tools and fit.fitter != "lmList" else ""


def generic(function: F) -> F:
    """Make `function` public for the type of its first argument, and open to other types through `specialises`."""
    name = function.__name__

    def unsupported(fit: object, *args: object, **kwargs: object) -> None:
        if not isinstance(fit, Fit):
            raise ArgumentError(f"{name}() does not apply to {type(fit).__name__}; give it a fit.")
        raise ArgumentError(f"{name}() does not apply to a fit made by {fit.fitter}().{_instead(name, fit)}")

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
