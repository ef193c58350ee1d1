"""Time Bayesian fits beside rstanarm, by effective draws per second, and print a Markdown table."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from tabulate import tabulate

from benchmarks.jobs import find_data, write_job
from benchmarks.packages import CHECKOUT, RUNNERS
from benchmarks.record import describe_hardware
from benchmarks.workloads import WORKLOADS, Workload

MODELS = {name: WORKLOADS[name] for name in ("sleep", "sternberg", "cbpp", "verbagg")}
MODELS["penicillin"] = Workload("lmer", "Penicillin", "diameter ~ (1 | plate) + (1 | sample)")
MODELS["pastes"] = Workload("lmer", "Pastes", "strength ~ (1 | batch / cask)")
MODELS["panel_100k"] = Workload("lmer", "panel_100k", WORKLOADS["panel"].formula)
BEYOND_RSTANARM = ("panel_100k",)  # too slow there to be worth the wait
CHAINS = 4
LARGEST_GAP = 5  # between the packages' posterior means, in Monte Carlo standard errors


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bayes", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=list(MODELS), metavar="MODEL", help=f"default: {', '.join(MODELS)}")
    add("--rscript", metavar="PATH", help="an Rscript with rstanarm and jsonlite; without it only lmerpy is timed")
    add("--data", type=Path, metavar="DIR", help="schema.json and CSV files that replace the default data")
    add("--cores", type=int, default=2, help="chains that either package runs at once (default 2)")
    add("--repeats", type=int, default=3, help="seeds to try, unless a fit takes over a minute (default 3)")
    add("--cold", action="store_true", help="also time lmerpy with no compiled code, as after installing")
    options = parser.parse_args()
    unknown = set(options.models) - set(MODELS)
    if unknown:
        parser.error(f"unknown model {', '.join(sorted(unknown))}; choose from {', '.join(MODELS)}")
    return options


def run(command: list[str], job: Path, cores: int, seed: int, **environment: str) -> dict[str, Any]:
    """One fit, as the first of a new process. Both packages' draws are scored by the same estimator."""
    result = job.with_name("result.json")
    draws = job.with_name("draws.csv")
    arguments = [*command, *map(str, (job, result, draws, cores, seed))]
    done = subprocess.run(arguments, cwd=CHECKOUT, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    table = pd.read_csv(draws)
    chains = table.to_numpy().T.reshape(table.shape[1], CHAINS, -1)
    means = pd.DataFrame({"mean": table.mean(), "mcse": array_stats.mcse(chains)})
    return json.loads(result.read_text()) | {"ess": array_stats.ess(chains).min(), "means": means}


def measure(command: list[str], job: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The run with the median ESS per second."""
    runs = [run(command, job, options.cores, 1)]
    if runs[0]["seconds"] < 60:
        runs += [run(command, job, options.cores, seed) for seed in range(2, options.repeats + 1)]
    rates = [run["ess"] / run["seconds"] for run in runs]
    rate = statistics.median_low(rates)
    return runs[rates.index(rate)] | {"rate": rate}


def line(name: str, options: argparse.Namespace) -> dict[str, str]:
    data, origin = find_data(MODELS[name].data, options.data)
    commands = {"lmerpy": [sys.executable, "-m", "benchmarks.runners.sample_lmerpy"]}
    if options.rscript and name not in BEYOND_RSTANARM:
        commands["rstanarm"] = [options.rscript, str(RUNNERS / "sample_rstanarm.R")]
    with tempfile.TemporaryDirectory() as folder:
        job = write_job(MODELS[name], data, Path(folder))
        run(commands["lmerpy"], job, options.cores, 0)  # fills the disk caches
        results = {package: measure(command, job, options) for package, command in commands.items()}
        cold = run(commands["lmerpy"], job, options.cores, 0, NUMBA_CACHE_DIR=folder) if options.cold else None
    cells = {"model": name, "data": origin, "lmerpy peak MB": f"{results['lmerpy']['peak_mb'] or np.nan:.0f}"}
    cells |= {package: f"ESS {run['ess']:.0f} in {run['seconds']:.3g} s" for package, run in results.items()}
    if cold:
        cells["lmerpy cold"] = f"{cold['cpu_seconds']:.3g} s of CPU"
    if len(results) == 2:
        ours, theirs = (run["means"] for run in results.values())
        gap = np.max(
            np.abs(ours["mean"] - theirs["mean"]).to_numpy() / np.hypot(ours["mcse"], theirs["mcse"]).to_numpy()
        )
        cells["ESS per second"] = f"{results['lmerpy']['rate'] / results['rstanarm']['rate']:.3g}x"
        cells["largest gap"] = f"{gap:.1f}" + ("" if gap < LARGEST_GAP else " (!)")
    print(cells, file=sys.stderr)
    return cells


def main() -> None:
    options = parse_options()
    print(tabulate([line(name, options) for name in options.models], "keys", "github", disable_numparse=True))
    print(
        "\nESS is the smallest bulk ESS of the coefficients, sigma and the group covariances. The gap is between the "
        f"two packages' posterior means, in Monte Carlo standard errors.\n\nHardware: {describe_hardware()}."
    )


if __name__ == "__main__":
    main()
