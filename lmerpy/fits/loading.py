"""`load`: from a file to a fit with its methods."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from lmerpy.bayes.fit import BayesFit
from lmerpy.boundary import public
from lmerpy.fits.bayesian import MetropolisFit, StanFit
from lmerpy.fits.by_group import list_with_methods
from lmerpy.fits.common import converted
from lmerpy.fits.likelihood import with_methods
from lmerpy.inference.lm_list import LmList
from lmerpy.models.fit import LikelihoodFit
from lmerpy.storage.files import read_fit


@public
def load(
    path: str | os.PathLike[str], *, functions: Mapping[str, Callable[..., Any]] | None = None, family: Any = None
) -> Any:
    """Read a fit that `save` wrote, in this or an earlier release. Nothing is fitted again, and no code in it is run.

    functions: your own functions, if the formula calls any.
    family: your own family, or the family with your own link, if the fit has one.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(lm("Reaction ~ Days", load_dataset("sleepstudy")), f"{folder}/line.lmerpy")
    ...     load(f"{folder}/line.lmerpy").formula
    'Reaction ~ Days'
    """
    plain = read_fit(path, functions, family)
    if isinstance(plain, LikelihoodFit):
        return with_methods(plain)
    if isinstance(plain, LmList):
        return list_with_methods(plain)
    return converted(plain, StanFit if isinstance(plain, BayesFit) else MetropolisFit)
