"""How far the iterative solver is from the exact one, on designs that both can fit."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from tabulate import tabulate

import lmerpy as lp
from lmerpy.models.criterion_error import criterion_error

CROSSED = "~ x + (1 | user) + (1 | film)"


def with_responses(rng: np.random.Generator, user: np.ndarray, film: np.ndarray, sd: float) -> pd.DataFrame:
    x = rng.normal(size=len(user))
    eta = 0.1 * x + rng.normal(0, sd, user.max() + 1)[user] + rng.normal(0, sd, film.max() + 1)[film]
    liked = rng.logistic(size=len(x)) < 2 * eta
    return pd.DataFrame({"y": rng.normal(eta), "liked": liked, "x": x, "user": user, "film": film})


def ratings(rows: int, users: int, films: int, exponent: float) -> pd.DataFrame:
    """A film's popularity falls with its rank to the power `exponent`."""
    rng = np.random.default_rng(0)
    popularity = np.arange(10.0, films + 10) ** -exponent
    film = rng.choice(films, rows, p=popularity / popularity.sum())
    return with_responses(rng, rng.integers(users, size=rows), film, 0.5)


def nearly_nested(users: int, films: int, sd: float) -> pd.DataFrame:
    """Each user rates one film three times, but changes to another with a chance of a tenth each time."""
    rng = np.random.default_rng(0)
    path = [rng.integers(films, size=users)]
    for _ in range(2):
        path.append(np.where(rng.random(users) < 0.1, rng.integers(films, size=users), path[-1]))
    return with_responses(rng, np.tile(np.arange(users), 3), np.concatenate(path), sd)


def with_raters(data: pd.DataFrame, raters: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    rater = rng.integers(raters, size=len(data))
    return data.assign(rater=rater, y=data["y"] + rng.normal(size=raters)[rater])


def compared(name: str, fitter: Callable[..., Any]) -> dict[str, Any]:
    iterative, exact = (fitter(control={"solver": solver}) for solver in ("iterative", "cholesky"))
    sds, exact_sds = (fit.VarCorr().to_frame()["sdcor"] for fit in (iterative, exact))
    error = criterion_error(iterative)
    return {
        "design": name,
        "coefficients, in SEs": np.max(np.abs(iterative.fixef() - exact.fixef()) / np.sqrt(np.diag(exact.vcov()))),
        "SDs, %": 100 * np.max(np.abs(sds / exact_sds - 1)),
        "stated error": error,
        "deviance, in stated errors": 2 * abs(iterative.logLik() - exact.logLik()) / error,
    }


def main() -> int:
    linear = partial(lp.lmer, f"y {CROSSED}")
    binary = partial(lp.glmer, f"liked {CROSSED}", family="binomial")
    designs: dict[str, Callable[..., Any]] = {
        "InstEval": partial(lp.lmer, "y ~ service + (1 | s) + (1 | d) + (1 | dept)", lp.load_dataset("InstEval")),
        "1,000,000 ratings, 6,040 by 3,706": partial(linear, ratings(1_000_000, 6040, 3706, 0.5)),
        "power law, 200,000 ratings, 20,000 by 20,000": partial(linear, ratings(200_000, 20_000, 20_000, 1)),
        "binary, 100,000 ratings, 10,000 by 3,000": partial(binary, ratings(100_000, 10_000, 3000, 1)),
        "nearly nested, 100,000 in 10,000, SDs 1": partial(linear, nearly_nested(100_000, 10_000, 1)),
        "nearly nested, 100,000 in 10,000, SDs 10": partial(linear, nearly_nested(100_000, 10_000, 10)),
        "the same, with 25 crossed raters": partial(
            lp.lmer, f"y {CROSSED} + (1 | rater)", with_raters(nearly_nested(100_000, 10_000, 10), 25)
        ),
    }
    table = pd.DataFrame([compared(name, fitter) for name, fitter in designs.items()]).set_index("design")
    print(tabulate(table, "keys", "github", floatfmt=".2g"))
    return int(not (table < [0.02, 0.5, 0.1, 3]).all(axis=None))


if __name__ == "__main__":
    sys.exit(main())
