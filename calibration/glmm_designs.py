"""Fit seeded random generalised designs, and check that each ends in an optimum or a true message.

python calibration/glmm_designs.py                  # 500 designs
python calibration/glmm_designs.py --lme4 Rscript   # and compare a sample with lme4
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import lmerpy
from lmerpy.families.family import Family
from lmerpy.families.lookup import FAMILIES

# For each family and link, a typical linear predictor and how far it can move and stay in range.
LINKS: dict[str, dict[str, tuple[float, float]]] = {
    "binomial": {"logit": (0, 1), "probit": (0, 0.6), "cloglog": (-0.4, 0.7), "cauchit": (0, 1), "log": (-1.8, 0.2)},
    "poisson": {"log": (1, 0.7), "sqrt": (3, 0.35), "identity": (10, 1.2)},
    "negative_binomial": {"log": (1.5, 0.7), "sqrt": (4, 0.4), "identity": (15, 1.5)},
    "Gamma": {"log": (6, 0.5), "inverse": (0.002, 0.0002), "identity": (500, 50)},
    "inverse_gaussian": {"log": (0, 0.25), "1/mu^2": (1, 0.1), "inverse": (1, 0.1), "identity": (1, 0.1)},
    "gaussian": {"log": (2, 0.3), "inverse": (0.1, 0.01), "sqrt": (3, 0.3)},
}
SHARES = [0.4, 0.2, 0.13, 0.11, 0.08, 0.08]
TERMS = {
    "intercept": "(1 | g)",
    "crossed": "(1 | g) + (1 | h)",
    "nested": "(1 | g / h)",
    "slope": "(z | g)",
    "uncorrelated": "(z || g)",
    "crossed slope": "(z | g) + (1 | h)",
    "diag": "diag(0 + f | g)",
    "cs": "cs(0 + f | g)",
    "ar1": "ar1(0 + f | g)",
}
# What a warning or an error must say to count as naming a cause.
CAUSES = {
    "Separation: the effects": "separation by random effects",
    "Separation:": "separation",
    "fits every row exactly": "exact fit",
    "edge of": "mean on the edge of its range",
    "not overdispersed": "no overdispersion",
    "cannot identify": "variances not identified",
    "cannot be identified": "variances not identified",
    "cannot be told from the residual": "variances not identified",
    "is constant": "constant response",
    "is not reliable here": "rare events",
    "two optima": "two optima",
    "rank deficient": "aliased columns",
    "boundary (singular)": "singular",
}


@dataclass(frozen=True)
class Case:
    seed: int
    formula: str
    data: pd.DataFrame
    family: Family
    nAGQ: int
    tame: pd.DataFrame  # the same model with well-scaled predictors

    def __str__(self) -> str:
        return f"seed {self.seed}: {self.formula}, {self.family}, nAGQ={self.nAGQ}, {len(self.data)} rows"


def random_case(seed: int) -> Case:
    rng = np.random.default_rng(seed)
    name = str(rng.choice(list(LINKS), p=SHARES))
    link = str(rng.choice(list(LINKS[name]))) if rng.random() < 0.65 else next(iter(LINKS[name]))
    family = FAMILIES[name](link=link)
    kind = str(rng.choice(["intercept", "intercept", *TERMS]))
    groups = int(rng.choice([4, 8, 15, 40]))
    n = groups * int(rng.choice([2, 4, 10, 25] if kind in ("intercept", "crossed") else [6, 12, 25]))
    g = np.r_[np.arange(groups), rng.choice(groups, n - groups, p=rng.dirichlet(np.full(groups, rng.choice([1, 20]))))]
    h = rng.permutation(n) % int(rng.choice([3, 6]))
    f = np.r_[0:3, rng.choice(3, n - 3, p=[0.6, 0.36, 0.04] if rng.random() < 0.25 else None)]
    x, z = rng.standard_normal((2, n))

    def effects(codes: np.ndarray) -> np.ndarray:
        return rng.choice([0, 0.3, 1, 3], p=[0.2, 0.3, 0.35, 0.15]) * rng.standard_normal(codes.max() + 1)[codes]

    further = {"crossed": effects(h), "nested": effects(6 * g + h), "slope": z * effects(g)}
    further |= {"uncorrelated": further["slope"], "crossed slope": further["slope"] + further["crossed"]}
    signal = 0.5 * x + 0.3 * z + rng.normal(0, 0.5, 3)[f] + effects(g)
    signal += further.get(kind, effects(3 * g + f)) if kind != "intercept" else 0
    centre, spread = LINKS[name][link]
    if family.discrete and link not in ("sqrt", "identity") and rng.random() < 0.25:
        centre -= 2 if link == "probit" else 3.5  # rare events
    is_bounded = link in ("sqrt", "identity", "inverse", "1/mu^2") or (name, link) == ("binomial", "log")
    mean = family.link.mean(centre + spread * (np.clip(signal, -8, 8) if is_bounded else signal))
    trials = rng.integers(1, 30, n) if name == "binomial" and rng.random() < 0.4 else np.ones(n, dtype=int)
    dispersion = rng.choice([0.02, 0.2, 1])
    scalars = {"sigma": np.sqrt(dispersion), "theta": 1 / dispersion}
    values = {"mu": mean} | {name: scalars[name] for name in family.scalars}
    y = family.draw_with(values, trials.astype(np.float64), rng) * trials

    tame = pd.DataFrame({"y": np.round(y) if family.discrete else y, "n": trials, "x": x, "z": z, "g": g, "h": h})
    tame["f"] = pd.Categorical.from_codes(f, list("abc"))
    origin, unit = [(0, 1), (0, 1), (2000, 5), (1.7e9, 1e6), (0, 1e-6)][rng.integers(5)]
    data = tame.assign(x=origin + unit * x, z=z * rng.choice([1, 1, 1e4, 1e-4]))
    formula = f"{'cbind(y, n - y)' if trials.max() > 1 else 'y'} ~ x + z + f + {TERMS[kind]}"
    nAGQ = int(rng.choice([0, 1, 1, 5, 15] if kind == "intercept" else [0, 1, 1, 1, 1]))
    return Case(seed, formula, data, family, nAGQ, tame)


def outcome(case: Case) -> tuple[Any, list[str]]:
    """The fit, unless it was refused, and the causes that were named. Any other ending starts with FAULT."""
    fit, messages = None, []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = lmerpy.glmer(case.formula, case.data, case.family, nAGQ=case.nAGQ)
            table = lmerpy.summary(fit).coefficients
            if not np.isfinite([*table.to_numpy().ravel(), lmerpy.logLik(fit), *lmerpy.residuals(fit)]).all():
                messages.append("a number is not finite")
        except Exception as error:
            messages.append(repr(error))
    messages += [str(each.message) for each in caught]
    named = [next((cause for text, cause in CAUSES.items() if text in each), f"FAULT {each}") for each in messages]
    return fit, sorted(set(named))


def compare_with_lme4(rscript: str, fits: list[tuple[Case, Any]]) -> int:
    """Print how the deviances compare, and count those that are worse than lme4's."""
    jobs = [
        {"formula": case.formula, "family": case.family.name, "link": case.family.link.name, "nAGQ": case.nAGQ}
        | {"shape": fit.scalars.get("theta"), "data": case.tame.to_dict("list")}
        for case, fit in fits
    ]
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "jobs.json"), Path(folder, "deviances.json")
        given.write_text(json.dumps(jobs))
        subprocess.run([rscript, Path(__file__).with_suffix(".R"), given, found], check=True)
        theirs = np.array(json.loads(found.read_text()), dtype=float)
    excess = np.array([-2 * lmerpy.logLik(fit) for _, fit in fits]) - theirs
    for place in np.flatnonzero(excess > 1e-4):
        print(f"WORSE than lme4 by {excess[place]:.2g}: {fits[place][0]}")
    worse, same, better = np.sum(excess > 1e-4), np.sum(np.abs(excess) <= 1e-4), np.sum(excess < -1e-4)
    print(f"Against lme4: {same} equal to 1e-4, {better} better, {worse} worse; it failed on {np.isnan(theirs).sum()}.")
    return int(worse)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--lme4", metavar="RSCRIPT", help="an Rscript that has lme4 and jsonlite")
    parser.add_argument("--sample", type=int, default=80, help="how many designs lme4 fits")
    arguments = parser.parse_args()
    tally: Counter[str] = Counter()
    comparable = []
    for case in map(random_case, range(arguments.first, arguments.first + arguments.count)):
        fit, causes = outcome(case)
        if faults := [cause for cause in causes if cause.startswith("FAULT")]:
            print(case, *faults, sep="\n    ")
        serious = [cause for cause in causes if cause != "singular"]
        tally["FAULT" if faults else " and ".join(serious) or f"optimum{', singular' * bool(causes)}"] += 1
        if not serious and case.family.discrete:  # for the other families lme4 has another likelihood
            comparable.append((case, fit))
    for ending, count in tally.most_common():
        print(f"{count:5}  {ending}")
    worse = compare_with_lme4(arguments.lme4, comparable[: arguments.sample]) if arguments.lme4 else 0
    return int(bool(tally["FAULT"] or worse))


if __name__ == "__main__":
    sys.exit(main())
