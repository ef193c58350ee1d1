from lmerpy.plots import methods  # noqa: F401  (adds figures to results)
from lmerpy.plots.curves import plot_groups, plot_psychometric
from lmerpy.plots.draws import mcmc_areas, mcmc_intervals, mcmc_pairs, mcmc_trace, posterior_vs_prior
from lmerpy.plots.effects import dotplot, plot_shrinkage
from lmerpy.plots.predictive import pp_check
from lmerpy.plots.residuals import plot, plot_diagnostics, qqmath
from lmerpy.plots.results import emmip

__all__ = [
    "dotplot",
    "emmip",
    "mcmc_areas",
    "mcmc_intervals",
    "mcmc_pairs",
    "mcmc_trace",
    "plot",
    "plot_diagnostics",
    "plot_groups",
    "plot_psychometric",
    "plot_shrinkage",
    "posterior_vs_prior",
    "pp_check",
    "qqmath",
]
