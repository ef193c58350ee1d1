"""The result of `lmList`, with its methods."""

from dataclasses import dataclass, replace

from lmerpy.fits.common import CommonMethods, converted
from lmerpy.fits.likelihood import LmerFit
from lmerpy.inference import lm_list
from lmerpy.plots import effects as effect_plots
from lmerpy.report import augment as augment_module
from lmerpy.report import glance as glance_module
from lmerpy.report import lm_list as list_report
from lmerpy.report import tidy as tidy_module


@dataclass(frozen=True, eq=False, repr=False)
class LmListFit(lm_list.LmList[LmerFit], CommonMethods):
    """From `lmList`: a mapping from each group's level to its `lm` fit.

    >>> fits: LmListFit = lmList("Reaction ~ Days | Subject", load_dataset("sleepstudy"))
    >>> fits["308"].fixef().round(1).tolist()
    [244.2, 21.8]
    """

    summary = list_report.summary_by_group
    coef = lm_list.coef_by_group
    fixef = lm_list.mean_coefficients
    sigma = lm_list.pooled_sigma
    confint = lm_list.confint_by_group
    predict = lm_list.predict_by_group
    fitted = lm_list.fitted_by_group
    residuals = lm_list.residuals_by_group
    plot = effect_plots.dotplot_by_group
    dotplot = effect_plots.dotplot_by_group
    tidy = tidy_module.tidy_by_group
    glance = glance_module.glance_by_group
    augment = augment_module.augment_by_group


def list_with_methods(plain: lm_list.LmList) -> LmListFit:
    members = tuple(converted(member, LmerFit) for member in plain.fits)
    return converted(replace(plain, fits=members), LmListFit)
