"""The figures and HTML of results. A result's class calls these, and `plots/` and `report/` implement them."""

from functools import singledispatch
from typing import Any

from lmerpy.boundary import public


@singledispatch
def plot(result: Any, *args: Any, **options: Any) -> Any:
    raise NotImplementedError(f"No figure is registered for {type(result).__name__}.")


@singledispatch
def qqmath(result: Any, *args: Any, **options: Any) -> Any:
    raise NotImplementedError(f"No Q-Q plot is registered for {type(result).__name__}.")


@singledispatch
def html(result: Any) -> str:
    raise NotImplementedError(f"No HTML is registered for {type(result).__name__}.")


class ShownAsHtml:
    """A result that notebooks show as the HTML that `report/notebook.py` gives it."""

    @public
    def _repr_html_(self) -> str:
        return html(self)
