"""`anova`, `contest` and `KRmodcomp`: tests of terms, of any linear hypothesis, and between models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError, choose, flag, probability, suggestion
from lmerpy.inference.coefficients import named_columns
from lmerpy.inference.degrees import WaldTests, ddf_name, wald_tests
from lmerpy.inference.hypotheses import term_hypotheses
from lmerpy.inference.likelihood_ratio import compare_models, smaller_model
from lmerpy.models import checks
from lmerpy.models.accessors import model_names
from lmerpy.models.fit import LikelihoodFit, method
from lmerpy.text import Printed

_NUMERALS = ("I", "II", "III")


@method
def anova(
    fit: LikelihoodFit,
    *others: LikelihoodFit,
    type: int | str | None = None,
    ddf: str = "Satterthwaite",
    names: Sequence[str] | None = None,
    refit: bool = True,
    test: str = "Chisq",
) -> Printed:
    """For one fit, a test of each fixed term. For several, likelihood-ratio tests, smallest model first.

    type: 1 (each term after the earlier ones), 2 (after all that do not contain it) or 3 (after all,
        whatever the contrasts). The default is 3, and as in R 1 for `lm`.
    ddf: "Satterthwaite", "Kenward-Roger", or "lme4" for sequential sums of squares without p-values.
        A generalised model gets Wald chi-square tests.
    names, refit: for several fits, the rows' labels, and whether REML fits are refitted by ML.
    test: R's name for the test between models, which is always "Chisq" (or "LRT") but "F" for `lm` fits.

    >>> sleep = load_dataset("sleepstudy")
    >>> small = lmer("Reaction ~ Days + (1 | Subject)", sleep)
    >>> large = lmer("Reaction ~ Days + (Days | Subject)", sleep)
    >>> float(anova(small, large).loc["large", "Chisq"].round(3))
    42.139
    >>> anova(large).loc["Days", ["DenDF", "F value"]].round(2).tolist()
    [17.0, 45.85]
    """
    fits = (fit, *others)
    if choose("test", test, ["Chisq", "LRT", "F"]) == "F" and others and fit.fitter != "lm":
        raise ArgumentError("F tests compare lm fits. For lmer fits use KRmodcomp(), and else test='Chisq'.")
    if not others and ddf_name(ddf) == "lme4" and type not in (None, 1):
        raise ArgumentError("ddf='lme4' gives sequential sums of squares only. Leave out type, or ddf.")
    if not others:
        return _sums_of_squares(fit) if ddf_name(ddf) == "lme4" else _term_tests(fit, type, ddf)
    if type is not None or ddf_name(ddf) != "Satterthwaite":
        raise ArgumentError("type and ddf apply to one fit. For an F test between two, use KRmodcomp().")
    if names is not None and (isinstance(names, str) or len(names) != len(fits) or len(set(names)) != len(fits)):
        raise ArgumentError(f"names must be a list of {len(fits)} different names, one for each model.")
    return compare_models(fits, model_names(fits) if names is None else list(names), flag("refit", refit))


def joint_table(
    fit: LikelihoodFit, tests: WaldTests, hypotheses: Mapping[Any, Floats], null: Any = 0.0
) -> pd.DataFrame:
    results = [tests.jointly(rows, null) for rows in hypotheses.values()]
    statistic, df, p = (np.array([getattr(each, name)[0] for each in results]) for name in ("statistic", "df", "p"))
    rank = np.array([each.rank for each in results], dtype=int)
    if tests.name == "asymptotic" and np.isinf(tests.fixed_df):
        columns: dict[str, Any] = {"Chisq": statistic * rank, "Df": rank, "Pr(>Chisq)": p}
    else:
        mean_square = np.array([(each.statistic / each.scaling)[0] for each in results]) * fit.estimates.sigma[0] ** 2
        columns = {"Sum Sq": mean_square * rank, "Mean Sq": mean_square, "NumDF": rank, "DenDF": df}
        columns |= {"F value": statistic, "Pr(>F)": p}
    return pd.DataFrame(columns, list(hypotheses))


def _term_tests(fit: LikelihoodFit, type: int | str | None, ddf: str) -> Printed:
    spelt = choose("type", (1 if fit.fitter == "lm" else 3) if type is None else type, ["1", "2", "3", *_NUMERALS])
    kind, tests = _NUMERALS.index(spelt) + 1 if spelt in _NUMERALS else int(spelt), wald_tests(fit, ddf)
    table = joint_table(fit, tests, term_hypotheses(fit, kind, weighted=fit.fitter == "lm"))
    heading = f"Type {_NUMERALS[kind - 1]} Analysis of Variance Table"
    if tests.name != "asymptotic":
        heading += f" with {tests.name}'s method"
    elif "Chisq" in table:
        heading += " with Wald chi-square tests"
    notes = [note for note, _ in fit.diagnoses]
    if aliasing := checks.aliasing_note(fit):
        notes += [aliasing, "With empty cells, type III hypotheses depend on which cells are empty."][: 1 + (kind == 3)]
    return Printed.of(table, heading, notes)


def _sums_of_squares(fit: LikelihoodFit) -> Printed:
    """lme4's own table: generalised least squares, one term after another."""
    whitener = np.linalg.inv(fit.basis.to_coefficients @ fit.solution.conditional_root[0])
    squares = (np.asarray(np.linalg.qr(whitener, mode="r")) @ fit.beta) ** 2
    labels, owner = fit.design.fixed.terms.labels, fit.design.fixed.term_of_column[fit.basis.kept] + 1
    counts, sums = (np.bincount(owner, each, len(labels) + 1)[1:] for each in (None, squares))
    variance = fit.estimates.sigma[0] ** 2
    statistic = sums / counts / fit.effects_unit**2
    table = {
        "npar": counts,
        "Sum Sq": statistic * counts * variance,
        "Mean Sq": statistic * variance,
        "F value": statistic,
    }
    return Printed.of(pd.DataFrame(table, labels), "Analysis of Variance Table")


