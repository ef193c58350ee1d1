"""`print(fit)` and `summary(fit)`, in lme4's layouts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import text, views
from lmerpy.arrays import Floats
from lmerpy.boundary import public
from lmerpy.design.predictor_choice import SEPARATE, every_predictor, of_component
from lmerpy.errors import ArgumentError, flag
from lmerpy.inference.coefficients import coefficient_table
from lmerpy.inference.degrees import WaldTests
from lmerpy.inference.robust import RobustTests, chosen_tests
from lmerpy.models import fit_notes
from lmerpy.models.accessors import AIC, BIC, df_residual, logLik, ngrps, sigma, vcov
from lmerpy.models.criterion_error import estimate_notes
from lmerpy.models.effects import coef
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.generics import generic, specialises
from lmerpy.models.laplace_error import quadrature_note, quadrature_shifts
from lmerpy.models.ordinal import OrdinalFit
from lmerpy.models.parameters import sds_and_correlations
from lmerpy.models.predictions import residuals
from lmerpy.models.variances import VarCorr, VarianceComponents
from lmerpy.report.abbreviations import abbreviations
from lmerpy.report.glance import explained
from lmerpy.report.residual_covariance import dispersion_table, residual_text

_MOST_CORRELATIONS = 12  # coefficients, beyond which their correlations are not printed


@dataclass(frozen=True, eq=False, repr=False)
class Summary(views.ShownAsHtml):
    """From `summary`: `coefficients` is the table of fixed effects, and `ddf` the method behind its tests."""

    fit: LikelihoodFit
    coefficients: pd.DataFrame
    tests: WaldTests
    correlation: bool

    @property
    def ddf(self) -> str:
        return self.tests.name

    @property
    def varcor(self) -> VarianceComponents:
        return VarCorr(self.fit)

    @property
    def sigma(self) -> float:
        return sigma(self.fit)

    @property
    def vcov(self) -> pd.DataFrame:
        if not isinstance(self.tests, RobustTests):
            return vcov(self.fit)
        root = self.tests.sandwich.reported_root(self.fit)
        return pd.DataFrame(root @ root.T, self.coefficients.index, self.coefficients.index)

    @property
    def correlations(self) -> Floats:
        """Of the coefficients, rounded."""
        is_robust = isinstance(self.tests, RobustTests)
        covariance = self.vcov if is_robust else vcov(self.fit, component=every_predictor(self.fit.design))
        return np.round(sds_and_correlations(covariance.to_numpy())[1], 3) + 0.0  # the sum turns -0 into 0

    @property
    def residuals(self) -> pd.Series:
        """Scaled Pearson residuals."""
        return residuals(self.fit, "pearson", scaled=True)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The coefficients of each component, by their heading."""
        tables = by_component(self.fit, self.coefficients)
        dispersion = dispersion_table(self.fit)
        return tables if dispersion is None else tables | {"Dispersion model (log SD)": dispersion}

    @cached_property
    @public
    def quadrature_shifts(self) -> pd.Series | None:
        """Roughly how far `nAGQ` would move each estimate, in its standard errors. None where it does not apply."""
        return quadrature_shifts(self.fit)

    @property
    def notes(self) -> list[str]:
        advice = quadrature_note(self.fit, self.quadrature_shifts)
        return [*self.tests.notes, *notes(self.fit), *([advice] if advice else [])]

    def to_frame(self) -> pd.DataFrame:
        return self.coefficients.copy()

    @property
    def aligned(self) -> list[str]:
        """The columns that share their decimals."""
        return [name for name in ("Estimate", "Std. Error", "df") if name in self.coefficients]

    @property
    def quartiles(self) -> tuple[str, dict[str, str]]:
        """A title, and the residuals' quartiles as text. As in R, those of `lm` are not scaled."""
        if self.fit.fitter == "lm" or not _has_pearson_residuals(self.fit):
            title = "Residuals"
            values = residuals(self.fit, "pearson" if self.fit.fitter == "lm" else "response")
        else:
            title = "Scaled residuals"
            values = self.residuals
        quartiles = np.nanquantile(values, [0, 0.25, 0.5, 0.75, 1])
        decimals = max(0, round(5 - np.log10(np.abs(quartiles).max() or 1)))  # R's zapsmall
        shown = text.numbers(np.round(quartiles, decimals), 4)
        return title, dict(zip(["Min", "1Q", "Median", "3Q", "Max"], shown, strict=True))

    @public
    def __repr__(self) -> str:
        fit = self.fit
        title, quartiles = self.quartiles
        spread = f"{title}:\n{text.named_numbers(quartiles)}"
        tables = []
        for name, table in self.tables.items():
            tables.append(f"{name}:\n{text.starred_table(table, 4, self.aligned) if len(table) else '(none)'}")
        if fit.fitter == "lm":
            middle = [spread, *tables, explained_lines(fit)]
        else:
            middle = [_criteria(fit, 1), spread, _random_effects(fit, variances=True), residual_text(fit)]
            middle += [scalars_line(fit), *tables]
            if self.correlation and len(self.coefficients) > 1:
                middle.append(_correlations(fit, self.correlations))
        return "\n\n".join(filter(None, [heading(fit, self.ddf), *middle, "\n".join(self.notes)]))


