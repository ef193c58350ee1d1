"""Tables of average effects, from the vectors that an `Averager` gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from lmerpy.arrays import Floats
from lmerpy.bayes.diagnostics import findings
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import tails
from lmerpy.errors import ArgumentError, choose, probability
from lmerpy.inference.coefficient_summary import check_no_vcov
from lmerpy.inference.comparisons import Comparisons
from lmerpy.inference.degrees import WaldTests
from lmerpy.inference.differences import SLOPE_ACCURACY
from lmerpy.inference.estimability import estimable_part
from lmerpy.inference.grouped_table import GroupedTable, cell_names
from lmerpy.inference.outcome_averages import Averager
from lmerpy.inference.robust import PlainSandwich, chosen_tests
from lmerpy.inference.table_requests import Request
from lmerpy.inference.wald_means import NOT_ESTIMABLE
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit

_ROUNDING = 1e-10  # of a difference, relative to its terms
_HYPOTHESES = {"pairwise": "revpairwise", "revpairwise": "pairwise", "reference": "trt.vs.ctrl", "sequential": "consec"}


class AverageEffects(GroupedTable):
    """A data frame with marginaleffects' columns, from `avg_predictions`, `avg_comparisons` or `avg_slopes`."""

    _metadata = [*GroupedTable._metadata, "posterior"]  # noqa: RUF012
    posterior: Floats | None = None  # (rows, S)

    @property
    def draws(self) -> pd.DataFrame:
        """A Bayesian fit's draws, with a column for each row of the table."""
        if self.posterior is None:
            raise ArgumentError("Only a Bayesian fit has draws. These errors are those of the delta method.")
        return pd.DataFrame(self.posterior.T.copy(), columns=cell_names(self.iloc[:, : self.keys_shown]))


@dataclass(frozen=True, eq=False)
class Averages:
    """The rows of a table before it is laid out: their labels, and a vector for each as the `averager` gives it."""

    averager: Averager
    labels: pd.DataFrame
    vectors: Floats  # (rows, width)
    notes: tuple[str, ...] = ()
    null: float = 0.0

    def compared(self, hypothesis: Any, across: Sequence[str]) -> "Averages":
        """With another null value, or with contrasts `across` some of the labels."""
        if hypothesis is None:
            return self
        if isinstance(hypothesis, Real):
            if isinstance(self.averager.fit, BayesFit):
                raise ArgumentError("A Bayesian fit has no tests. Compare the result's .draws with that value.")
            return replace(self, null=float(hypothesis))
        if not across:
            raise ArgumentError("hypothesis= compares the rows that by= makes. Name a variable there.")
        if not isinstance(hypothesis, Mapping | pd.DataFrame):
            hypothesis = _HYPOTHESES[choose("hypothesis", str(hypothesis).strip("~ "), list(_HYPOTHESES))]
        family = Comparisons.among(self.labels, hypothesis, [name for name in self.labels if name not in across])
        family = replace(family, names=family.names.set_axis(["hypothesis"], axis=1))
        vectors = family.of(self.vectors)
        vectors[np.abs(vectors) < _ROUNDING * family.magnitudes(self.vectors)] = 0
        labels = family.labels()
        labels = labels[[*labels.columns[1:], "hypothesis"]]
        return replace(self, labels=labels, vectors=vectors.reshape(len(labels), -1), null=0.0)

    def table(
        self, fit: LikelihoodFit | BayesFit, level: float, df: float | None, vcov: str | None, cluster: Any
    ) -> AverageEffects:
        """`fit` is the whole fit, of which the averager may have only some draws."""
        level = probability("conf_level", level)
        if isinstance(fit, BayesFit):
            if df is not None:
                raise ArgumentError("A Bayesian fit has no degrees of freedom. Leave out df.")
            check_no_vcov(vcov, cluster)
            estimate, lower, upper = np.quantile(self.vectors, [0.5, *tails(level)], axis=1)
            columns = {"estimate": estimate, "std.error": self.vectors.std(axis=1, ddof=1)}
            notes = [*findings(fit), *self.notes, f"Posterior medians and SDs, with central {100 * level:g}% intervals"]
        else:
            if not (df is None or (isinstance(df, Real) and float(df) > 0)):
                raise ArgumentError(f"df must be a positive number, for t tests in place of z tests, not {df!r}.")
            columns, notes = self._wald_tests(fit, df, vcov, cluster)
            margin = special.stdtrit(columns.get("df", np.inf), (1 + level) / 2) * columns["std.error"]
            margin[columns["std.error"] == 0] = 0
            lower = columns["estimate"] - margin
            upper = columns["estimate"] + margin
            tests = "t tests" if "df" in columns else "z tests"
            notes.append(f"Delta-method errors, {tests} against {self.null:g}, and {100 * level:g}% intervals")
        table = AverageEffects.join(self.labels, columns | {"conf.low": lower, "conf.high": upper}, [], notes)
        table.posterior = self.vectors if isinstance(fit, BayesFit) else None
        table.request = Request(null=self.null)
        return table

    def _wald_tests(
        self, fit: LikelihoodFit, df: float | None, vcov: str | None, cluster: Any
    ) -> tuple[dict[str, Floats], list[str]]:
        """The columns but the intervals, and their notes."""
        estimable = estimable_part(fit, self.vectors, None, SLOPE_ACCURACY)
        estimate = estimable[:, -1]
        gradients = np.nan_to_num(estimable[:, :-1])
        notes = [NOT_ESTIMABLE] if np.isnan(estimate).any() else []
        notes += [*(note for note, _ in fit.diagnoses), *self.notes]
        if vcov is None and cluster is None:
            error = _errors(fit, self.averager, gradients)
            degrees = np.full(len(error), np.inf)
        else:
            tests = chosen_tests(fit, None, vcov, cluster)
            error, degrees = _robust_errors(fit, self.averager, gradients, tests)
            notes += tests.notes
        if df is not None:
            degrees = np.full(len(error), df, dtype=np.float64)
        error = np.where(np.isnan(estimate), np.nan, error)
        statistic = np.where(error > 0, (estimate - self.null) / error, np.nan)
        columns = {"estimate": estimate, "std.error": error, "statistic": statistic}
        if not np.isinf(degrees).all():
            columns["df"] = degrees
        columns["p.value"] = 2 * special.stdtr(degrees, -np.abs(statistic))
        return columns, notes


