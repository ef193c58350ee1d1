"""The random effects of each group: `ranef` and `coef`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import views
from lmerpy.arrays import Floats
from lmerpy.boundary import public
from lmerpy.design.design import Design
from lmerpy.design.predictor_choice import chosen_predictors, every_predictor, of_component
from lmerpy.errors import suggestion
from lmerpy.models.accessors import fixef
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.recoding import in_fixed_coding


class ByName(views.ShownAsHtml, Mapping[str, pd.DataFrame]):
    """Data frames by the name of their grouping."""

    def __init__(self, frames: Mapping[str, pd.DataFrame]) -> None:
        self._frames = dict(frames)

    def _check_name(self, name: str) -> None:
        if name not in self._frames:
            raise KeyError(f"There is no grouping {name!r}. {suggestion(name, self._frames)}")

    def __getitem__(self, name: str) -> pd.DataFrame:
        self._check_name(name)
        return self._frames[name].copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self._frames)

    def __len__(self) -> int:
        return len(self._frames)

    def __repr__(self) -> str:
        return "\n\n".join(f"${name}\n{frame.rename_axis(None)!r}" for name, frame in self._frames.items())

    def to_frame(self) -> pd.DataFrame:
        """One row for each effect of each group: `grpvar`, `term`, `grp` and `condval`."""
        if not self._frames:
            return pd.DataFrame(columns=["grpvar", "term", "grp", "condval"])
        parts = []
        for name, frame in self._frames.items():
            columns = {
                "grpvar": name,
                "term": frame.columns.repeat(len(frame)),
                "grp": np.tile(frame.index, frame.shape[1]),
                "condval": frame.to_numpy().T.ravel(),
            }
            parts.append(pd.DataFrame(columns))
        return pd.concat(parts, ignore_index=True)


class RandomEffects(ByName):
    """The conditional modes, from `ranef`: a frame for each grouping, by its name."""

    def __init__(
        self, frames: Mapping[str, pd.DataFrame], covariances: Callable[[str], Floats], shown: Mapping[str, list[int]]
    ) -> None:
        super().__init__(frames)
        self._covariances = covariances
        self._shown = shown  # the frames' columns, among those of the covariances

    @public
    def condVar(self, name: str) -> Floats:
        """(levels, k, k): the conditional covariance of each group's effects.

        >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
        >>> ranef(fit).condVar("Subject")[0].round().tolist()
        [[146.0, -21.0], [-21.0, 5.0]]
        """
        self._check_name(name)
        shown = self._shown[name]
        return self._covariances(name)[:, shown][:, :, shown]

    def to_frame(self) -> pd.DataFrame:
        """One row for each effect of each group: `grpvar`, `term`, `grp`, `condval` and `condsd`."""
        variances = [np.einsum("gii->ig", self.condVar(name)).ravel() for name in self]
        return super().to_frame().assign(condsd=np.sqrt(np.maximum(np.concatenate([[], *variances]), 0)))

    @public
    def dotplot(self, group: str | None = None, *, level: float = 0.95, ax: Any = None) -> Any:
        """Each group's effects with their intervals; see `dotplot`."""
        return views.plot(self, group, level=level, ax=ax)

    plot = dotplot

    @public
    def qqmath(self, group: str | None = None, *, level: float = 0.95, ax: Any = None) -> Any:
        """A normal Q-Q plot of the effects; see `qqmath`."""
        return views.qqmath(self, group, level=level, ax=ax)


def frames_by_grouping(design: Design, effects: list[Floats]) -> dict[str, pd.DataFrame]:
    """Each term's effects (k, G) as one frame for each grouping."""
    frames = {}
    for name, grouping in design.groupings.items():
        places = [place for place, term in enumerate(design.terms) if term.grouping is grouping]
        columns = [column for place in places for column in design.terms[place].names]
        frames[name] = pd.DataFrame(np.vstack([effects[place] for place in places]).T, grouping.levels, columns)
    return frames


def effects_of_component(
    design: Design, effects: list[Floats], covariances: Callable[[str], Floats], component: str
) -> RandomEffects:
    """From each term's effects (k, G), and a function that gives the covariances (G, k, k) of all of a grouping's."""
    chosen_predictors(design, component)
    frames = {}
    shown = {}
    for name, frame in frames_by_grouping(design, effects).items():
        predictors = np.concatenate([term.predictors for term in design.terms if term.grouping.name == name])
        places, columns = of_component(design, component, predictors, list(frame.columns))
        if places:
            frames[name] = frame.iloc[:, places].set_axis(columns, axis=1)
            shown[name] = places
    return RandomEffects(frames, covariances, shown)


@generic
def ranef(fit: LikelihoodFit, condVar: bool = True, *, component: str = "cond") -> RandomEffects:
    """The conditional modes: for each grouping, a frame indexed by level.

    Conditional variances are computed when `.to_frame()` or `.condVar(name)` asks, whatever `condVar` says.
    `component` is as in `fixef`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> ranef(fit)["Subject"].loc["308"].round(2).tolist()
    [2.26, 9.2]
    """
    return effects_of_component(fit.design, fit.effects, _ConditionalCovariances(fit), component)


class _ConditionalCovariances:
    """From a grouping's name to (G, k, k). A class, since a closure could not be pickled."""

    def __init__(self, fit: LikelihoodFit) -> None:
        self.fit = fit

    def __call__(self, name: str) -> Floats:
        fit = self.fit
        factor = list(self.fit.design.groupings).index(name)
        blocks = fit.solution.cholesky.group_variances(factor)[0]
        return fit.basis.factor_blocks(factor, blocks) * fit.effects_unit**2


@generic
def coef(fit: Fit, *, component: str = "cond") -> Any:
    """Each group's coefficients, the fixed effects plus its own: for each grouping, a frame indexed by level.

    The effects of a factor under `||` are first put into the coding of the fixed effects.
    For `lm` and `glm` it is a Series, for `lmList` one frame, and for a summary its table of fixed effects.
    `component` is as in `fixef`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> coef(fit)["Subject"].loc["308"].round(1).tolist()
    [253.7, 19.7]
    """
    design = fit.design
    if not design.terms and isinstance(fit, LikelihoodFit):
        return fixef(fit, add_dropped=True, component=component)
    fixed = fixef(fit, component=every_predictor(design))  # type: ignore[arg-type]
    if not design.terms:
        return _only(design, component, fixed)
    modes = {}
    for name, frame in ranef(fit, component="all").items():  # type: ignore[arg-type]
        modes[name] = in_fixed_coding(design, frame, name, pd.Index([*fixed.index, "(Intercept)"]))
    only_random = {column: None for frame in modes.values() for column in frame.columns if column not in fixed}
    fixed = fixed.reindex([*only_random, *fixed.index], fill_value=0.0)
    frames = {}
    for name in ranef(fit, component=component):  # type: ignore[arg-type]
        totals = modes[name].reindex(columns=fixed.index, fill_value=0.0) + fixed
        frames[name] = _only(design, component, totals.T).T
    return ByName(frames)


def _only(design: Design, component: str, table: Any) -> Any:
    """The component's rows of a Series or frame that is indexed by the names of fixed or random effects."""
    fed = dict(zip(design.fixed.names, design.fixed.predictors, strict=True))
    for term in design.terms:
        fed |= zip(term.names, term.predictors, strict=True)
    predictors = np.array([fed.get(name, 0) for name in table.index], dtype=np.intp)  # thresholds are no columns
    places, names = of_component(design, component, predictors, list(table.index))
    return table.iloc[places].set_axis(names)