def _has_pearson_residuals(fit: LikelihoodFit) -> bool:
    """A family may state no variance, or an infinite one."""
    if not isinstance(fit, GeneralisedFit) or fit.family.is_classical:
        return True
    try:
        residuals(fit, "pearson")
    except ArgumentError:
        return False
    return True


def by_component(fit: LikelihoodFit, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """A table with a row for each coefficient, split under the headings of a summary."""
    present = [predictor.name for predictor in fit.design.predictors]
    headings = {"cond": "Coefficients" if fit.fitter == "lm" else "Fixed effects"}
    headings |= {name: heading for name, heading in SEPARATE.items() if name in present}
    tables = {}
    for component, heading in headings.items():
        places, names = of_component(fit.design, component, *fit.reported_columns(fit.basis.kept))
        tables[heading] = table.iloc[places].set_axis(names)
    if isinstance(fit, OrdinalFit):  # that a threshold is zero is no hypothesis of interest
        count = len(fit.thresholds.names)
        tables["Fixed effects"] = tables["Fixed effects"].iloc[count:]
        tables["Threshold coefficients"] = table.iloc[:count, :-1]
    return tables


def scalars_line(fit: LikelihoodFit) -> str:
    """The family's own parameters, other than those that the title or the table of random effects shows."""
    if not isinstance(fit, GeneralisedFit) or fit.family.is_classical or fit.family.is_ordinal:
        return ""
    shown = dict(fit.scalars)
    if fit.has_residual_sd and fit.design.terms:
        del shown["sigma"]
    values = ", ".join(f"{fit.family.labelled(name)} = {text.number(value, 4)}" for name, value in shown.items())
    return f"Parameters of the {fit.family.name} family: {values}" if values else ""


@generic
def summary(
    fit: LikelihoodFit,
    ddf: str = "Satterthwaite",
    correlation: bool | None = None,
    *,
    vcov: str | None = None,
    cluster: Any = None,
) -> Summary:
    """The fit in lme4's layout. `.coefficients` is the table of fixed effects.

    ddf: for a linear mixed model, "Satterthwaite" or "Kenward-Roger" df and p-values, or "lme4" for none.
    correlation: print the correlations of the fixed effects; by default, for up to 12 in one formula.
    vcov: "CR2" for cluster-robust standard errors, which hold even if the random effects or the residuals' covariance
        are wrong. A linear model gets Satterthwaite's df, and also takes "CR0" and "CR1". A generalised one gets the
        plain sandwich.
    cluster: a column's name, or a value for each row. By default the outermost grouping or, with none, each row.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> summary(fit).coefficients["t value"].round(2).tolist()
    [36.84, 6.77]
    >>> summary(fit, ddf="lme4").coefficients.round(2)
                 Estimate  Std. Error  t value
    (Intercept)    251.41        6.82    36.84
    Days            10.47        1.55     6.77
    """
    tests = chosen_tests(fit, ddf, vcov, cluster, is_default=True)
    if correlation is None:
        has_one_formula = len(fit.design.predictors) == 1 or fit.fitter == "nlmer"
        correlation = has_one_formula and len(fit.names) <= _MOST_CORRELATIONS and not isinstance(fit, OrdinalFit)
    return Summary(fit, coefficient_table(fit, tests), tests, flag("correlation", correlation))


@specialises(coef)
def _coefficients(fit: Summary) -> pd.DataFrame:
    return fit.to_frame()


def describe(fit: LikelihoodFit) -> str:
    """What `print(fit)` shows."""
    named = dict(zip(fit.reported_names, text.numbers(fit.reported_beta, 4), strict=True)) if fit.names else {}
    estimates = text.named_numbers(named, 2) if named else "(none)"
    parts = [heading(fit), _criteria(fit, 4) if fit.fitter != "lm" else "", _random_effects(fit, variances=False)]
    parts.append(residual_text(fit, with_dispersion=True))
    parts += [scalars_line(fit), "Fixed Effects:" if fit.design.terms else "Coefficients:", estimates, *notes(fit)]
    return "\n".join(filter(None, parts))


def notes(fit: LikelihoodFit) -> list[str]:
    return [*fit.design.rows.notes, *estimate_notes(fit), *(note for note, _ in fit_notes.findings(fit))]


def heading(fit: LikelihoodFit, ddf: str = "lme4") -> str:
    design = fit.design
    options = design.options
    tests = f". t-tests use {ddf}'s method" if ddf in ("Satterthwaite", "Kenward-Roger") else ""
    first, *others = fit.title.split("\n")
    lines = [first + tests, *others, f"Formula: {fit.formula}"]
    if design.table.name:
        lines.append(f"   Data: {design.table.name}")
    for label, given in (("Weights", options.weights), (" Offset", options.offset), (" Subset", options.subset)):
        if given is not None:
            lines.append(f"{label}: {given if isinstance(given, str) else '(array)'}")
    return "\n".join(lines)


def reml_line(fit: LikelihoodFit, decimals: int) -> str:
    return f"REML criterion at convergence: {-2 * logLik(fit):.{min(decimals, 3)}f}"


def criteria(fit: LikelihoodFit, decimals: int) -> dict[str, str]:
    values = {"AIC": AIC(fit), "BIC": BIC(fit), "logLik": logLik(fit), "-2*log(L)": -2 * logLik(fit)}
    return {name: f"{value:.{decimals}f}" for name, value in values.items()} | {"df.resid": str(df_residual(fit))}


def _criteria(fit: LikelihoodFit, decimals: int) -> str:
    return reml_line(fit, decimals) if fit.reml else text.named_numbers(criteria(fit, decimals))


def counts(fit: Fit) -> str:
    groups = "; ".join(f"{name}, {count}" for name, count in ngrps(fit).items())
    return f"Number of obs: {fit.design.n}, groups:  {groups}"


def _random_effects(fit: LikelihoodFit, variances: bool) -> str:
    if not fit.design.terms:
        return ""
    return f"Random effects:\n{VarCorr(fit, component='all').format(4, variances)}\n{counts(fit)}"


def _correlations(fit: LikelihoodFit, values: Floats) -> str:
    names = fit.reported_names
    count = len(names)
    columns = [
        (name, [f"{values[i, j]:6.3f}" if i > j else "" for i in range(1, count)])
        for j, name in enumerate(abbreviations(names, 6)[:-1])
    ]
    table = text.grid(abbreviations(names, 11)[1:], columns, left=[name for name, _ in columns])
    return f"Correlation of Fixed Effects:\n{table}"


def explained_lines(fit: LikelihoodFit) -> str:
    """The last lines of R's summary of a least-squares fit."""
    df = df_residual(fit)
    found = explained(fit)
    lines = [f"Residual standard error: {text.number(sigma(fit), 4)} on {df} degrees of freedom"]
    if found["df"] > 0:
        lines += [
            f"Multiple R-squared: {found['r.squared']:.4g}, Adjusted R-squared: {found['adj.r.squared']:.4g}",
            f"F-statistic: {found['statistic']:.4g} on {found['df']} and {df} DF, "
            f"p-value: {text.p_values([found['p.value']], 4)[0]}",
        ]
    return "\n".join(lines)
