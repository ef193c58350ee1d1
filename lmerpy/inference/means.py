"""The result of `emmeans` and `emtrends`: a table of estimates, and contrasts among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from lmerpy import views
from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, choose, flag, probability, suggestion
from lmerpy.families.links import Link
from lmerpy.inference.comparisons import Comparisons, alike_parts, groups_of
from lmerpy.inference.grouped_table import GroupedTable
from lmerpy.inference.multiplicity import adjustment_name
from lmerpy.inference.scales import DifferenceScale, Scale, bias_adjusted
from lmerpy.inference.specs import name_list
from lmerpy.inference.table_requests import Request
from lmerpy.models.fit import LikelihoodFit

NO_RESPONSE = (
    "NOTE: Some means on the {} scale are those of no possible response, and are not shown. "
    "Use type='link' to see them."
)
IN_INTERACTIONS = "NOTE: Results may be misleading due to involvement in interactions"
AVERAGED_OVER = "Results are averaged over the levels of: "
STRAY_SIGMA = "sigma= belongs to the adjustment for bias. Pass bias_adjust=True too."
NO_WAY_BACK_FOR_SLOPES = "A slope cannot be back-transformed. Pass regrid='response' to emtrends()."


class Contrasted(NamedTuple):
    """What sets contrasts apart from means."""

    are_differences: bool  # the coefficients of the means sum to zero
    pairs_within: frozenset[str] | None  # the `by` variables, if each group has all pairs
    ratio_notes: tuple[str, ...]
    magnitudes: Floats  # as the rows, but sums of their terms' absolute values, which bound the rounding errors


@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans(views.ShownAsHtml):
    """Means or trends, from `emmeans` or `emtrends`. `means["SE"]` is a column of `to_frame()`."""

    fit: LikelihoodFit | BayesFit
    cells: pd.DataFrame
    by: tuple[str, ...]
    rows: Floats  # a vector for each cell, such that a contrast of the vectors stands for that of the estimates
    column: str
    level: float
    scale: Scale | None
    on_response: bool
    notes: tuple[str, ...]
    accuracy: float = 0.0  # of `rows`, relative; numerical derivatives have less than floats do
    adjust: str = "none"
    is_trend: bool = False
    subject: str = ""  # the parameter that they describe, unless that is the response's mean
    contrasted: Contrasted | None = None

    # What a subclass supplies.

    def table(self, request: Request) -> GroupedTable:
        raise NotImplementedError

    def joint_table(self, request: Request) -> GroupedTable:
        """A test for each `by` group that all its estimates are at the null."""
        raise NotImplementedError

    def central_intervals(self) -> Floats:
        """(3, cells): the estimates, and the ends of unadjusted intervals with equal tails, on the model's scale."""
        raise NotImplementedError

    def linked(self, link: Link) -> Self:
        """The means, each put through `link`."""
        raise NotImplementedError

    def unlinked(self, scale: Scale) -> Self:
        """The means, each taken back from `scale`."""
        raise NotImplementedError

    def standardised(self, sigma: Any, edf: Any) -> GroupedTable:
        """The estimates over an SD, which has `edf` degrees of freedom."""
        raise NotImplementedError

    def adjustment(self, adjust: str | None, default: str) -> str:
        """The adjustment to apply when `adjust` was asked for."""
        return default if adjust is None else adjustment_name(adjust)

    # Tables.

    @cached_property
    @public
    def grouped_table(self) -> GroupedTable:
        return self.table(Request())

    def to_frame(self) -> pd.DataFrame:
        """The estimates with their intervals. Those that cannot be estimated are NaN."""
        return self.grouped_table.to_frame()

    def __getitem__(self, column: str) -> pd.Series:
        return self.to_frame()[column]

    def __repr__(self) -> str:
        return repr(self.grouped_table)

    @property
    def scale_name(self) -> str | None:
        if self.scale is None:
            return None
        are_differences = self.contrasted is not None and self.contrasted.are_differences
        return "log odds ratio" if self.scale.name == "logit" and are_differences else self.scale.name

    @property
    def way_back(self) -> Scale | DifferenceScale | None:
        """From the scale of `rows` to that of the table, if they differ."""
        if self.scale is None or not self.on_response:
            return None
        if self.contrasted is None:
            return self.scale
        return self.scale.of_differences if self.contrasted.are_differences else None

    @property
    def transformation_notes(self) -> list[str]:
        """On what the back-transformed estimates are."""
        back = self.way_back
        if self.contrasted is None and isinstance(back, Scale):
            return back.notes
        if self.contrasted is None:
            is_waiting = self.scale is not None and self.scale.bias_sd
            return (
                ["NOTE: The adjustment for bias applies only under type='response' or regrid()"] if is_waiting else []
            )
        notes = list(self.contrasted.ratio_notes) if isinstance(back, DifferenceScale) and back.is_ratio else []
        if self.scale is not None and self.scale.bias_sd:
            notes.append("NOTE: These contrasts are not adjusted for bias. For those that are, regrid() the means.")
        return notes

    @public
    def update(self, **changes: Any) -> Self:
        """The same estimates, with another `by` ([] or None for no groups), `adjust`, `level` or `type`.

        `bias_adjust` and `sigma` are as in `emmeans`.

        >>> means = emmeans(lmer("score ~ Machine + (1 | Worker/Machine)", load_dataset("Machines")), "Machine")
        >>> means.update(level=0.5)["lower.CL"].round(2).tolist()
        [50.6, 58.57, 64.52]
        """
        means = self._with_bias(changes.pop("bias_adjust", None), changes.pop("sigma", None))
        for name, value in changes.items():
            if name == "by":
                means = replace(means, by=tuple(name_list("by", value)))
                groups_of(means.cells, means.by)  # refuses unknown names
            elif name == "adjust":
                means = replace(means, adjust=self.adjustment(value, self.adjust))
            elif name == "level":
                means = replace(means, level=self.level if value is None else probability("level", value))
            elif name == "type":
                means = means._on_scale(choose("type", value, ["link", "response"]) == "response")
            else:
                known = ["by", "adjust", "level", "type", "bias_adjust", "sigma"]
                raise ArgumentError(f"There is no option {name!r} here. {suggestion(name, known)}")
        return means

    def _with_bias(self, bias_adjust: Any, sigma: Any) -> Self:
        if bias_adjust is not None and flag("bias_adjust", bias_adjust):
            if self.contrasted is not None or self.is_trend:
                raise ArgumentError("bias_adjust is for means. Adjust those, regrid() them, and contrast the result.")
            return replace(self, scale=bias_adjusted(self.scale, sigma))
        if sigma is not None:
            raise ArgumentError(STRAY_SIGMA)
        if bias_adjust is None or self.scale is None:
            return self
        return replace(self, scale=replace(self.scale, bias_sd=0.0))

    def _on_scale(self, on_response: bool) -> Self:
        if self.scale is None or on_response == self.on_response:
            return self
        if self.contrasted is not None:
            raise ArgumentError("Contrasts keep the scale of their means. Pass type= to emmeans(), or regrid() them.")
        if self.is_trend:
            raise ArgumentError(NO_WAY_BACK_FOR_SLOPES)
        return replace(self, scale=self.scale.inverted() if on_response else self.scale, on_response=on_response)

    @public
    def summary(
        self, infer: Any = (True, False), *, null: Any = 0, side: Any = "two-sided", delta: float = 0, **changes: Any
    ) -> GroupedTable:
        """The table. `infer=True` adds tests, and a pair such as (False, True) chooses intervals and tests.

        null, side, delta: as in `test`.
        changes: as in `update`.

        >>> means = emmeans(lmer("score ~ Machine + (1 | Worker/Machine)", load_dataset("Machines")), "Machine")
        >>> means.summary(infer=True, null=60)["p.value"].round(3).tolist()
        [0.014, 0.9, 0.034]
        """
        return self.update(**changes).table(Request.read(len(self.cells), infer, null, side, delta))

    @public
    def test(
        self,
        null: Any = 0,
        side: Any = "two-sided",
        adjust: str | None = None,
        *,
        delta: float = 0,
        joint: bool = False,
        **changes: Any,
    ) -> GroupedTable:
        """The table with a test of each estimate. A Bayesian fit gives posterior probabilities instead.

        null: the value to test against, or one for each row. It is on the model's scale, as `delta` is.
        side: "two-sided", or ">" or "<" for the alternative. The intervals then have one end too.
        adjust: as in `contrast`, within each `by` group. Means and trends are not adjusted by default.
        delta: tests equivalence, that an estimate is within `delta` of `null`; with a `side`, noninferiority.
        joint: one test for each `by` group, that all its estimates equal `null`.
        changes: as in `update`.

        >>> fit = lmer("distance ~ age * Sex + (1 | Subject)", load_dataset("Orthodont"))
        >>> emtrends(fit, "Sex", var="age").test(null=0.5, side=">")["p.value"].round(4).tolist()
        [0.0002, 0.5863]
        """
        request = Request.read(len(self.cells), True, null, side, delta)
        if not flag("joint", joint):
            return self.update(adjust=adjust, **changes).table(request)
        if request.side or request.delta or adjust is not None:
            raise ArgumentError("A joint test has no side, delta or adjustment. Leave them out.")
        return self.update(**changes).joint_table(request)

    # Contrasts.

    @public
    def contrast(
        self,
        method: str | Mapping[str, Any] | pd.DataFrame = "eff",
        adjust: str | None = None,
        by: str | Sequence[str] | None = None,
        *,
        interaction: Any = False,
        simple: str | Sequence[str] | None = None,
        ref: Any = None,
        level: float | None = None,
        type: str | None = None,
    ) -> "Contrasts":
        """Contrasts within each `by` group, with tests and intervals adjusted within it.

        method: "pairwise", "revpairwise", "consec", "trt.vs.ctrl" (against the level `ref`, or else the
            first), "eff", "poly", "opoly", or a dict from names to coefficients. These are a list in the order of
            the means, or a dict or Series that is matched to them by its labels. A data frame holds several.
        adjust: "tukey", "mvt", "scheffe", "holm", "bonferroni", "sidak", "fdr", "dunnettx" or "none"; by default the
            method's own. A Bayesian fit has no tests, and so takes none.
        by: by default the groups of the means; [] for none.
        simple: the variables to compare, within the levels of all others. It takes the place of `by`.
        interaction: contrasts of contrasts, by one method for all variables, or a list or a dict by variable of one
            for each. Each may be coefficients of your own. True takes `method`. They are not adjusted by default.
        level, type: as in `emmeans`; by default those of the means.

        >>> means = emmeans(lmer("score ~ Machine + (1 | Worker/Machine)", load_dataset("Machines")), "Machine")
        >>> means.contrast({"A - others": [1, -0.5, -0.5]})["estimate"].round(2).tolist()
        [-10.94]
        """
        by = self._groups_for(by, simple)
        has_default_method = isinstance(method, str) and method == "eff"
        if interaction is False:
            family_of = partial(Comparisons.among, method=method, by=by, ref=ref)
        elif ref is not None or not (interaction is True or has_default_method):
            raise ArgumentError("Name the methods in interaction= alone, without method= or ref=.")
        else:
            family_of = partial(Comparisons.crossed, methods=method if interaction is True else interaction, by=by)
        families = [family_of(self.cells.iloc[part]).at(part) for part in alike_parts(self.cells, by)]
        contrasts = (self if type is None else self.update(type=type))._contrasts(families)
        return Contrasts.shown(contrasts.update(adjust=self.adjustment(adjust, families[0].adjust), level=level))

    def _groups_for(self, by: Any, simple: Any) -> list[str]:
        if simple is None:
            return name_list("by", self.by if by is None else by)
        if by is not None:
            raise ArgumentError("simple= makes by= of all other variables. Give only one of the two.")
        compared = name_list("simple", simple)
        for name in compared:
            if name not in self.cells:
                raise ArgumentError(f"simple={name!r} is not a variable of this table. {suggestion(name, self.cells)}")
        return [name for name in self.cells if name not in compared]

    def _contrasts(self, families: Sequence[Comparisons]) -> Self:
        earlier = self.contrasted
        sizes = np.abs(self.rows) if earlier is None else earlier.magnitudes
        width = self.rows.shape[1]
        rows = np.vstack([family.of(self.rows).reshape(-1, width) for family in families])
        magnitudes = np.vstack([family.magnitudes(sizes).reshape(-1, width) for family in families])
        if earlier is None:
            are_differences = all(family.are_differences for family in families)
            ratio_notes = tuple(dict.fromkeys(note for family in families for note in family.ratio_notes))
        else:
            are_differences = earlier.are_differences
            ratio_notes = ("Each ratio is a product of the earlier ones, raised to the contrast's coefficients",)
        contrasted = Contrasted(are_differences, None, ratio_notes, magnitudes)
        back = replace(self, contrasted=contrasted).way_back
        are_ratios = isinstance(back, DifferenceScale) and back.is_ratio
        labels = [family.labels(are_ratios, renames_groups=earlier is None) for family in families]
        cells = pd.concat(labels, ignore_index=True)
        by = tuple(cells.columns[families[0].names.shape[1] :])
        if families[0].adjust == "tukey":
            contrasted = contrasted._replace(pairs_within=frozenset(by))
        return replace(self, cells=cells, by=by, rows=rows, column="estimate", contrasted=contrasted)

    @public
    def pairs(
        self,
        adjust: str | None = None,
        by: str | Sequence[str] | None = None,
        reverse: bool = False,
        *,
        simple: str | Sequence[str] | None = None,
        level: float | None = None,
        type: str | None = None,
    ) -> "Contrasts":
        """All pairwise comparisons, each the earlier level less the later unless `reverse`. See `contrast`.

        A likelihood fit's are adjusted by Tukey's method, unless `adjust` names another.

        >>> means = emmeans(lmer("score ~ Machine + (1 | Worker/Machine)", load_dataset("Machines")), "Machine")
        >>> means.pairs()["estimate"].round(2).tolist()
        [-7.97, -13.92, -5.95]
        """
        method = "revpairwise" if flag("reverse", reverse) else "pairwise"
        return self.contrast(method, adjust, by, simple=simple, level=level, type=type)

    @public
    def plot(self, *, ax: Any = None) -> Any:
        """The estimates with their intervals."""
        return views.plot(self, ax=ax)


