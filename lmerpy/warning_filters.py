"""Take away the warning filters that libraries leave behind.

All threads share one list of filters. `warnings.catch_warnings` swaps it for a copy and back, so when two uses overlap
in threads, the later one can put back the earlier one's copy for good. The tools here only ever remove filters.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

_MODULE: dict[str, Any] = vars(warnings)


@contextmanager
def temporary_filters() -> Iterator[None]:
    """Remove the filters that are added within. For long stretches, where `catch_warnings` would race."""
    filters = _MODULE["filters"]
    before = list(filters)
    try:
        yield
    finally:
        filters[:] = before


class Snapshot:
    """To undo a race between two libraries' `catch_warnings`, such as pandas' and Numba's."""

    def __init__(self) -> None:
        self.filters, self.entries = _MODULE["filters"], list(_MODULE["filters"])
        self.printers = {name: _MODULE[name] for name in ("showwarning", "_showwarnmsg_impl")}

    def repair(self) -> None:
        filters = _MODULE["filters"]
        # What the user adds goes into the same list. If a filter is gone, the user's own block has ended.
        if filters is not self.filters and all(entry in filters for entry in self.entries):
            filters[:] = self.entries
            if isinstance(self.printers["_showwarnmsg_impl"], FunctionType):  # and not a recording list's append
                _MODULE.update(self.printers)
