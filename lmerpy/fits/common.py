"""What fits of every kind share."""

from dataclasses import fields
from typing import Any, TypeVar

from lmerpy.inference import scaled_residuals
from lmerpy.models import accessors
from lmerpy.models import model_frame as frame_module
from lmerpy.models.fit import Fit
from lmerpy.plots import curves, shrinkage
from lmerpy.storage import files
from lmerpy.views import ShownAsHtml

T = TypeVar("T")


class CommonMethods(Fit, ShownAsHtml):
    """The methods that need only a design and group effects."""

    nobs = accessors.nobs
    ngrps = accessors.ngrps
    model_frame = frame_module.model_frame
    resid = scaled_residuals.resid
    plot_shrinkage = shrinkage.plot_shrinkage
    plot_groups = curves.plot_groups
    plot_psychometric = curves.plot_psychometric
    save = files.save


def converted(plain: Any, fit_class: type[T]) -> T:
    """A fit that a lower layer made, as an instance of the subclass that declares its methods."""
    return fit_class(**{field.name: getattr(plain, field.name) for field in fields(plain)})
