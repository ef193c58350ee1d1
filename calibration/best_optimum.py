"""Fit seeded random designs whose slopes differ between and within groups, and check that each fit is the best.

python calibration/best_optimum.py                # 2,000 designs
python calibration/best_optimum.py --designs 200 --kinds slope crossed

The yardstick for a linear model with one scalar term is a scan of the dense textbook likelihood. For the others it is
the best of many plain descents from random starts.
"""

import argparse
import sys
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, special

import lmerpy
from lmerpy.arrays import Floats
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.linear import LinearFit
from lmerpy.numerics.laplace import LaplaceObjective
from lmerpy.numerics.linear import LinearSolution
from lmerpy.numerics.newton import Control, descend

TERMS = {
    "scalar": "(1 | g)",
    "crossed": "(1 | g) + (1 | h)",
    "nested": "(1 | g) + (1 | cluster)",
    "slope": "(z | g)",
    "uncorrelated": "(z || g)",
    "crossed slope": "(z | g) + (1 | h)",
}
FAMILIES = {"gaussian": 0.6, "poisson": 0.25, "binomial": 0.15}
TOLERANCE = 1e-3  # in deviance
STARTS = 40


@dataclass(frozen=True)
class Study:
    kind: str
    family: str
    reml: bool
    formula: str
    data: pd.DataFrame


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_study(seed: int, kinds: list[str]) -> Study:
    rng = np.random.default_rng(seed)
    kind = kinds[seed % len(kinds)]
    family = str(rng.choice(list(FAMILIES), p=list(FAMILIES.values())))
    groups = round(log_uniform(rng, 8, 120))
    smallest = 4 if "z" in TERMS[kind] else 2
    sizes = np.full(groups, rng.integers(smallest, 9))
    if rng.random() < 0.5:
        sizes = smallest + rng.geometric(0.3, groups) - 1
    g = np.repeat(np.arange(groups), sizes)
    n = len(g)
    data = pd.DataFrame({"g": g, "h": rng.integers(rng.integers(6, 30), size=n), "cluster": g // 2})
    data["z"] = rng.normal(size=n)

    def by(grouping: str) -> Floats:
        return rng.normal(size=data[grouping].max() + 1)[data[grouping]]

    eta = log_uniform(rng, 0.03, 0.5) * by("g")
    carriers = [by("g")]  # each varies only as some random effect can
    for name in ("h", "cluster"):
        if name + ")" in TERMS[kind]:
            eta += log_uniform(rng, 0.03, 0.5) * by(name)
            carriers.append(by(name))
    if "z" in TERMS[kind]:
        eta += log_uniform(rng, 0.03, 0.5) * by("g") * data["z"].to_numpy()
        carriers.append(by("g") * data["z"].to_numpy() / 2)
    predictors = ["x", "w"][: rng.integers(1, 3)]
    for name in predictors:
        between = carriers[rng.integers(len(carriers))] + (rng.random() < 0.3) * by("g")
        is_of_groups = len(carriers) > 1 and rng.random() < 0.2  # as a class's size varies within its school
        within = log_uniform(rng, 0.05, 1) * (by("g") if is_of_groups else rng.normal(size=n))
        data[name] = between + within
        eta += rng.uniform(0.3, 1.2) * between - rng.uniform(0.3, 2) * within

    response = "y"
    if family == "gaussian":
        data["y"] = eta + log_uniform(rng, 0.03, 0.5) * rng.normal(size=n)
    elif family == "poisson":
        data["y"] = rng.poisson(np.exp(rng.uniform(1, 7) + 0.6 * eta))
    else:
        trials = rng.choice([1, 10, 100, 1000])
        data["y"] = rng.binomial(trials, special.expit(eta))
        data["no"] = trials - data["y"]
        response = "cbind(y, no)"
    formula = f"{response} ~ {' + '.join(predictors)} + z + {TERMS[kind]}"
    return Study(kind, family, bool(rng.random() < 0.5), formula, data)


def scanned(fit: LinearFit) -> float:
    """The lowest criterion over the variance ratio, from the eigenvectors of ZZ'."""
    Z = lmerpy.getME(fit, "Z").toarray()
    eigenvalues, axes = np.linalg.eigh(Z @ Z.T)
    eigenvalues[eigenvalues < 1e-9] = 0
    columns = axes.T @ np.column_stack([lmerpy.model_matrix(fit), fit.y])
    dof = len(Z) - fit.reml * len(fit.beta)

    def criterion(log_ratio: float) -> float:
        variances = 1 + np.exp(log_ratio) * eigenvalues
        pivots = np.linalg.qr(columns / np.sqrt(variances)[:, None]).R.diagonal() ** 2
        determinants = np.log(variances).sum() + fit.reml * np.log(pivots[:-1]).sum()
        return float(determinants + dof * (1 + np.log(2 * np.pi * pivots[-1] / dof)))

    grid = np.linspace(-20, 16, 361)
    lowest = grid[np.argmin([criterion(point) for point in grid])]
    return float(optimize.minimize_scalar(criterion, bounds=(lowest - 0.1, lowest + 0.1)).fun)


def random_starts(fit: LikelihoodFit, rng: np.random.Generator, largest_sd: float) -> Floats:
    """(STARTS, P): covariance parameters with SDs of any size and any correlations."""
    matrices = []
    for width in fit.basis.covariances.widths:
        sds = np.exp(rng.uniform(np.log(0.01), np.log(largest_sd), (STARTS, width, 1)))
        root = sds * rng.normal(size=(STARTS, width, width + 1)) / np.sqrt(width + 1)
        matrices.append(root @ root.mT)
    return fit.basis.covariances.nearest(matrices)


def from_many_starts(fit: LikelihoodFit, rng: np.random.Generator) -> float:
    """The lowest criterion that plain descents reach."""
    members = np.arange(STARTS)
    if isinstance(fit, GeneralisedFit):
        y = np.tile(fit.y, (STARTS, 1))
        params, modes = fit.problem.params_at(y, random_starts(fit, rng, 10))
        objective = LaplaceObjective(fit.problem, y, modes.linearisation)
        found = descend(objective, fit.problem.space, params, members, Control())
    else:
        responses = fit.solution.responses
        found = descend(
            lambda params, _: LinearSolution(fit.problem, responses, params, fit.reml).evaluation(),
            fit.problem.space,
            random_starts(fit, rng, 300),
            members,
            Control(),
        )
    constant = fit.estimates.criterion[0] - fit.solution.value[0]
    return float(np.min(found.last.value[found.converged], initial=np.inf) + constant)


def excess(study: Study, seed: int) -> float:
    """How far the fit's criterion lies above the yardstick's."""
    fit: LikelihoodFit
    if study.family == "gaussian":
        fit = lmerpy.lmer(study.formula, study.data, REML=study.reml)
    else:
        fit = lmerpy.glmer(study.formula, study.data, study.family)
    if isinstance(fit, LinearFit) and study.kind == "scalar":
        return fit.estimates.criterion[0] - scanned(fit)
    with np.errstate(all="ignore"):
        return fit.estimates.criterion[0] - from_many_starts(fit, np.random.default_rng(seed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--designs", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--kinds", nargs="+", default=list(TERMS), choices=list(TERMS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", lmerpy.LmerpyWarning)
    rows = []
    for seed in range(arguments.first, arguments.first + arguments.designs):
        study = random_study(seed, arguments.kinds)
        gap = excess(study, seed)
        rows.append({"terms": study.kind, "family": study.family, "worse": gap > TOLERANCE})
        if gap > TOLERANCE:
            print(f"seed {seed}: {study.formula}, {study.family}, is {gap:.4g} above the best", flush=True)
    results = pd.DataFrame(rows)
    print(results.groupby(["terms", "family"])["worse"].agg(designs="size", worse="sum"))
    return int(results["worse"].any())


if __name__ == "__main__":
    sys.exit(main())
