"""Give fits the views that are built on top of them: their printed form and `fit.statsmodels`."""

from typing import Any

from lmerpy.boundary import public
from lmerpy.errors import ArgumentError
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.linear import LinearFit
from lmerpy.report import lm_list, notebook, tidy_draws, tidy_tables  # noqa: F401  (each adds its views)
from lmerpy.report.summary import describe


@public
def _statsmodels(fit: LinearFit) -> Any:
    """This fit as a statsmodels `MixedLMResults`."""
    from lmerpy.report.mixedlm_results import Results  # statsmodels is slow to import

    if not fit.design.terms:
        raise ArgumentError("A fit with no random effects has no MixedLMResults. Use lmer().")
    return Results(fit)


LikelihoodFit.__repr__ = public(describe)  # type: ignore[method-assign, arg-type]
LinearFit.statsmodels = property(_statsmodels)  # type: ignore[attr-defined]
