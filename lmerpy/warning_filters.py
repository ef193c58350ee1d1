"""Take away the warning filters that libraries leave behind."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast


@contextmanager
def temporary_filters() -> Iterator[None]:
    """Remove the filters that are added within.

    `warnings.catch_warnings` swaps the list of filters, which all threads share, for a copy. If pandas does the same
    in another thread meanwhile, the copy can stay for good. So the list is edited in place.
    """
    filters = cast(list[Any], warnings.filters)
    before = list(filters)
    try:
        yield
    finally:
        filters[:] = before