def hypothesis_rows(fit: LikelihoodFit, L: Any) -> tuple[Floats, list[Any]]:
    """Rows (m, p) and their labels, from numbers, or from weights by the coefficients' names."""
    every = list(fit.design.fixed.names)
    if isinstance(L, str) or (isinstance(L, list | tuple) and L and all(isinstance(each, str) for each in L)):
        names = [L] if isinstance(L, str) else list(L)
        L = pd.DataFrame(np.eye(len(names)), names, names)
    elif isinstance(L, Mapping | pd.Series):
        L = pd.DataFrame([dict(L)])
    labels = None
    if isinstance(L, pd.DataFrame) and not all(isinstance(name, int | np.integer) for name in L.columns):
        for name in L.columns.difference(every):
            raise ArgumentError(f"The model has no coefficient {name!r}. {suggestion(name, every)}")
        labels, L = list(L.index), L.reindex(columns=every).fillna(0.0)
    try:
        rows = np.atleast_2d(np.asarray(L, dtype=np.float64))
    except (TypeError, ValueError):
        rows = np.zeros((0, 0))
    if rows.ndim > 2 or rows.shape[1] not in (len(every), fit.basis.p) or not np.isfinite(rows).all() or not rows.any():
        raise ArgumentError(
            f"L must have rows of {fit.basis.p} finite numbers, not all zero, one for each coefficient; "
            "or give weights by name, as in {'b': 1, 'a': -1}."
        )
    if rows.shape[1] > fit.basis.p:
        kept, aliases = rows[:, fit.basis.kept], fit.basis.aliases
        if np.any(
            np.abs(kept @ aliases - rows)
            > 1e-7 * (np.abs(kept).sum(axis=1, keepdims=True) + np.abs(kept) @ np.abs(aliases))
        ):
            raise ArgumentError(f"L is not estimable. {checks.aliasing_note(fit)} Test only what the data determine.")
        rows = kept
    return rows, labels or list(range(len(rows)))


