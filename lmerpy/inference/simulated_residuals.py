"""DHARMa's checks, which compare the response with simulations from the fit (Hartig 2024, R package DHARMa).

Every p-value is the rank of a statistic among those of the simulations. So it allows for the dependence of rows that
share a group, which the tables of the Kolmogorov-Smirnov test would not.
"""

# ruff: noqa: PT028 (these are statistical tests, not pytest's)

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Floats, Seed
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.predictor import PosteriorPredictor
from lmerpy.boundary import public
from lmerpy.design.replay import fitted_matrices
from lmerpy.design.selection import selected_effects
from lmerpy.errors import ArgumentError, DataError, LimitError, choose, whole_number
from lmerpy.inference.coefficient_summary import AnyFit
from lmerpy.inference.residual_checks import check_rows_count_once, observed_as_drawn
from lmerpy.models import predictions
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic, specialises
from lmerpy.models.predictions import Simulator, by_row, generator, linear_predictors

_ALTERNATIVES = ["two.sided", "greater", "less"]
_ALPHA = 0.05  # of the printed verdict
_MOST_VALUES = limits.MATRIX_CELLS // 10  # the result holds each with its rank, and the tests make copies


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedResiduals:
    """From `simulateResiduals`. `scaledResiduals` are uniform on (0, 1) if the model is right."""

    fit: AnyFit
    responses: Floats  # (1 + simulations, n): the observed one comes first. Those with trials are counts
    uniform: Floats  # the same: where each falls among all of its row's
    predicted: Floats  # (n,): the mean at the fixed effects alone

    @property
    def scaledResiduals(self) -> pd.Series:
        return by_row(self.fit, self.uniform[0])

    @property
    def fittedPredictedResponse(self) -> pd.Series:
        return by_row(self.fit, self.predicted)

    def to_frame(self) -> pd.DataFrame:
        """Each row's response, prediction and residual."""
        observed = by_row(self.fit, self.responses[0])
        return pd.DataFrame(
            {"observed": observed, "predicted": self.fittedPredictedResponse, "residual": self.scaledResiduals}
        )

    def __repr__(self) -> str:
        return (
            f"Scaled residuals of {self.fit.design.n:,} rows among {len(self.responses) - 1:,} simulations. "
            "Use plot(), testUniformity(), testDispersion() or testZeroInflation()."
        )


@dataclass(frozen=True, repr=False)
class SimulationTest:
    """From `testUniformity`, `testDispersion` or `testZeroInflation`. `name` says what the `statistic` is."""

    method: str
    name: str
    statistic: float
    p_value: float
    alternative: str

    def to_frame(self) -> pd.DataFrame:
        """The attributes as a frame of one row."""
        return pd.DataFrame([asdict(self)])

    def __repr__(self) -> str:
        result = f"{self.name} = {self.statistic:.4g}, p-value = {self.p_value:.3g}"
        return f"{self.method}\n\n{result}\nalternative hypothesis: {self.alternative}"


@dataclass(frozen=True, repr=False)
class ZeroInflation:
    """From `check_zeroinflation`. `ratio` is predicted over observed zeros: below 1 if there are extra ones."""

    observed_zeros: int
    predicted_zeros: float
    ratio: float
    p_value: float

    def to_frame(self) -> pd.DataFrame:
        """The attributes as a frame of one row."""
        return pd.DataFrame([asdict(self)])

    def __repr__(self) -> str:
        verdict = "The model accounts for the number of zeros"
        if self.p_value < _ALPHA:
            verdict = "The model predicts too few zeros" if self.ratio < 1 else "The model predicts too many zeros"
        return (
            f"Check for zero inflation\n\n   Observed zeros: {self.observed_zeros:,}\n"
            f"  Predicted zeros: {self.predicted_zeros:,.0f}\n            Ratio: {self.ratio:.2f}\n\n"
            f"{verdict} (p = {self.p_value:.3f})."
        )


