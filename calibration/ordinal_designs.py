"""Fit seeded random ordinal designs, and check that each ends in an optimum or a named cause.

python calibration/ordinal_designs.py                      # 500 designs
python calibration/ordinal_designs.py --ordinal Rscript    # and compare with R's clmm and clm
python calibration/ordinal_designs.py --coverage 2000      # how often 95% intervals hold the true coefficients
"""

import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from random_designs import answers_from_r, command_line, coverage, ending, outcome, seeds_of, serious, show
from scipy import linalg, optimize, stats

import lmerpy

LATENT = {
    "logit": stats.logistic,
    "probit": stats.norm,
    "cloglog": stats.gumbel_l,
    "loglog": stats.gumbel_r,
    "cauchit": stats.cauchy,
}
THRESHOLDS = ["flexible", "flexible", "equidistant", "symmetric"]
TERMS = ["", " + (1 | g)", " + (1 | g)", " + (1 | g) + (1 | h)", " + (z | g)"]
SLOPES = {"x": 0.5, "z": 0.3, "fb": -0.4}
SCALE_EFFECT = 0.25
# What a warning or an error must say to count as naming a cause.
CAUSES = {
    "Separation": "separation",
    "no finite estimate": "a scale at its limit",
    "cannot identify": "variances not identified",
    "two optima": "two optima",
    "Laplace approximation breaks down": "effects with several modes",
    "has two categories": "too few categories",
    "only one category": "too few categories",
    "Centre its covariates": "a scale at its limit",
    "boundary (singular)": "singular",
}


@dataclass(frozen=True)
class Case:
    seed: int
    formula: str
    link: str
    threshold: str
    dispformula: str | None
    data: pd.DataFrame
    truth: dict[str, float]

    def __str__(self) -> str:
        model = f"{self.formula}, {self.link}, {self.threshold}, disp {self.dispformula}"
        return f"seed {self.seed}: {model}, {len(self.data)} rows, {self.data['y'].nunique()} categories"

    def fit(self) -> Any:
        fitter = lmerpy.clmm if "|" in self.formula else lmerpy.clm
        return fitter(self.formula, self.data, self.link, self.threshold, dispformula=self.dispformula)


def random_case(seed: int, is_regular: bool = False) -> Case:
    """A regular design has at least 50 groups, and no category that is rare."""
    rng = np.random.default_rng(seed)
    link = str(rng.choice(list(LATENT)))
    threshold = str(rng.choice(THRESHOLDS))
    terms = str(rng.choice(TERMS[1:] if is_regular else TERMS))
    groups = int(rng.choice([50, 80] if is_regular else [8, 15, 30]))
    n = groups * int(rng.choice([10] if is_regular else [4, 8, 16]))
    g = rng.permutation(n) % groups
    h = rng.permutation(n) % (50 if is_regular else 5)
    f = rng.permutation(n) % 2
    x, z = rng.standard_normal((2, n))

    def effects(codes: np.ndarray) -> np.ndarray:
        sd = 0.7 if is_regular else rng.choice([0, 0.3, 1, 2], p=[0.15, 0.35, 0.35, 0.15])
        return sd * rng.standard_normal(codes.max() + 1)[codes]

    eta = SLOPES["x"] * x + SLOPES["z"] * z + SLOPES["fb"] * f
    for mark, part in (("| g", effects(g)), ("(z |", z * effects(g) / 2), ("| h", effects(h))):
        if mark in terms:
            eta += part
    truth = dict(SLOPES)
    dispformula = str(rng.choice(["~ f", "~ x"])) if rng.random() < 0.3 else None
    scale = np.ones(n)
    if dispformula:
        truth["disp_fb" if "f" in dispformula else "disp_x"] = SCALE_EFFECT
        scale = np.exp(SCALE_EFFECT * (f if "f" in dispformula else x))

    categories = int(rng.choice([3, 5, 7] if is_regular else [3, 4, 5, 7, 11, 21]))
    gaps = np.ones(categories - 2) if threshold == "equidistant" else rng.uniform(0.5, 1.5, categories - 2)
    if threshold == "symmetric":
        gaps += gaps[::-1]
    cuts = np.append(0, gaps.cumsum()) / gaps.sum() - 0.5
    cuts = 2.5 * cuts if is_regular else rng.choice([1, 3, 6]) * cuts + rng.choice([0, 0, -1.5])
    if threshold == "flexible":
        truth |= {f"{j}|{j + 1}": cut for j, cut in enumerate(cuts, 1)}
    latent = eta + scale * lmerpy.cumulative(link).link.link(rng.random(n))
    # Numbering the categories that occur from 1 gives R, which drops the others, the same model.
    y = np.unique(np.searchsorted(cuts, latent), return_inverse=True)[1] + 1
    data = pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": h, "f": pd.Categorical.from_codes(f, ["a", "b"])})
    return Case(seed, f"y ~ x + z + f{terms}", link, threshold, dispformula, data, truth)


