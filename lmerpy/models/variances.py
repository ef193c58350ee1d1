"""The variances and correlations of the random effects, under lme4's names."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from lmerpy import text
from lmerpy.arrays import Floats
from lmerpy.design.design import Design, RandomTerm
from lmerpy.design.predictor_choice import chosen_predictors, terms_of_component
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.models.effects import ByName
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.group_covariance import visit_covariances
from lmerpy.models.parameters import rho_of, sds_and_correlations, structure_of


class VarianceComponents(ByName):
    """Each term's covariance matrix by name, and the residual SD `sigma` (None if there is none)."""

    def __init__(self, design: Design, covariances: Sequence[Floats], sigma: float | None, component: str) -> None:
        frames = {}
        self._terms = {}
        for name, (place, effects) in terms_of_component(design, component).items():
            covariance = covariances[place][np.ix_(effects.places, effects.places)]
            frames[name] = pd.DataFrame(covariance, effects.names, effects.names)
            self._terms[name] = design.terms[place]
        super().__init__(frames)
        self.sigma = sigma if 0 in chosen_predictors(design, component) else None

    def sd(self, name: str) -> pd.Series:
        """The standard deviations of the effects of the term `name`.

        >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
        >>> VarCorr(fit).sd("Subject").round(1).to_dict()
        {'(Intercept)': 24.7, 'Days': 5.9}
        """
        return pd.Series(sds_and_correlations(self[name].to_numpy())[0], self[name].index)

    def corr(self, name: str) -> pd.DataFrame:
        """The correlation matrix of the effects of the term `name`.

        >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
        >>> VarCorr(fit).corr("Subject")["Days"].round(2).tolist()
        [0.07, 1.0]
        """
        return pd.DataFrame(sds_and_correlations(self[name].to_numpy())[1], self[name].index, self[name].index)

    def to_frame(self) -> pd.DataFrame:
        """R's rows: `grp`, `var1`, `var2`, `vcov` (variance or covariance) and `sdcor` (SD or correlation)."""
        rows: list[tuple[object, ...]] = []
        for group, frame in self._frames.items():
            covariance = frame.to_numpy()
            names = frame.index
            sds, correlations = sds_and_correlations(covariance)
            rows += [(group, name, None, covariance[i, i], sds[i]) for i, name in enumerate(names)]
            pairs = itertools.combinations(range(len(names)), 2)
            rows += [(group, names[i], names[j], covariance[i, j], correlations[i, j]) for i, j in pairs]
        if self.sigma is not None:
            rows.append(("Residual", None, None, self.sigma**2, self.sigma))
        return pd.DataFrame(rows, columns=["grp", "var1", "var2", "vcov", "sdcor"], dtype=object).astype(
            {"vcov": float, "sdcor": float}
        )

    def format(self, digits: int = 5, variances: bool = False) -> str:
        """lme4's table. As there, a structured term shows each of its parameters once."""
        rows: list[tuple[str, str, float, str]] = []
        decimals = max(2, digits - 2)
        for group, frame in self._frames.items():
            term = self._terms[group]
            sds, correlations = sds_and_correlations(frame.to_numpy())
            for i, name in enumerate(frame.index[:1] if term.bar.homogeneous else frame.index):
                rows.append(("" if i else group, name, sds[i], _correlations_text(term, correlations, i, decimals)))
        if self.sigma is not None:
            rows.append(("Residual", "", self.sigma, ""))
        if not rows:
            return "(none)"
        groups, names, deviations, shown_correlations = zip(*rows, strict=True)
        columns = {"Groups": groups, "Name": names, "Variance": text.numbers(np.square(deviations), digits)}
        columns["Std.Dev."] = text.numbers(deviations, digits)
        if not variances:
            del columns["Variance"]
        for name in columns.keys() - {"Groups", "Name"}:
            columns[name] = [cell.rjust(max(map(len, columns[name]))) for cell in columns[name]]
        if any(shown_correlations):
            if all(cell[:1] in ("", " ") for cell in shown_correlations):  # no room is needed for a minus sign
                shown_correlations = tuple(cell[1:] for cell in shown_correlations)
            columns["Corr"] = shown_correlations
        return text.grid([""] * len(rows), columns.items(), left=list(columns))

    def __repr__(self) -> str:
        return self.format()


class VisitCovariances(VarianceComponents):
    """The covariance matrix of the visits of an `mmrm`, under the name of its subjects or of each arm."""

    def __init__(self, frames: Mapping[str, pd.DataFrame]) -> None:
        ByName.__init__(self, frames)
        self.sigma = None

    def format(self, digits: int = 5, variances: bool = False) -> str:
        shown = {name: frame.to_string(float_format=f"{{:#.{digits}g}}".format) for name, frame in self._frames.items()}
        return "\n\n".join(f"${name}\n{matrix}" for name, matrix in shown.items())


def _correlations_text(term: RandomTerm, correlations: Floats, row: int, decimals: int) -> str:
    def number(value: Floats) -> str:
        return f"{value:{decimals + 3}.{decimals}f}".replace("nan", "NaN")

    structure = structure_of(term)
    if not structure.has_rho:
        # A term with one variance has one row, which then holds all its correlations.
        pairs = [(i, j) for i, j in structure.correlation_pairs if j == row or structure.homogeneous]
        return " ".join(number(correlations[j, i]) for i, j in pairs)
    if row > 0:
        return ""
    unit = "" if term.time_step == 1 else f", {term.time_step:g} apart"
    return f"{number(rho_of(correlations, term))} ({term.bar.structure}{unit})"


@generic
def VarCorr(fit: LikelihoodFit, *, component: str = "cond") -> VarianceComponents:
    """The covariance matrices of the random effects, and the residual SD.

    component: as in `fixef`. "all" includes the correlations between components.

    For `mmrm` it is the covariance matrix of the visits.

    >>> VarCorr(lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy")))
     Groups   Name        Std.Dev. Corr
     Subject  (Intercept) 24.7405
              Days         5.9221  0.066
     Residual             25.5918
    """
    if isinstance(fit, CorrelatedFit) and fit.fitter == "mmrm":
        chosen_predictors(fit.design, component)
        return VisitCovariances(visit_covariances(fit))
    covariances = [batch[0] for batch in fit.estimates.covariances]
    sigma = float(fit.estimates.sigma[0]) if fit.has_residual_sd else None
    return VarianceComponents(fit.design, covariances, sigma, component)