@generic
def simulateResiduals(
    fit: LikelihoodFit, n: int = 250, seed: Seed = None, *, re_form: object = "~0"
) -> SimulatedResiduals:
    """Simulate `n` responses and place the observed one among them, for `plot` and the tests that follow.

    seed: a number or a NumPy generator.
    re_form: the random effects to keep at their conditional modes; see `simulate`. By default all are drawn anew.

    >>> fit = glmer("TICKS ~ YEAR + (1 | LOCATION)", load_dataset("grouseticks"), "nbinom2")
    >>> round(float(simulateResiduals(fit, seed=1).scaledResiduals.mean()), 1)
    0.5
    """
    count = _checked_count(fit, n)
    rng = generator(seed)
    simulator = Simulator.of_fitted_rows(fit, re_form)
    responses = np.vstack([observed_as_drawn(fit), simulator(count, rng)])
    predicted = fit.mean(linear_predictors(fit, fitted_matrices(fit.design, []), {}))
    if fit.family.has_trials:
        responses *= simulator.weights
        np.round(responses, out=responses)
        predicted = predicted * simulator.weights
    return _ranked(fit, responses, predicted, rng)


@specialises(simulateResiduals)
def simulate_from_posterior(
    fit: BayesFit, n: int = 250, seed: Seed = None, *, re_form: object = "~0"
) -> SimulatedResiduals:
    """In a Bayesian fit, each simulation has a posterior draw of its own. `re_form` is "~0" or None."""
    count = _checked_count(fit, n)
    rng = generator(seed)
    if re_form is not None and selected_effects(fit.design, re_form):
        raise ArgumentError("A Bayesian fit draws all groups anew, with re_form='~0', or keeps all, with None.")
    predictor = PosteriorPredictor(fit, draws=count, redraw=re_form is not None, seed=rng)
    simulated = np.hstack([predictor.responses(part, eta) for part, eta in predictor.chunks()])
    fixed = PosteriorPredictor(fit, re_form="~0", draws=count, seed=rng)
    predicted = np.concatenate([np.median(fixed.mean(eta), axis=0) for _, eta in fixed.chunks()])
    if fit.family.has_trials:
        predicted = predicted * fit.sizes
    return _ranked(fit, np.vstack([fit.observed, simulated]), predicted, rng)


def _checked_count(fit: AnyFit, n: int) -> int:
    count = whole_number("n", n, 20)
    rows = fit.design.n
    if count * rows > _MOST_VALUES:
        raise LimitError(f"{count:,} simulations of {rows:,} rows exceed {_MOST_VALUES:,} values. Lower n.")
    check_rows_count_once(fit)
    return count