def r_fits(rscript: str, cases: list[Case], seconds: float) -> list[Any]:
    """None where R fails or needs more than `seconds`."""
    jobs = [
        {"formula": case.formula, "link": case.link, "threshold": case.threshold}
        | {"dispformula": case.dispformula or "~ 1", "data": case.data.to_dict("list")}
        for case in cases
    ]
    return answers_from_r(rscript, Path(__file__).with_suffix(".R"), jobs, str(seconds))


def dense_deviance(case: Case, estimates: dict[str, Any]) -> float:
    """The Laplace approximation at R's estimates, by dense matrices and SciPy's distributions."""
    data = case.data
    design = case.fit().design
    roots = []
    for term in design.terms:
        variances, axes = np.linalg.eigh(np.reshape(estimates["covariances"][term.name], (len(term.names), -1)))
        roots.append(np.kron(np.eye(term.grouping.size), axes * np.sqrt(np.abs(variances))))
    A = design.sparse_z() @ linalg.block_diag(*roots)
    fixed = np.column_stack([data["x"], data["z"], data["f"] == "b"]) @ estimates["beta"]
    cuts = np.array([-np.inf, *estimates["thresholds"], np.inf])
    latent = LATENT[case.link]
    step = 1e-4

    def rows(u: np.ndarray) -> np.ndarray:
        """(3, n): the log-likelihoods one step below, at and above each row's predictor."""
        eta = fixed + A @ u + step * np.array([[-1], [0], [1]])
        a = cuts[data["y"] - 1] - eta
        b = cuts[data["y"]] - eta
        near, far = np.where(a > -b, [latent.logsf(a), latent.logsf(b)], [latent.logcdf(b), latent.logcdf(a)])
        return near + np.log(-np.expm1(far - near))

    def penalised(u: np.ndarray) -> tuple[float, np.ndarray]:
        below, at, above = rows(u)
        return u @ u - 2 * at.sum(), 2 * u - A.T @ (above - below) / step

    mode = optimize.minimize(penalised, np.zeros(A.shape[1]), jac=True)
    W = np.array([-1, 2, -1]) @ rows(mode.x) / step**2
    return mode.fun + np.linalg.slogdet(np.eye(A.shape[1]) + A.T * W @ A)[1]


def verdict(case: Case, deviance: float, theirs: Any) -> str:
    if theirs is None or theirs["deviance"][0] is None:
        return "no fit from R"
    excess = deviance - theirs["deviance"][0]
    if excess <= 1e-3:
        return "better than R" if excess < -1e-3 else "equal to 1e-3"
    if "|" in case.formula and dense_deviance(case, theirs) > deviance:
        return "better than R, which reports a deviance that its estimates do not have"
    print(f"WORSE than R by {excess:.2g}: {case}")
    return "WORSE"


def endings(seeds: range, rscript: str | None, seconds: float) -> bool:
    tally: Counter[str] = Counter()
    comparable = []
    for case in map(random_case, seeds):
        fit, causes = outcome(case, CAUSES)
        tally[ending(case, causes)] += 1
        if not serious(causes) and not (case.dispformula and "|" in case.formula):  # R has scale effects only in clm
            comparable.append((case, -2 * lmerpy.logLik(fit)))
    show(tally)
    if rscript:
        warnings.simplefilter("ignore")
        theirs = r_fits(rscript, [case for case, _ in comparable], seconds)
        verdicts = Counter(verdict(*ours, fit) for ours, fit in zip(comparable, theirs, strict=True))
        show(verdicts)
        tally += verdicts
    return not (tally["FAULT"] or tally["WORSE"])


def coverage_labels(case: Case, name: str) -> dict[str, str]:
    if "|" in name:
        return {"link": case.link, "kind": "threshold"}
    return {"link": case.link, "kind": "scale" if name.startswith("disp") else "slope"}


def main() -> int:
    parser = command_line(__doc__, "ordinal")
    parser.add_argument("--limit", type=float, default=60, metavar="SECONDS", help="for each of R's fits")
    arguments = parser.parse_args()
    seeds = seeds_of(arguments)
    if arguments.coverage:
        passed = coverage((random_case(seed, is_regular=True) for seed in seeds), coverage_labels)
    else:
        passed = endings(seeds, arguments.ordinal, arguments.limit)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