@method
def contest(
    fit: LikelihoodFit, L: Any, rhs: Any = 0.0, joint: bool = True, ddf: str = "Satterthwaite", level: float = 0.95
) -> pd.DataFrame:
    """Test L beta = rhs: all rows in one F test, or with `joint=False` each in a t test with its interval.

    L: rows of numbers, the names of coefficients, or a dict or frame of weights by name.
    rhs: the value of L beta under the null hypothesis: one number, or one for each row.
    ddf: "Satterthwaite" (Kuznetsova et al. 2017, J. Stat. Softw. 82(13)) or "Kenward-Roger".
    level: of the intervals.

    >>> fit = lmer("angle ~ recipe + temp + (1 | recipe:replicate)", load_dataset("cake"))
    >>> contest(fit, {"recipeB": 1, "recipeC": -1}, joint=False)[["Estimate", "df"]].round(3)
       Estimate    df
    0     0.044  42.0
    """
    (rows, labels), tests = hypothesis_rows(fit, L), wald_tests(fit, ddf)
    null = np.asarray(rhs)
    if null.dtype.kind not in "fi" or null.shape not in ((), (len(rows),)) or not np.isfinite(null).all():
        raise ArgumentError(f"rhs must be one number, or one for each of the {len(rows)} rows of L.")
    if flag("joint", joint):
        return joint_table(fit, tests, {0: rows}, null)
    results = tests.each(rows, null)
    margin = special.stdtrit(results.df, (1 + probability("level", level)) / 2) * results.error
    columns = list(named_columns(fit, tests, results).items())
    place = len(columns) - columns[-1][0].startswith("Pr")
    columns[place:place] = [("lower", results.estimate - margin), ("upper", results.estimate + margin)]
    return pd.DataFrame({name: values[0] for name, values in columns}, labels)


@method
def KRmodcomp(large: LikelihoodFit, small: LikelihoodFit | str) -> Printed:
    """Kenward-Roger's F test between two models that differ in their fixed effects only.

    small: a fit, or a change of formula such as ". ~ . - x".

    The method is that of Kenward and Roger (1997, Biometrics 53, 983-997). The result is a frame.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> KRmodcomp(fit, ". ~ . - Days").loc["Ftest", ["stat", "ddf"]].round(2).tolist()
    [45.85, 17.0]
    """
    small = smaller_model(large, small)
    for name in ("offset", "weights"):
        if not np.array_equal(getattr(large.design, name), getattr(small.design, name)):
            raise ArgumentError(f"The two models differ in their {name}. To test a stated value, use contest(rhs=).")
    outer = large.basis.fixed
    inner = large.basis.weighted(small.basis.to_coefficients.T @ small.design.columns[small.basis.kept])
    shared = inner @ outer.T / large.design.n
    is_nested = small.basis.p < large.basis.p and np.allclose(shared @ outer, inner, atol=1e-6)
    if not is_nested or sorted(t.text for t in small.design.terms) != sorted(t.text for t in large.design.terms):
        raise ArgumentError("small must have large's random effects and only some of its fixed ones. Use PBmodcomp().")
    if large.fitter == "lmer" and not large.reml:
        large = large.fit_design(replace(large.design, response=large.y), REML=True)
    tests = wald_tests(large, "Kenward-Roger")
    rows = (linalg.null_space(shared).T if len(shared) else np.eye(large.basis.p)) @ np.linalg.inv(
        large.basis.to_coefficients
    )
    test = tests.jointly(rows)
    table = {"stat": test.statistic, "ndf": test.rank, "ddf": test.df, "F.scaling": test.scaling, "p.value": test.p}
    return Printed.of(pd.DataFrame(table, ["Ftest"]), f"large : {large.formula}\nsmall : {small.formula}")
