"""Fit seeded random designs in glmmTMB's families, and check that each ends in an optimum or a named cause.

python calibration/family_designs.py                      # 500 designs
python calibration/family_designs.py --glmmTMB Rscript    # and compare with glmmTMB
python calibration/family_designs.py --coverage 2000      # how often 95% intervals hold the true coefficients
"""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from random_designs import answers_from_r, command_line, coverage, ending, outcome, seeds_of, show

import lmerpy
from lmerpy.families.further import with_formulas
from lmerpy.families.lookup import FAMILIES

# For each family: a typical linear predictor, how far it moves, and values of its other parameters, a usual one first.
FAMILY_VALUES: dict[str, tuple[float, float, dict[str, list[float]]]] = {
    "poisson": (1.2, 0.6, {}),
    "binomial": (0, 0.8, {}),
    "nbinom1": (1.5, 0.6, {"phi": [1.5, 0.1, 8]}),
    "nbinom2": (1.5, 0.6, {"theta": [3, 0.6, 50]}),
    "genpois": (2, 0.4, {"phi": [2, 0.7, 6]}),
    "truncated_poisson": (1, 0.6, {}),
    "truncated_nbinom1": (1.5, 0.6, {"phi": [1.5, 0.1, 8]}),
    "truncated_nbinom2": (1.5, 0.6, {"theta": [3, 0.6, 50]}),
    "betabinomial": (0, 0.8, {"phi": [6, 1.5, 100]}),
    "beta_family": (0, 0.6, {"phi": [10, 3, 200]}),
    "ordbeta": (0, 0.6, {"phi": [10, 3, 50], "lower": [-2, -4], "upper": [2, 1]}),
    "tweedie": (0.5, 0.6, {"phi": [1.5, 0.3, 4], "power": [1.5, 1.2, 1.8]}),
    "ziGamma": (3, 0.5, {"sigma": [0.5, 0.1, 1.2]}),
    "t_family": (50, 10, {"sigma": [10, 3], "df": [4, 2, 50]}),
    "gaussian": (500, 50, {"sigma": [50, 10]}),
    "exgaussian": (600, 50, {"sigma": [50, 20], "beta": [100, 30]}),
    "shifted_lognormal": (5.5, 0.2, {"sigma": [0.5, 0.3], "ndt": [200, 30]}),
}
NOT_IN_GLMMTMB = ("exgaussian", "shifted_lognormal")
UNBOUNDED = ("t_family", "gaussian", *NOT_IN_GLMMTMB)  # these get no zero part
NEED_ZEROS = ("poisson", "binomial", "ziGamma")
TERMS = ["(1 | g)", "(1 | g)", "(1 | g) + (1 | h)", "(z | g)", "(z || g)", "(1 | g / h)"]
FURTHER = ["~ 1", "~ x", "~ f", "~ x + (1 | g)"]
# What a warning or an error must say to count as naming a cause.
CAUSES = {
    "no extra zeros": "no extra zeros",
    "not overdispersed": "no overdispersion",
    "no heavy tails": "normal errors",
    "not skewed": "normal errors",
    "Separation": "separation",
    "no finite estimate": "a parameter at its limit",
    "is 0. Use": "a parameter at its limit",
    "power has reached": "a parameter at its limit",
    "no maximum": "an unbounded likelihood",
    "Laplace approximation breaks down": "effects with several modes",
    "no longer a distribution": "a parameter at its limit",
    "is not reliable here": "rare events",
    "two optima": "two optima",
    "cannot identify": "variances not identified",
    "cannot be identified": "variances not identified",
    "is constant": "constant response",
    "boundary (singular)": "singular",
}


@dataclass(frozen=True)
class Case:
    seed: int
    family: str
    formula: str
    ziformula: str | None
    dispformula: str | None
    data: pd.DataFrame
    truth: dict[str, float]  # the coefficients

    def __str__(self) -> str:
        model = f"{self.family} {self.formula}, zi {self.ziformula}, disp {self.dispformula}"
        return f"seed {self.seed}: {model}, {len(self.data)} rows"

    def fit(self) -> Any:
        family = FAMILIES["ziGamma"]("log") if self.family == "ziGamma" else self.family
        return lmerpy.glmer(self.formula, self.data, family, self.ziformula, self.dispformula)