def _ranked(fit: AnyFit, responses: Floats, predicted: Floats, rng: np.random.Generator) -> SimulatedResiduals:
    if np.isnan(responses).any():
        raise DataError("Some simulated means are outside the family's range. Use another link, or re_form=None.")
    count, n = responses.shape
    uniform = np.empty((count, n))
    step = max(predictions.VALUES_AT_ONCE // count, 1)
    for first in range(0, n, step):
        rows = slice(first, first + step)
        own = responses[:, rows]
        order = np.lexsort((rng.random(own.shape), own), axis=0)  # ties are broken at random
        places = (np.arange(count)[:, None] + rng.random(own.shape)) / count
        np.put_along_axis(uniform[:, rows], order, places, axis=0)
    return SimulatedResiduals(fit, responses, uniform, predicted)


@specialises(predictions.residuals)
def _scaled_residuals(simulated: SimulatedResiduals) -> pd.Series:
    return simulated.scaledResiduals


def _simulated(given: Any, seed: Seed) -> SimulatedResiduals:
    if not isinstance(given, SimulatedResiduals):
        return simulateResiduals(given, seed=seed)
    if seed is not None:
        raise ArgumentError("These residuals are already simulated. Give the seed to simulateResiduals().")
    return given


def _p_value(statistics: Floats, alternative: str) -> float:
    """The observed statistic is the first, and counts as one of the simulated ones."""
    tails = {"greater": np.mean(statistics >= statistics[0]), "less": np.mean(statistics <= statistics[0])}
    return float(tails.get(alternative, min(2 * min(tails.values()), 1)))


def _check_numbers(fit: AnyFit, what: str) -> None:
    if fit.family.is_ordinal:
        raise ArgumentError(f"Categories have no {what}. Use testUniformity(), nominal_test() or scale_test().")
    if fit.family.circular:
        raise ArgumentError(f"Angles have no {what} of this kind. Use testUniformity().")


@public
def testUniformity(residuals: Any, *, seed: Seed = None) -> SimulationTest:
    """Whether the response has the model's distribution, by Kolmogorov and Smirnov's distance D of the residuals.

    residuals: from `simulateResiduals`; or a fit, which is then simulated with `seed`.

    >>> fit = glm("TICKS ~ YEAR", load_dataset("grouseticks"), "poisson")
    >>> testUniformity(fit, seed=1).p_value < 0.01
    True
    """
    ordered = np.sort(_simulated(residuals, seed).uniform, axis=1)
    rows = ordered.shape[1]
    distances = np.abs(ordered - (np.arange(rows) + 0.5) / rows).max(axis=1) + 0.5 / rows
    method = "Kolmogorov-Smirnov test of the scaled residuals, against simulations"
    return SimulationTest(method, "D", float(distances[0]), _p_value(distances, "greater"), "two.sided")


@public
def testDispersion(residuals: Any, alternative: str = "two.sided", *, seed: Seed = None) -> SimulationTest:
    """Whether the response varies about the predictions as the simulations do. The statistic is the variances' ratio.

    residuals: from `simulateResiduals`; or a fit, which is then simulated with `seed`.
    alternative: "two.sided", or "greater" or "less" for only over- or underdispersion.

    Large random effects can hide overdispersion from this test. `check_overdispersion` is slower and sharper.

    >>> fit = glm("TICKS ~ YEAR", load_dataset("grouseticks"), "poisson")
    >>> round(testDispersion(fit, seed=1).statistic, -1)
    20.0
    """
    alternative = choose("alternative", alternative, _ALTERNATIVES)
    simulated = _simulated(residuals, seed)
    _check_numbers(simulated.fit, "dispersion")
    spreads = np.var(simulated.responses - simulated.predicted, axis=1)
    method = "Test of the residual variance, against simulations"
    ratio = float(spreads[0] / spreads[1:].mean())
    return SimulationTest(method, "dispersion", ratio, _p_value(spreads, alternative), alternative)


def _zeros(simulated: SimulatedResiduals) -> Floats:
    """(1 + simulations,): how many each response has."""
    fit = simulated.fit
    _check_numbers(fit, "zero inflation")
    if not fit.family.has_zeros:
        raise ArgumentError(
            f"This model gives no zeros, and the response has {np.sum(fit.y == 0):,} of them. To model zeros, use "
            "glmer() with a ziformula. To check the distribution, use testUniformity()."
        )
    return np.sum(simulated.responses == 0, axis=1).astype(np.float64)


@public
def testZeroInflation(residuals: Any, alternative: str = "two.sided", *, seed: Seed = None) -> SimulationTest:
    """Whether the response has as many zeros as the simulations. The statistic is observed over simulated.

    residuals: from `simulateResiduals`; or a fit, which is then simulated with `seed`.
    alternative: "two.sided", or "greater" or "less" for only too many or too few.

    >>> fit = glm("TICKS ~ YEAR", load_dataset("grouseticks"), "poisson")
    >>> round(testZeroInflation(fit, seed=1).statistic)
    3
    """
    alternative = choose("alternative", alternative, _ALTERNATIVES)
    zeros = _zeros(_simulated(residuals, seed))
    method = "Test of the number of zeros, against simulations"
    ratio = float(zeros[0] / zeros[1:].mean()) if zeros.any() else 1.0
    return SimulationTest(method, "ratioObsSim", ratio, _p_value(zeros, alternative), alternative)


@generic
def check_zeroinflation(fit: AnyFit, nsim: int = 250, seed: Seed = None) -> ZeroInflation:
    """The observed and the predicted number of zeros, as in performance, with the p-value of `testZeroInflation`.

    nsim, seed: the number of simulations, and a number or NumPy generator that makes them repeatable.

    >>> fit = glm("TICKS ~ YEAR", load_dataset("grouseticks"), "poisson")
    >>> check_zeroinflation(fit, seed=1).observed_zeros
    126
    """
    zeros = _zeros(simulateResiduals(fit, whole_number("nsim", nsim, 20), seed))  # type: ignore[arg-type]
    predicted = float(zeros[1:].mean())
    ratio = float(predicted / zeros[0]) if zeros.any() else 1.0
    return ZeroInflation(int(zeros[0]), predicted, ratio, _p_value(zeros, "two.sided"))


# They are named as in DHARMa, and pytest would take them for tests of the user's wherever they are imported.
for _function in (testUniformity, testDispersion, testZeroInflation):
    _function.__test__ = False  # type: ignore[attr-defined]