class Contrasts(GroupedTable):
    """A data frame of contrasts. It can be tested, regrouped and contrasted again, as `MarginalMeans` can."""

    _metadata = [*GroupedTable._metadata, "source"]  # noqa: RUF012
    source: MarginalMeans

    @classmethod
    def shown(cls, source: MarginalMeans) -> "Contrasts":
        table = source.grouped_table
        contrasts = cls(table)
        for name in GroupedTable._metadata:
            setattr(contrasts, name, getattr(table, name))
        contrasts.source = source
        return contrasts

    def contrast(self, *args: Any, **options: Any) -> "Contrasts":
        """Contrasts of these contrasts. See `MarginalMeans.contrast`."""
        return self.source.contrast(*args, **options)

    def pairs(self, *args: Any, **options: Any) -> "Contrasts":
        """Differences between these contrasts. See `MarginalMeans.pairs`."""
        return self.source.pairs(*args, **options)

    def test(self, *args: Any, **options: Any) -> GroupedTable:
        """Tests against any null, one-sided or joint. See `MarginalMeans.test`."""
        return self.source.test(*args, **options)

    def update(self, **changes: Any) -> "Contrasts":  # type: ignore[override]
        """The same contrasts, with another `by` ([] or None for one family of all), `adjust` or `level`."""
        return Contrasts.shown(self.source.update(**changes))


class MeansAndContrasts(NamedTuple):
    """The answer to specs with a left side, such as "pairwise ~ a"."""

    emmeans: MarginalMeans
    contrasts: Contrasts

    def __repr__(self) -> str:
        return f"$emmeans\n{self.emmeans!r}\n\n$contrasts\n{self.contrasts!r}"

    @public
    def plot(self, *, ax: Any = None) -> Any:
        """The means with their intervals."""
        return views.plot(self, ax=ax)

    @public
    def _repr_html_(self) -> str:
        return views.html(self)
