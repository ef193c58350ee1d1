"""`anova`: tests between several models."""

from collections.abc import Sequence

from lmerpy.errors import ArgumentError, flag
from lmerpy.inference.likelihood_ratio import compare_models
from lmerpy.models.accessors import model_names
from lmerpy.models.fit import LikelihoodFit, method
from lmerpy.text import Printed


@method
def anova(
    fit: LikelihoodFit, *others: LikelihoodFit, names: Sequence[str] | None = None, refit: bool = True
) -> Printed:
    """Likelihood-ratio tests between nested models of the same rows, smallest model first.

    REML fits are refitted by maximum likelihood, unless `refit=False`. `names` labels the rows.

    >>> sleep = load_dataset("sleepstudy")
    >>> small, large = lmer("Reaction ~ Days + (1 | Subject)", sleep), lmer("Reaction ~ Days + (Days | Subject)", sleep)
    >>> float(anova(small, large).loc["large", "Chisq"].round(3))
    42.139
    """
    fits = (fit, *others)
    if not others:
        raise ArgumentError("anova() compares two or more fits. Pass a smaller model too.")
    if names is not None and (isinstance(names, str) or len(names) != len(fits) or len(set(names)) != len(fits)):
        raise ArgumentError(f"names must be a list of {len(fits)} different names, one for each model.")
    return compare_models(fits, model_names(fits) if names is None else list(names), flag("refit", refit))
