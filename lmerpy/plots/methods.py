"""Give results their figures as methods, so that `plot(x)` is also `x.plot()`. Tables keep pandas' own `.plot`."""

from typing import Any

from lmerpy.bayes.metropolis import MetropolisDraws
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.inference.bootstrap import Bootstrap
from lmerpy.inference.means import MarginalMeans, MeansAndContrasts
from lmerpy.inference.profile import Profile
from lmerpy.inference.psychometric import Thresholds
from lmerpy.models.effects import RandomEffects
from lmerpy.plots import resampling, results  # noqa: F401  (they extend plot)
from lmerpy.plots.draws import FIGURES, posterior_vs_prior
from lmerpy.plots.effects import dotplot
from lmerpy.plots.residuals import plot, qqmath

_METHODS: dict[type, list[Any]] = {
    **{kind: [plot] for kind in (Bootstrap, MarginalMeans, MeansAndContrasts, Profile, Thresholds)},
    RandomEffects: [plot, dotplot, qqmath],
    NamedDraws: [plot, *FIGURES.values()],
    MetropolisDraws: [posterior_vs_prior],
}
for _kind, _figures in _METHODS.items():
    for _figure in _figures:
        setattr(_kind, _figure.__name__, _figure)