def random_case(seed: int, is_regular: bool = False) -> Case:
    """A regular design has at least 50 groups, and parameters well inside their ranges."""
    rng = np.random.default_rng(seed)
    name = str(rng.choice(list(FAMILY_VALUES)))
    centre, spread, others = FAMILY_VALUES[name]
    groups = int(rng.choice([50, 80] if is_regular else [8, 15, 40]))
    n = groups * int(rng.choice([10] if is_regular else [6, 12, 25]))
    g = rng.permutation(n) % groups
    h = rng.permutation(n) % (50 if is_regular else 5)
    f = rng.permutation(n) % 2
    x, z = rng.standard_normal((2, n))

    def effects(codes: np.ndarray) -> np.ndarray:
        sd = 0.7 if is_regular else rng.choice([0, 0.3, 1, 2], p=[0.15, 0.35, 0.35, 0.15])
        return sd * rng.standard_normal(codes.max() + 1)[codes]

    terms = str(rng.choice(TERMS[:-1] if is_regular else TERMS))
    varying = effects(g) + (z * effects(g) / 2 if "z" in terms else 0)
    if "h" in terms:
        varying += effects(5 * g + h if "/" in terms else h)
    truth = {"(Intercept)": centre, "x": 0.5 * spread, "z": 0.3 * spread, "fb": -0.4 * spread}
    eta = centre + spread * (0.5 * x + 0.3 * z - 0.4 * f + varying)

    plain = FAMILIES["ziGamma"]("log") if name == "ziGamma" else FAMILIES[name]()
    has_zi = name in NEED_ZEROS or (name not in UNBOUNDED and rng.random() < 0.5)
    has_disp = name == "gaussian" or (plain.dispersion is not None and rng.random() < 0.35)
    if is_regular and name in ("tweedie", "ordbeta"):  # their own zeros leave extra ones hardly determined
        has_zi = False
    ziformula = str(rng.choice(FURTHER)) if has_zi else None
    dispformula = str(rng.choice(FURTHER[1:])) if has_disp else None
    family = with_formulas(plain, "y ~ 1", ziformula, dispformula)

    def further(parameter: str, formula: str, level: float, slope: float) -> np.ndarray:
        truth[f"{parameter}_(Intercept)"] = level
        for column, coefficient in (("x", "x"), ("f", "fb")):
            if column in formula:
                truth[f"{parameter}_{coefficient}"] = slope
        return level + slope * (x * ("x" in formula) + f * ("f" in formula) + (effects(g) if "|" in formula else 0))

    chosen = {parameter: values[0] if is_regular else rng.choice(values) for parameter, values in others.items()}
    values = {parameter: np.array(value, float) for parameter, value in chosen.items()}
    values["mu"] = plain.link.mean(eta)
    if ziformula:
        level = -1.0 if is_regular else rng.choice([-30, -3, -1, 0.5], p=[0.1, 0.2, 0.5, 0.2])
        values["zi"] = family.link_of("zi").mean(further("zi", ziformula, level, 0.6))
    if dispformula and plain.dispersion:
        level = plain.dispersion.power * np.log(values.pop(plain.dispersion.parameter))
        values["disp"] = np.exp(further("disp", dispformula, float(level), 0.25))
    trials = rng.integers(5, 30, n) if family.has_trials else np.ones(n, dtype=int)
    y = family.draw_with(values, trials.astype(np.float64), rng) * trials
    columns = {"y": np.round(y) if family.discrete else y, "n": trials, "x": x, "z": z, "g": g, "h": h}
    data = pd.DataFrame(columns).assign(f=pd.Categorical.from_codes(f, ["a", "b"]))
    formula = f"{'cbind(y, n - y)' if family.has_trials else 'y'} ~ x + z + f + {terms}"
    return Case(seed, name, formula, ziformula, dispformula, data, truth)


def glmmtmb_deviances(rscript: str, cases: list[Case]) -> np.ndarray:
    """NaN where glmmTMB has no likelihood, as when its Hessian is not positive definite."""
    jobs = [
        {"formula": case.formula, "family": case.family, "data": case.data.to_dict("list")}
        | {"ziformula": case.ziformula or "~ 0", "dispformula": case.dispformula or "~ 1"}
        for case in cases
    ]
    return np.array(answers_from_r(rscript, Path(__file__).with_suffix(".R"), jobs), dtype=float)


def compare(fits: list[tuple[Case, Any]], theirs: np.ndarray) -> int:
    """Print how the deviances compare, and count those that are worse than glmmTMB's."""
    excess = np.array([np.inf if fit is None else -2 * lmerpy.logLik(fit) for _, fit in fits]) - theirs
    for place in np.flatnonzero(excess > 1e-3):
        print(f"WORSE than glmmTMB by {excess[place]:.2g}: {fits[place][0]}")
    worse = int(np.sum(excess > 1e-3))
    counts = f"{np.sum(np.abs(excess) <= 1e-3)} equal to 1e-3, {np.sum(excess < -1e-3)} better, {worse} worse"
    print(f"Against glmmTMB: {counts}; it gave no likelihood for {np.isnan(theirs).sum()}.")
    return worse


def endings(seeds: range, rscript: str | None) -> bool:
    tally: Counter[str] = Counter()
    comparable = []
    for case in map(random_case, seeds):
        fit, causes = outcome(case, CAUSES)
        tally[ending(case, causes)] += 1
        if case.family not in NOT_IN_GLMMTMB:
            comparable.append((case, fit))
    show(tally)
    worse = compare(comparable, glmmtmb_deviances(rscript, [case for case, _ in comparable])) if rscript else 0
    return not (tally["FAULT"] or worse)


def coverage_labels(case: Case, name: str) -> dict[str, str]:
    return {"family": case.family, "component": name.split("_")[0] if "_" in name else "cond"}


def main() -> int:
    arguments = command_line(__doc__, "glmmTMB").parse_args()
    seeds = seeds_of(arguments)
    if arguments.coverage:
        passed = coverage((random_case(seed, is_regular=True) for seed in seeds), coverage_labels)
    else:
        passed = endings(seeds, arguments.glmmTMB)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
