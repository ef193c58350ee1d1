"""Whether the response varies about the fit as its family says it should."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
from scipy import special

from lmerpy.arrays import Floats, Seed
from lmerpy.bayes.fit import BayesFit
from lmerpy.errors import ArgumentError, DataError, choose, flag, whole_number
from lmerpy.inference.bootstrap import bootMer
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.predictions import Simulator, by_row, drawing_weights, fitted_mean, fitted_predictors, generator

_CHUNK_VALUES = 2_000_000


@dataclass(frozen=True, repr=False)
class Overdispersion:
    """From `check_overdispersion`. `dispersion_ratio` is near `expected_ratio` if the model is right."""

    chisq_statistic: float
    residual_df: int
    dispersion_ratio: float
    expected_ratio: float  # if the model is right: 1, or the mean over the simulations
    p_value: float
    method: str

    def to_frame(self) -> pd.DataFrame:
        """The attributes as a frame of one row."""
        return pd.DataFrame([asdict(self)])

    def __repr__(self) -> str:
        lines = {
            "dispersion ratio": f"{self.dispersion_ratio:.3f}",
            "expected ratio": f"{self.expected_ratio:.3f}",
            "Pearson's Chi-Squared": f"{self.chisq_statistic:.3f} on {self.residual_df:,} df",
            "p-value": "< 0.001" if self.p_value < 0.001 else f"{self.p_value:.3f}",
        }
        table = "\n".join(f"{name:>22} = {value}" for name, value in lines.items())
        verdict = "Overdispersion detected." if self.p_value < 0.05 else "No overdispersion detected."
        return f"Overdispersion test ({self.method})\n\n{table}\n\n{verdict}"


def _pearson(fit: LikelihoodFit) -> float:
    return float(np.sum(fit.residuals_of(fitted_predictors(fit), "pearson") ** 2))


def _is_chi_square(fit: LikelihoodFit) -> bool:
    """Whether Pearson's statistic is near chi-square, by Cochran's rule for the expected counts.

    Conditional modes use up an unknown number of df, so a mixed model never passes.
    """
    mean = fitted_mean(fit)
    counts = np.minimum(mean, 1 - mean) * fit.prior_weights if fit.family.has_trials else mean
    return fit.family.is_classical and not (fit.design.terms or fit.scalars) and bool(np.mean(counts < 5) <= 0.2)


def check_rows_count_once(fit: LikelihoodFit | BayesFit) -> None:
    are_repeats = fit.family.weights_are == "rows" or fit.trials is not None
    if are_repeats and fit.design.weights is not None and np.any(fit.design.weights != 1):
        raise DataError("These weights count rows, which the test cannot allow for. Repeat the rows instead.")


def observed_as_drawn(fit: LikelihoodFit) -> Floats:
    """The response (n,), in which a rounded proportion ties with a simulated one."""
    if not fit.family.has_trials:
        return fit.y
    trials = drawing_weights(fit)
    return np.round(fit.y * trials) / np.round(trials)


def _check_counts(fit: LikelihoodFit) -> None:
    if fit.is_discrete and fit.family.is_ordinal:
        raise ArgumentError("Thresholds fit any spread of the categories. Use scale_test() or nominal_test().")
    if not fit.is_discrete:
        raise ArgumentError(
            "This model estimates its own dispersion, so it cannot be overdispersed; the check is for binomial and "
            "count families. Use quantile_residuals() to check its distribution."
        )
    if fit.family.has_trials and np.all((fit.y == 0) | (fit.y == 1)) and fit.trials is None:
        raise DataError(
            "A binary response cannot show overdispersion. Sum the rows that share their predictors and groups, "
            "and fit cbind(successes, failures)."
        )
    if fit.trials is not None and fit.trials.max() == 1:
        raise DataError("Rows of one trial cannot show overdispersion. Sum the rows that share predictors and groups.")
    check_rows_count_once(fit)
    if fit.design.n <= fit.npar:
        raise DataError(f"{fit.npar:,} parameters leave none of the {fit.design.n:,} rows to test. Simplify the model.")


@generic
def check_overdispersion(
    fit: LikelihoodFit, method: str = "auto", nsim: int = 250, seed: Seed = None, *, n_jobs: int | None = None
) -> Overdispersion:
    """A one-sided test of Pearson's statistic (McCullagh and Nelder 1989, section 4.5), for counts and proportions.

    method: "pearson" refers it to the chi-square distribution, and "simulation" to `nsim` refits of simulated
        responses. "auto" simulates unless the model is a `glm` with large expected counts.
    seed, n_jobs: as in `bootMer`.

    >>> fit = glmer("TICKS ~ YEAR + (1 | LOCATION)", load_dataset("grouseticks"), "poisson")
    >>> check_overdispersion(fit, nsim=99, seed=1).p_value
    0.01
    """
    method = choose("method", method, ["auto", "pearson", "simulation"])
    nsim = whole_number("nsim", nsim, 20)
    _check_counts(fit)
    statistic = _pearson(fit)
    df = fit.design.n - fit.npar
    if method == "pearson" or (method == "auto" and _is_chi_square(fit)):
        return Overdispersion(statistic, df, statistic / df, 1.0, float(special.chdtrc(df, statistic)), "pearson")
    simulated = bootMer(fit, _pearson, nsim, seed, n_jobs=n_jobs).t.dropna().to_numpy()
    p = (1 + np.sum(simulated >= statistic)) / (1 + len(simulated))
    return Overdispersion(statistic, df, statistic / df, float(simulated.mean()) / df, float(p), "simulation")


@generic
def quantile_residuals(
    fit: LikelihoodFit, nsim: int = 250, seed: Seed = None, *, re_form: object = "~0", normal: bool = False
) -> pd.Series:
    """Where each response falls among `nsim` simulated ones: uniform on (0, 1) if the model is right.

    Ties are broken at random (Dunn and Smyth 1996, J. Comput. Graph. Stat. 5, 236-244).

    re_form: the random effects to keep at their conditional modes; see `simulate`. By default all are drawn anew.
    normal: give standard normal quantiles instead.
    seed: a number or a NumPy generator.

    >>> fit = glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load_dataset("cbpp"), "binomial")
    >>> round(float(quantile_residuals(fit, seed=1).std()), 1)  # a uniform variable has 0.29
    0.3
    """
    nsim = whole_number("nsim", nsim)
    normal = flag("normal", normal)
    rng = generator(seed)
    simulator = Simulator.of_fitted_rows(fit, re_form)
    observed = observed_as_drawn(fit)
    n = fit.design.n
    below, ties, valid = np.zeros((3, n))
    size = max(_CHUNK_VALUES // n, 1)
    for start in range(0, nsim, size):
        draws = simulator(min(size, nsim - start), rng)
        below += np.sum(draws < observed, axis=0)
        ties += np.sum(draws == observed, axis=0)
        valid += np.sum(~np.isnan(draws), axis=0)
    # Counting the response as one more draw makes its rank exactly uniform, and keeps it off 0 and 1.
    uniform = (below + rng.random(n) * (ties + 1)) / (valid + 1)
    return by_row(fit, special.ndtri(uniform) if normal else uniform)
