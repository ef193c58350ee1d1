"""What the studies of random designs share."""

import argparse
import json
import subprocess
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import lmerpy


def outcome(case: Any, causes: Mapping[str, str]) -> tuple[Any, list[str]]:
    """`case.fit()`, unless it was refused, and the `causes` that were named. Any other ending starts with FAULT."""
    fit = None
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = case.fit()
            numbers = [*lmerpy.summary(fit).coefficients.to_numpy().ravel(), lmerpy.logLik(fit), *lmerpy.fitted(fit)]
            if not np.isfinite(numbers).all():
                messages.append("a number is not finite")
        except Exception as error:
            messages.append(repr(error))
    messages += [str(warning.message) for warning in caught]
    named = [next((cause for text, cause in causes.items() if text in said), f"FAULT {said}") for said in messages]
    return fit, sorted(set(named))


def serious(causes: list[str]) -> list[str]:
    """A singular fit is an optimum too."""
    return [cause for cause in causes if cause != "singular"]


def ending(case: Any, causes: list[str]) -> str:
    """The name under which an `outcome` is counted. Faults are printed in full."""
    faults = [cause for cause in causes if cause.startswith("FAULT")]
    if faults:
        print(case, *faults, sep="\n    ")
        return "FAULT"
    return " and ".join(serious(causes)) or "optimum"


def show(tally: Counter[str]) -> None:
    print(*(f"{count:5}  {name}" for name, count in tally.most_common()), sep="\n", end="\n\n")


def coverage(cases: Iterable[Any], labels: Callable[[Any, str], dict[str, str]]) -> bool:
    """Print how often Wald intervals hold each `case.truth`, over every fit, and say whether that is near 95%.

    labels: from a case and a coefficient's name, the groups in which its interval is counted.
    """
    warnings.simplefilter("ignore", lmerpy.LmerpyWarning)
    rows = []
    fits = 0
    for case in cases:
        intervals = lmerpy.confint(case.fit(), list(case.truth), method="Wald")
        fits += 1
        for name, value in case.truth.items():
            low, high = intervals.loc[name]
            rows.append({**labels(case, name), "covered": low <= value <= high})
    table = pd.DataFrame(rows)
    for by in table.columns.drop("covered"):
        print(table.groupby(by)["covered"].agg(["mean", "size"]).round(3), end="\n\n")
    share = table["covered"].mean()
    print(f"{share:.1%} of {len(table):,} intervals in {fits:,} fits")
    return bool(0.93 <= share <= 0.97)


def command_line(description: str, r_package: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument(f"--{r_package}", metavar="RSCRIPT", help=f"an Rscript that has {r_package} and jsonlite")
    parser.add_argument("--coverage", type=int, metavar="REPLICATES")
    return parser


def seeds_of(arguments: argparse.Namespace) -> range:
    return range(arguments.first, arguments.first + (arguments.coverage or arguments.count))


def answers_from_r(rscript: str, script: Path, jobs: list[Any], *arguments: str) -> Any:
    """Run a script that reads its jobs from one JSON file and writes its answers to another."""
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder, "jobs.json")
        found = Path(folder, "answers.json")
        given.write_text(json.dumps(jobs))
        subprocess.run([rscript, script, given, found, *arguments], check=True)
        return json.loads(found.read_text())
