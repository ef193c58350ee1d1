"""Show that a long call is working. Nothing appears in its first seconds, and the line is cleared when it ends."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_DELAY = 3  # seconds

_bars: ContextVar[list[tqdm] | None] = ContextVar("bars", default=None)  # of the running call: one, or none yet


@contextmanager
def shown() -> Iterator[None]:
    """Surround a call, within which `advance` may open a bar."""
    bars: list[tqdm] = []
    token = _bars.set(bars)
    try:
        yield
    finally:
        _bars.reset(token)
        for bar in bars:
            bar.close()


def advance() -> None:
    """Count one slow step."""
    bars = _bars.get()
    if bars is None or sys.stderr is None:
        return
    if not bars:
        bars.append(tqdm(desc="Fitting", unit=" steps", delay=_DELAY, leave=False))
    bars[0].update()
