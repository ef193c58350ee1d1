"""How time and memory grow with the rows, and how near a large crossed fit comes to its floor."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg
from tabulate import tabulate

from benchmarks.jobs import REPEATS
from benchmarks.record import describe_hardware
from benchmarks.runners.timing import timed
from benchmarks.simulated import panel, ratings, sparse_ratings
from benchmarks.workloads import WORKLOADS
from lmerpy import lmer


def panel_line(rows: int) -> dict[str, Any]:
    data = panel(np.random.default_rng(0), rows, rows // 20)
    return _line(rows, lambda: lmer(WORKLOADS["panel"].formula, data).vcov())


def crossed_line(rows: int) -> dict[str, Any]:
    """The numbers of users and of films grow with the rows."""
    data = sparse_ratings(np.random.default_rng(0), rows, rows // 10, 3 * rows // 100)
    formula = WORKLOADS["ratings_sparse"].formula
    return _line(rows, lambda: lmer(formula, data, REML=False, control={"solver": "iterative"}).vcov())


def _line(rows: int, fit: Callable[[], Any]) -> dict[str, Any]:
    result = timed(fit, REPEATS)
    seconds = result["seconds"]
    return {"rows": rows, "seconds": seconds, "ns a row": 1e9 * seconds / rows, "peak MB": result["peak_mb"]}


def ratings_line() -> str:
    """The Schur complement that is left after the users has a row for each film."""
    data = ratings(np.random.default_rng(0))
    films = data["film"].nunique()
    matrix = np.asfortranarray(np.eye(films) + 1.0)
    floor = timed(partial(linalg.cholesky, matrix, lower=True, check_finite=False), REPEATS)["seconds"]
    seconds = timed(lambda: lmer(WORKLOADS["ratings"].formula, data).vcov(), REPEATS)["seconds"]
    return (
        f"ratings: {seconds:.3g} s, or {seconds / floor:.1f} dense Cholesky factors of order {films} ({floor:.3g} s)."
    )


def main() -> None:
    for name, line in {"panel": panel_line, "ratings_sparse": crossed_line}.items():
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # so that each has a peak of its own
            lines = list(pool.map(line, [100_000, 1_000_000, 10_000_000]))
        table = tabulate(lines, "keys", "github", floatfmt=("", ".3g", ".0f", ".0f"), intfmt=",")
        print(f"{name}:\n\n{table}\n")
    print(f"{ratings_line()}\n\nHardware: {describe_hardware()}.")


if __name__ == "__main__":
    main()
