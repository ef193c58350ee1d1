"""Cumulative link models: generalised models that report thresholds in place of their intercept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.design import Design
from lmerpy.design.origins import CENTRING_NOTE, Centred
from lmerpy.design.values import Factor, Value, as_factor
from lmerpy.errors import ArgumentError, ConvergenceWarning, LmerpyWarning, SeparationWarning
from lmerpy.families.cumulative import cumulative
from lmerpy.families.thresholds import CategoryThresholds
from lmerpy.models.categories import scores_among
from lmerpy.models.diagnoses import infinite_ordinal_estimates
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.generics import specialises
from lmerpy.models.parameters import Parameter, table_of_parameters
from lmerpy.models.refits import update
from lmerpy.numerics.laplace import LaplaceSolution

# On the log of the latent scale.
_FAR_FROM_ZERO = 2.5
_WIDEST_RANGE = 10


@dataclass(frozen=True, eq=False, repr=False)
class OrdinalFit(GeneralisedFit):
    """From `clmm` or `clm`. `beta` starts with an intercept, which is minus the mean of the thresholds."""

    @property
    def family(self) -> cumulative:
        family = self.problem.family
        assert isinstance(family, cumulative)
        return family

    @property
    def thresholds(self) -> CategoryThresholds:
        assert self.family.thresholds is not None
        return self.family.thresholds

    @property
    def gaps(self) -> Floats:
        return self.estimates.scalars[0]

    @property
    def fitter(self) -> str:
        return "clmm" if self.design.terms else "clm"

    @property
    def title(self) -> str:
        title = super().title.replace("Generalized linear", "Cumulative link", 1)
        if isinstance(self.design.predictors[-1].fixed, Centred):
            title += f", {CENTRING_NOTE}"
        return title

    @cached_property
    def categories(self) -> pd.Index:
        """As the data have them, from the lowest."""
        value = self.design.response
        if not isinstance(value, Factor):
            return pd.Index(as_factor(self.thresholds.scores).levels)
        levels = dict(zip(value.labels, value.levels.tolist(), strict=True))
        return pd.Index([levels.get(label, label) for label in self.thresholds.labels])

    # What users see.

    def reported_columns(self, places: Ints) -> tuple[Ints, list[str]]:
        predictors, names = super().reported_columns(places)
        return np.pad(predictors, (self.thresholds.size, 0)), self.thresholds.among(names)

    def reported(self, beta: Floats, scalars: Floats) -> Floats:
        return self.thresholds.reported(beta, scalars)

    @property
    def reported_root(self) -> Floats:
        return self.reported_rows(self.joint_root)

    @cached_property
    def parameters(self) -> list[Parameter]:
        return table_of_parameters(self.design, {}, *self.reported_columns(self.basis.kept))

    # The response.

    @property
    def response_value(self) -> Value:
        return self._labelled(self.y) if isinstance(self.design.response, Factor) else self.y

    def _labelled(self, scores: Floats) -> Factor:
        return Factor(self.thresholds.codes(scores), self.categories.to_numpy(object), ordered=True, origin="declared")

    def fit_design(self, design: Design, **changes: Any) -> LikelihoodFit:
        scores = self._in_own_categories(design)
        if scores is not None:
            design = replace(design, response=self._labelled(scores))
        return super().fit_design(design, **changes)

    def _in_own_categories(self, design: Design) -> Floats | None:
        """Another design's response, if it has this fit's labels or, as from `simulate`, their places.

        The fit knows their order even where its table does not, as after saving a Polars Enum.
        """
        given = design.response
        is_same_column = design.table is self.design.table and design.formula.response == self.design.formula.response
        if not (is_same_column and isinstance(self.design.response, Factor)):
            return None
        if isinstance(given, Factor) and given.ordered and self._are_among(given.labels):
            return None  # it may declare more categories, which other thresholds would keep
        scores = scores_among(design, self.thresholds) if isinstance(given, Factor) else given
        return scores if isinstance(scores, np.ndarray) and self.family.in_range(scores).all() else None

    def _are_among(self, labels: Sequence[str]) -> bool:
        """Whether `labels` include all of this fit's categories, in their order."""
        return tuple(label for label in labels if label in self.thresholds.labels) == self.thresholds.labels

    def residuals_of(self, eta: Floats, kind: str | None) -> Floats:
        if kind == "working":
            raise ArgumentError("An ordinal model has no working residuals. Use quantile_residuals().")
        if kind != "deviance":
            return super().residuals_of(eta, kind)
        log_likelihoods = self.problem.density.varying(self.y[None], eta[:, None], self.gaps[None])[0]
        return np.copysign(np.sqrt(2 * np.abs(log_likelihoods)), self.y - self.mean(eta))

    # What can go wrong.

    @cached_property
    def diagnoses(self) -> list[tuple[str, type[LmerpyWarning]]]:
        cause = None if self.saved else self._scale_diagnosis() or self._tails_diagnosis()
        return super().diagnoses if cause is None else [cause]

    def _tails_diagnosis(self) -> tuple[str, type[LmerpyWarning]] | None:
        """Of the five links, only cauchit gives a row a log-likelihood that is not concave in its latent mean."""
        if self.estimates.converged[0] or not self.design.terms or self.family.link.name != "cauchit":
            return None
        if self.separated(self.solution)[0]:
            return None
        return (
            "The Laplace approximation breaks down: under the cauchit link, two different effects can explain a "
            "group's responses equally well. The estimates are not reliable. Use another link, or stan_glmer().",
            ConvergenceWarning,
        )

    def _scale_diagnosis(self) -> tuple[str, type[LmerpyWarning]] | None:
        """All other parameters are in units of the scale, so trouble with it is the cause of any with them."""
        if len(self.design.predictors) == 1:
            return None
        own = self.basis.columns_of[1]
        log_scales = self.beta[own] @ self.design.columns[self.basis.kept[own]]
        if infinite_ordinal_estimates(self.solution)[0, own].any() or np.ptp(log_scales) > _WIDEST_RANGE:
            return (
                "Separation: the latent scale runs to zero or infinity in some rows, as when a level's responses "
                "are all in one inner category, so dispformula has no finite estimate. Simplify it.",
                SeparationWarning,
            )
        if abs(log_scales.mean()) > _FAR_FROM_ZERO:
            unfinished = "" if self.estimates.converged[0] else ", and the search did not converge"
            return (
                "The unit of the thresholds and coefficients is the scale where all terms of dispformula are zero, "
                f"which is far from these rows' scale. So their z tests mean little{unfinished}. Centre its "
                "covariates, as in dispformula='~ scale(age)'.",
                ConvergenceWarning if unfinished else LmerpyWarning,
            )
        return None

    def separated(self, solution: LaplaceSolution) -> Bools:
        return infinite_ordinal_estimates(solution).any(axis=1) & np.isfinite(solution.value)

    def slopes_separated(self, solution: LaplaceSolution) -> Bools:
        """A sample with no row in an outer category has an infinite threshold, which leaves the slopes as they are."""
        return infinite_ordinal_estimates(solution)[:, 1 : self.basis.p].any(axis=1) & np.isfinite(solution.value)


SameFit = TypeVar("SameFit", bound=OrdinalFit)


@specialises(update)
def update_ordinal(fit: SameFit, formula: str | None = None, data: Any = None, **changes: Any) -> SameFit:
    own = {name: changes.pop(name) for name in ("link", "threshold") if name in changes}
    if own and "family" in changes:
        raise ArgumentError(f"{' and '.join(own)} belong to the family. Pass them in cumulative(), or leave it out.")
    if own:
        changes["family"] = cumulative(**(dict(fit.family.arguments) | own))
    return update.dispatch(LikelihoodFit)(fit, formula, data, **changes)  # type: ignore[attr-defined]
