"""What every public call does on the way in and out."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from lmerpy import blas
from lmerpy.errors import LmerpyError

P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Run on one BLAS thread, and end a deliberate error's traceback at the user's call.

    NumPy's floating-point warnings are off: a trial step may overflow, and results are checked.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            with blas.one_thread, np.errstate(all="ignore"):
                return function(*args, **kwargs)
        except LmerpyError as error:
            error.__traceback__ = None
            raise

    return call