def through(
    averager: Averager, vectors: Floats, function: Callable[[Floats], Floats], slope: Callable[[Floats], Floats]
) -> Floats:
    """The vectors (..., width) of a `function` of the averages, which has the derivative `slope`."""
    if isinstance(averager.fit, BayesFit):
        return function(vectors)
    values = vectors[..., -1:]
    return np.concatenate([vectors[..., :-1] * slope(values), function(values)], axis=-1)


def _parts(fit: LikelihoodFit, gradients: Floats) -> list[Floats]:
    """`gradients` split in three: in the coefficients, the family's scalars, and the effects or their covariances."""
    scalars = len(fit.scalars) if isinstance(fit, GeneralisedFit) else 0
    return np.hsplit(gradients, [fit.basis.p, fit.basis.p + scalars])


def _robust_errors(
    fit: LikelihoodFit, averager: Averager, gradients: Floats, tests: WaldTests
) -> tuple[Floats, Floats]:
    """The cluster-robust standard errors of the averages, and their degrees of freedom."""
    if averager.selected or averager.integrates:
        choices = "'integrate' or '~0'" if averager.outcome.place is not None else "'~0'"
        raise ArgumentError(
            "Robust errors cover the coefficients, but not the groups' effects or their variances. "
            f"Pass re_form={choices}, or leave out vcov."
        )
    rows, by_scalars, _ = _parts(fit, gradients)
    if isinstance(tests, PlainSandwich) and by_scalars.any():
        tests = tests.with_scalars()
        rows = np.hstack([rows, by_scalars])
    tested = tests.each(rows)
    return tested.error[0], tested.df[0]


def _errors(fit: LikelihoodFit, averager: Averager, gradients: Floats) -> Floats:
    by_beta, by_scalars, further = _parts(fit, gradients)
    if averager.integrates:
        assert isinstance(fit, GeneralisedFit)
        gradient = np.hstack([further, by_beta @ fit.basis.to_coefficients, by_scalars])
        variances = np.sum((gradient @ fit.solution.parameter_root[0]) ** 2, axis=1)
    else:
        variances = _prediction_variances(fit, by_beta, by_scalars, further)
    return np.sqrt(variances)


def _prediction_variances(fit: LikelihoodFit, by_beta: Floats, by_scalars: Floats, by_effects: Floats) -> Floats:
    """The averages' variances about their true values, by Henderson's equations (1975, Biometrics 31, 423-447).

    The modes fall as a coefficient rises, which offsets part of its error. Their own error is added.
    """
    has_scalars = isinstance(fit, GeneralisedFit) and by_scalars.any()
    gradient = np.hstack([by_beta, by_scalars]) if has_scalars else by_beta.copy()
    variances = np.zeros(len(gradient))
    if by_effects.any():
        solution = fit.solution
        p = fit.basis.p
        offsets = by_effects @ (solution.absorbed[0] if has_scalars else solution.fixed_shrinkage)[0].T
        offsets[:, :p] = linalg.solve_triangular(fit.basis.to_coefficients, offsets[:, :p].T, trans="T").T
        gradient -= offsets
        solved = solution.cholesky.solve(np.ascontiguousarray(by_effects[None]))[0][0]
        variances = fit.effects_unit**2 * np.vecdot(by_effects, solved)
    root = fit.joint_root if isinstance(fit, GeneralisedFit) and has_scalars else fit.beta_root
    return variances + np.sum((gradient @ root) ** 2, axis=1)
