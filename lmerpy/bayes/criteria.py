"""The expected log predictive density of new rows (Vehtari, Gelman and Gabry 2017, Stat. Comput. 27, 1413-1432)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import text, views
from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.observations import Observations
from lmerpy.bayes.psis import largest_good_k
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, counted, listing

_LARGEST_P_WAIC = 0.4
_MOST_REFITS = 10  # beyond which 10-fold cross-validation is the cheaper remedy
_DEVIANCE_NAMES = {"loo": "looic", "waic": "waic", "kfold": "kfoldic"}


@dataclass(frozen=True, eq=False, repr=False)
class Criterion(views.ShownAsHtml):
    """The result of `loo`, `waic` or `kfold`.

    `pointwise` has each row's `elpd` and effective number of parameters `p`. LOO adds its `pareto_k`, and with
    `k_threshold` whether it was `refitted`. K-fold adds its `fold`.
    """

    kind: str  # loo, waic or kfold
    pointwise: pd.DataFrame
    draws: int
    observed: Observations
    group: str | None = None  # the column whose groups were held out whole
    group_codes: Ints | None = None  # (n,)

    def by_unit(self, values: Floats) -> Floats:
        """Values (n,) summed within the units that were held out, which are taken to be independent."""
        return values if self.group_codes is None else np.bincount(self.group_codes, values).astype(np.float64)

    def total_and_error(self, values: Floats) -> tuple[float, float]:
        sums = self.by_unit(values)
        return float(sums.sum()), float(np.sqrt(len(sums) * sums.var(ddof=1)))

    @property
    def elpd(self) -> float:
        """The expected log predictive density. Higher is better."""
        return float(self.pointwise["elpd"].to_numpy().sum())

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return self.total_and_error(self.pointwise["elpd"].to_numpy())[1]

    @property
    def p(self) -> float:
        """The effective number of parameters."""
        return float(self.pointwise["p"].to_numpy().sum())

    @property
    def pareto_k(self) -> pd.Series:
        """For each row, how heavy the tail of its importance weights is."""
        if self.kind != "loo":
            raise AttributeError(f"{self.kind}() gives no Pareto k. Use loo().")
        return self.pointwise["pareto_k"].copy()

    @property
    def largest_good_k(self) -> float:
        return largest_good_k(self.draws)

    @property
    def refitted(self) -> pd.Series:
        """For each row, whether `loo` refitted the model without it."""
        return self.pointwise.get("refitted", pd.Series(False, self.pointwise.index))

    @property
    def doubts(self) -> str | None:
        """Why the estimate may be wrong, and what to do about it."""
        if self.kind == "loo":
            return self._doubts_of_loo()
        rows = self.pointwise.index[self.pointwise["p"] > _LARGEST_P_WAIC]
        if self.kind == "kfold" or rows.empty:
            return None
        return (
            f"p_waic exceeds {_LARGEST_P_WAIC} in {counted(len(rows), 'row')} ({listing(rows)}), so elpd_waic may be "
            "too high. Try loo()."
        )

    def _doubts_of_loo(self) -> str | None:
        is_settled = (self.pareto_k.to_numpy() <= self.largest_good_k) | self.refitted.to_numpy()
        rows = self.pointwise.index[~is_settled]
        if rows.empty:
            return None
        threshold = np.floor(100 * self.largest_good_k + 1e-9) / 100
        remedy = f"loo(fit, k_threshold={threshold:g}) computes their terms exactly, with one more fit for each"
        if len(rows) > _MOST_REFITS:
            remedy = "kfold(fit) needs no such approximation"
        return (
            f"Pareto k exceeds {threshold:g} in {counted(len(rows), 'row')} ({listing(rows)}), so elpd_loo "
            f"may be too high. Keep these rows: it is the approximation that fails there, and {remedy}."
        )

    def to_frame(self) -> pd.DataFrame:
        """The estimates with their standard errors."""
        p = self.total_and_error(self.pointwise["p"].to_numpy())
        rows = [(self.elpd, self.se), p, (-2 * self.elpd, 2 * self.se)]
        names = [f"elpd_{self.kind}", f"p_{self.kind}", _DEVIANCE_NAMES[self.kind]]
        return pd.DataFrame(rows, names, ["Estimate", "SE"])

    @public
    def plot(self, *, ax: Any = None) -> Any:
        """Each row's Pareto k, with the labels of the highest."""
        return views.plot(self, ax=ax)

    @property
    def heading(self) -> str:
        if self.kind != "kfold":
            return f"Computed from {self.draws} by {len(self.pointwise)} log-likelihood matrix."
        whole = "" if self.group is None else f", holding out whole levels of {self.group}"
        return f"Based on {self.pointwise['fold'].nunique()}-fold cross-validation{whole}."

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.refitted.any():
            notes.append(f"Computed exactly, by refitting, for {counted(int(self.refitted.sum()), 'row')}.")
        if self.doubts:
            notes.append(self.doubts)
        elif self.kind == "loo":
            others = "other " if self.refitted.any() else ""
            notes.append(f"All {others}Pareto k estimates are good (k < {self.largest_good_k:.2g}).")
        return notes

    def __repr__(self) -> str:
        table = self.to_frame()
        blocks = [self.heading, text.grid(list(table.index), [(name, _decimals(table[name])) for name in table])]
        if self.kind == "loo" and self.doubts:
            counts = count_pareto_k(self)
            shares = [f"{share:.1%}" for share in counts["Proportion"]]
            shown = text.grid(list(counts.index), [("Count", list(map(str, counts["Count"]))), ("Pct.", shares)])
            blocks.append(f"Pareto k diagnostic values:\n{shown}")
        return "\n\n".join([*blocks, *self.notes])


def _decimals(values: pd.Series) -> list[str]:
    return [f"{value:.1f}" for value in values]


def count_pareto_k(criterion: Criterion) -> pd.DataFrame:
    """How many rows have a good, a bad and a very bad k, and how many were refitted instead."""
    if criterion.kind != "loo":
        raise ArgumentError(f"{criterion.kind}() gives no Pareto k. Use loo().")
    is_refitted = criterion.refitted.to_numpy()
    k = criterion.pareto_k.to_numpy()[~is_refitted]
    bound = criterion.largest_good_k
    counts = {
        f"(-Inf, {bound:.2g}] (good)": np.sum(k <= bound),
        f"({bound:.2g}, 1] (bad)": np.sum((k > bound) & (k <= 1)),
        "(1, Inf) (very bad)": np.sum(~(k <= 1)),
    }
    if is_refitted.any():
        counts["(refitted)"] = is_refitted.sum()
    table = pd.DataFrame({"Count": counts})
    return table.assign(Proportion=table["Count"] / len(is_refitted))
