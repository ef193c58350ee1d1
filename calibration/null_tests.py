"""False-positive rates and coverage on an unbalanced subjects-by-items design with no true effects.

python calibration/null_tests.py [DATA SETS]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tabulate import tabulate

import lmerpy as lp

SUBJECTS, ITEMS, REPLICATES = 14, 12, 99
FORMULA = "y ~ prime + group + kind + (prime | subject) + (1 | item)"
TERMS = ("prime", "group", "kind")  # within subjects and items; between subjects; between items
SUBJECT_COVARIANCE, ITEM_SD = np.array([[1, 0.24], [0.24, 0.64]]), 0.7
TRUTH = {"prime": 0, "groupyoung": 0, "sd_(Intercept)|subject": 1, "sd_(Intercept)|item": ITEM_SD, "sigma": 1}


def design() -> pd.DataFrame:
    """5 and 9 subjects in the groups; 3, 4 and 5 items of the kinds; each subject lacks up to 60% of the trials."""
    rng = np.random.default_rng(0)
    cells = pd.MultiIndex.from_product([range(SUBJECTS), range(ITEMS), [-0.5, 0.5]], names=["subject", "item", "prime"])
    data = cells.to_frame(index=False)
    data["group"] = np.where(data["subject"] < 5, "old", "young")
    data["kind"] = np.repeat(list("abc"), [3, 4, 5])[data["item"]]
    return data[rng.random(len(data)) > rng.uniform(0, 0.6, SUBJECTS)[data["subject"]]]


def study(data: pd.DataFrame, seed: int) -> dict[tuple[str, str, str], bool]:
    """Whether each test rejects and each interval covers, for one simulated data set."""
    warnings.simplefilter("ignore", lp.SingularFitWarning)
    rng = np.random.default_rng([1, seed])
    subjects = rng.multivariate_normal([0, 0], SUBJECT_COVARIANCE, SUBJECTS + 1)  # the last is never observed
    items = rng.normal(0, ITEM_SD, ITEMS)

    def mean(rows: pd.DataFrame) -> np.ndarray:
        return (
            subjects[rows["subject"], 0] + subjects[rows["subject"], 1] * rows["prime"].to_numpy() + items[rows["item"]]
        )

    fit = lp.lmer(FORMULA, data.assign(y=mean(data) + rng.normal(size=len(data))))
    p_values = {ddf: lp.anova(fit, ddf=ddf)["Pr(>F)"] for ddf in ("Satterthwaite", "Kenward-Roger")}
    p_values["likelihood ratio"] = lp.drop1(fit)["Pr(Chi)"]
    p_values["PBmodcomp"] = {term: lp.PBmodcomp(fit, f". ~ . - {term}", 39, rng)["p.value"]["PBtest"] for term in TERMS}
    found = {("rejects", name, term): p[term] <= 0.05 for name, p in p_values.items() for term in TERMS}

    def record(name: str, target: str, ends: pd.Series, truth: float) -> None:
        found["covers", name, target.replace("sd_(Intercept)|", "SD of ")] = ends.iloc[0] <= truth <= ends.iloc[1]

    for method in ("Wald", "profile", "boot"):
        for name, ends in lp.confint(fit, list(TRUTH), method, nsim=REPLICATES, seed=rng).iterrows():
            if method != "Wald" or name in ("prime", "groupyoung"):
                record(method, name, ends, TRUTH[name])
    for ddf in ("Satterthwaite", "Kenward-Roger"):
        for name, ends in lp.contest(fit, ["prime", "groupyoung"], joint=False, ddf=ddf)[["lower", "upper"]].iterrows():
            record(ddf, name, ends, 0)
    rows = data.iloc[[-1, -1]].assign(subject=[SUBJECTS - 1, SUBJECTS]).set_axis(["known subject", "new subject"])
    for interval, truths in (("confidence", mean(rows)), ("prediction", mean(rows) + rng.normal(size=2))):
        intervals = lp.predict(fit, rows, allow_new_levels=True, interval=interval)[["lwr", "upr"]]
        for (name, ends), truth in zip(intervals.iterrows(), truths, strict=True):
            record(f"predict, {interval}", name, ends, truth)
    return found


def main(count: int) -> int:
    data = design()
    rates = 100 * pd.DataFrame(Parallel(n_jobs=-1)(delayed(study)(data, seed) for seed in range(count))).mean()
    rates.index = pd.MultiIndex.from_tuples(rates.index)
    print(f"{count:,} data sets of {len(data)} rows. Monte Carlo SE at 5%: {100 * (0.0475 / count) ** 0.5:.2f} points.")
    for kind, title in (("rejects", "False positives at the 5% level"), ("covers", "Coverage of 95% intervals")):
        table = rates[kind].unstack(sort=False).map("{:.1f}".format, na_action="ignore").fillna("")
        print(f"\n{title}, in percent\n\n{tabulate(table, 'keys', 'github', disable_numparse=True)}")
    return int(not rates["rejects"][["Satterthwaite", "Kenward-Roger"]].between(3.5, 6.5).all())


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000))
