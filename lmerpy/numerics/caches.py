"""Keep compiled code on disk where that is possible."""

from collections.abc import Callable
from typing import Any


def cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """`compiler(cache=True)(function)`. If Numba can write neither beside the source nor at home, no cache."""
    try:
        return compiler(cache=True)(function)
    except RuntimeError as error:
        if "no locator available" not in str(error):
            raise
        return compiler(cache=False)(function)
