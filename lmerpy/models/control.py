"""Settings of the optimiser and of the checks around it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, choose, listing, probability, whole_number
from lmerpy.numerics.newton import Control


@dataclass(frozen=True)
class FitControl(Control):
    check_nobs_vs_nlev: str = "stop"
    check_nobs_vs_nRE: str = "stop"
    check_conv_singular: str = "warning"
    solver: str = "auto"


@public
def lmerControl(**settings: Any) -> FitControl:
    """Settings for `control=`. The defaults need no tuning.

    tolerance: stop when the deviance can fall by less than this (1e-8).
    maxiter: the most Newton steps from one start (200).
    check_nobs_vs_nlev, check_nobs_vs_nRE: "stop" or "ignore", when a term has as many levels, or as
        many effects, as there are rows.
    check_conv_singular: "warning" or "ignore", for a singular fit.
    solver: "cholesky" is exact. "iterative" reaches far larger crossed designs, and estimates the
        likelihood, with an error that the summary states. "auto" is exact wherever that is affordable.

    >>> control = lmerControl(check_conv_singular="ignore")  # this fit is singular, and now gives no warning
    >>> round(sigma(lmer("Yield ~ (1 | Batch)", load_dataset("Dyestuff2"), control=control)), 3)
    3.716
    """
    known = [field.name for field in fields(FitControl) if not field.kw_only]
    unknown = [name for name in settings if name not in known]
    if unknown:
        raise ArgumentError(
            f"There is no setting {listing(unknown)}; lmerpy has one optimiser, which checks its own convergence. "
            f"The settings are {listing(known, len(known))}."
        )
    given = FitControl(**settings)
    return FitControl(
        probability("tolerance", given.tolerance),
        whole_number("maxiter", given.maxiter),
        choose("check_nobs_vs_nlev", given.check_nobs_vs_nlev, ["stop", "ignore"]),
        choose("check_nobs_vs_nRE", given.check_nobs_vs_nRE, ["stop", "ignore"]),
        choose("check_conv_singular", given.check_conv_singular, ["warning", "ignore"]),
        choose("solver", given.solver, ["auto", "cholesky", "iterative"]),
    )


def as_control(control: object) -> FitControl:
    if isinstance(control, Mapping):
        return lmerControl(**{str(name).replace(".", "_"): value for name, value in control.items()})
    if not isinstance(control, FitControl | None):
        raise ArgumentError("control must come from lmerControl(), or be a dict of its settings.")
    return control or FitControl()
