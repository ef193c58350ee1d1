"""False-positive rates of the test of a treatment at the last visit of a small trial with dropout at random.

python calibration/dropout.py [DATA SETS]

After each visit a fixed number of patients leave each arm, mostly those with the worst outcomes so far. That depends
only on what was observed. With patients sorted by their last visit all trials then have one design, and fit as a batch.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from tabulate import tabulate

import lmerpy as lp
from lmerpy.arrays import Floats

REMAINING = {"control": (14, 12, 11, 9), "drug": (14, 13, 12, 11)}  # patients at each visit
LAGS = np.abs(np.subtract.outer(range(4), range(4)))
SDS = np.linspace(1, 1.6, 4)
MEANS = "y ~ 0 + visit + visit:arm"
TESTED = "visit4:armdrug"


def design() -> pd.DataFrame:
    rows = [
        (arm, f"{arm} {patient}", visit + 1)
        for arm, remaining in REMAINING.items()
        for visit, count in enumerate(remaining)
        for patient in range(count)
    ]
    return pd.DataFrame(rows, columns=["arm", "patient", "visit"]).astype({"visit": "category"})


def trials(count: int, covariance: Floats, rng: np.random.Generator) -> Floats:
    """(rows, count): responses with no effect of the drug, for the rows of `design`."""
    columns = []
    for remaining in REMAINING.values():
        outcomes = rng.multivariate_normal(np.zeros(4), covariance, (count, remaining[0]))
        for visit, patients in enumerate(remaining[:-1]):
            present = outcomes[:, :patients]
            best_first = np.argsort(-present[..., visit] + rng.normal(size=present.shape[:2]), axis=1)
            present[:] = np.take_along_axis(present, best_first[..., None], axis=1)
        columns += [outcomes[:, :patients, visit] for visit, patients in enumerate(remaining)]
    return np.hstack(columns).T


def main(count: int) -> None:
    warnings.simplefilter("ignore", lp.SingularFitWarning)
    rng = np.random.default_rng(1)
    correlation = 0.4 + 0.6 * 0.5**LAGS
    unequal = trials(count, correlation * np.outer(SDS, SDS), rng)
    equal = trials(count, correlation, rng)
    data = design().assign(y=unequal[:, 0])
    models = {
        "mmrm, us": (lp.mmrm(f"{MEANS} + us(visit | patient)", data), unequal),
        "lmer, corAR1": (lp.lmer(f"{MEANS} + (1 | patient)", data, correlation=lp.corAR1("~ visit | patient")), equal),
    }
    rows = []
    for name, (fit, responses) in models.items():
        rates = []
        for ddf in ("Satterthwaite", "Kenward-Roger"):
            tests = lp.refit_many(fit, responses, ddf).query("term == @TESTED")
            rates.append(100 * (tests["Pr(>|t|)"].dropna() < 0.05).mean())
        rows.append([name, *rates, int((~tests["converged"]).sum())])
    print(f"False positives in {count:,} trials, in per cent, at the level 5%")
    print(tabulate(rows, ["model", "Satterthwaite", "Kenward-Roger", "failed"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
