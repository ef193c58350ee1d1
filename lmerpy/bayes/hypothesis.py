"""The posterior probability of a statement about the parameters, in the layout of brms's `hypothesis`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import text
from lmerpy.arrays import Floats
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.design.evaluate import Scope
from lmerpy.design.table import Table
from lmerpy.errors import ArgumentError, FormulaError, as_list, probability, suggestion
from lmerpy.formula.nodes import Chain, Name, Node
from lmerpy.formula.parser import parse
from lmerpy.models.generics import generic, specialises

_SIGNS = {">": ">", ">=": ">", "<": "<", "<=": "<", "==": "="}
_COLUMNS = ["Estimate", "Est.Error", "CI.Lower", "CI.Upper", "Evid.Ratio", "Post.Prob", "Star"]
_LONE_EQUALS = r"(?<![<>=!])=(?!=)"


class Hypotheses(text.Printed):
    """The result of `hypothesis`: a data frame, with the `draws` of each left side less its right side."""

    _metadata = ["heading", "notes", "draws"]  # noqa: RUF012
    draws: pd.DataFrame = None


@generic
def hypothesis(fit: NamedDraws, hypothesis: str | Sequence[str] | Mapping[str, str], alpha: float = 0.05) -> Hypotheses:
    """How probable statements such as "Days > 8" or "exp(b) < 2 * exp(a)" are, given the draws.

    hypothesis: one statement, a list, or a dict of them by label. Parameters have the names that `summary` shows, or
        those of SDs and correlations such as `sd_Days|Subject`. The functions are those of formulas.
    alpha: the central interval holds 1 - 2 alpha of the draws for < and >, and 1 - alpha for =.

    The estimate is the posterior mean of the left side less the right. `Evid.Ratio` is the posterior odds, which an
    equality does not have. In place of a fit it takes a table of draws, such as the `.draws` of `emmeans`.

    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> hypothesis(fit, "Days > 5")["Post.Prob"].round(2).tolist()
    [1.0]
    """
    kinds = fit.parameters | fit.derived
    return _hypotheses({name: draws for kind in kinds.values() for name, draws in kind.items()}, hypothesis, alpha)


@specialises(hypothesis)
def _of_table(fit: pd.DataFrame, hypothesis: Any, alpha: float = 0.05) -> Hypotheses:
    draws = {str(name): column.to_numpy() for name, column in fit.items()}
    if len(fit) < 2 or len(draws) < fit.shape[1]:
        raise ArgumentError("A table of draws needs a row for each draw, and a different name for each column.")
    return _hypotheses(draws, hypothesis, alpha)


def _hypotheses(parameters: Mapping[str, Floats], given: Any, alpha: float) -> Hypotheses:
    if not probability("alpha", alpha) < 0.5:
        raise ArgumentError(f"alpha is the chance of error, such as 0.05, and must be below 0.5, not {alpha!r}.")
    statements = list(given.values()) if isinstance(given, Mapping) else as_list(given)
    if not statements or not all(isinstance(statement, str) for statement in statements):
        raise ArgumentError(
            f"hypothesis must be a statement such as 'x > 0', or a list or dict of them, not {given!r}."
        )
    signs, differences = zip(*(_difference(statement, parameters) for statement in statements), strict=True)
    labels = pd.Index(list(given) if isinstance(given, Mapping) else statements, name="Hypothesis")
    rows = [_row(draws, sign, alpha) for sign, draws in zip(signs, differences, strict=True)]
    table = Hypotheses(rows, labels, _COLUMNS)
    table.heading = "Hypothesis tests, on the left side less the right:"
    table.notes = tuple(_notes(table, signs, alpha, len(differences[0])))
    table.draws = pd.DataFrame(np.transpose(differences), columns=labels)
    return table


def _row(draws: Floats, sign: str, alpha: float) -> list[Any]:
    tail = alpha / 2 if sign == "=" else alpha
    lower, upper = np.quantile(draws, [tail, 1 - tail])
    if sign == "=":
        share = np.float64(np.nan)
        is_starred = not lower <= 0 <= upper
    else:
        share = np.float64(np.mean(draws > 0 if sign == ">" else draws < 0))
        is_starred = bool(share > 1 - alpha)
    return [draws.mean(), draws.std(ddof=1), lower, upper, share / (1 - share), share, "*" if is_starred else ""]


def _notes(table: pd.DataFrame, signs: Sequence[str], alpha: float, count: int) -> list[str]:
    notes = []
    if set(signs) - {"="}:
        notes.append(
            f"For < and >, CI is the central {100 * (1 - 2 * alpha):g}% interval, Evid.Ratio is the posterior odds,\n"
            f"and * marks a probability above {1 - alpha:g}."
        )
    if table["Post.Prob"].isin([0, 1]).any():
        notes.append(f"A probability of 0 or 1 means only that all {count:,} draws fall on one side.")
    if "=" in signs:
        notes.append(
            f"For =, CI is the central {100 * (1 - alpha):g}% interval, and * marks one without 0.\n"
            "To weigh the evidence for an equality, fit the model that has it and use bayes_factor()."
        )
    return notes


def _difference(statement: str, parameters: Mapping[str, Floats]) -> tuple[str, Floats]:
    """The statement's sign, and the draws (S,) of its left side less its right."""
    if "(Intercept)" in parameters and "Intercept" not in parameters:  # as brms spells it
        parameters = {**parameters, "Intercept": parameters["(Intercept)"]}
    source, used = _with_plain_names(statement, parameters)
    advice = "Write one comparison of parameters, as in 'x > 0', 'a < 2 * b' or 'a = b'."
    try:
        node = parse(source)
    except FormulaError:
        raise ArgumentError(f"The hypothesis {statement!r} cannot be read. {advice}") from None
    if not (isinstance(node, Chain) and len(node.operators) == 1 and node.operators[0] in _SIGNS):
        raise ArgumentError(f"The hypothesis {statement!r} is not a comparison. {advice}")
    _check_parts(statement, node, used, parameters)
    if not used:
        raise ArgumentError(f"The hypothesis {statement!r} names no parameter. {advice}")
    left, right = node.operands
    scope = Scope(Table(pd.DataFrame(used)), {})
    draws = scope.numeric(parse(f"({left.text}) - ({right.text})"))
    if not np.isfinite(draws).all():
        count = np.sum(~np.isfinite(draws))
        raise ArgumentError(f"The hypothesis {statement!r} is undefined in {count:,} draws. State it in another way.")
    if np.ptp(draws) == 0:
        raise ArgumentError(f"The two sides of {statement!r} differ by the same in every draw. {advice}")
    return _SIGNS[node.operators[0]], draws


def _with_plain_names(statement: str, parameters: Mapping[str, Floats]) -> tuple[str, dict[str, Floats]]:
    """The statement as the formula parser takes it, and the draws by the names that it then has.

    Names such as a:b or Sigma[g:x,x] would be read as arithmetic, so they are found first, the longest first.
    """
    names = sorted((name for name in parameters if name in statement and not _is_number(name)), key=len, reverse=True)
    patterns = [r"`[^`]*`", *(rf"(?<![\w.]){re.escape(name)}(?![\w.(])" for name in names), _LONE_EQUALS]
    used = {}

    def quoted(match: re.Match[str]) -> str:
        found = match.group()
        name = found if found in parameters else found.strip("`")
        if name not in parameters:
            return "==" if found == "=" else found
        plain = name.replace("`", "'").replace("\\", "/")
        used[plain] = parameters[name]
        return f"`{plain}`"

    # A name that starts with a backtick must be tried before the pattern of quoted ones.
    patterns.sort(key=lambda pattern: not pattern.startswith(r"(?<![\w.])`"))
    return re.sub("|".join(patterns), quoted, statement), used


def _is_number(name: str) -> bool:
    """Such a name must be in backticks, or 0 could mean either."""
    return re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", name) is not None


def _check_parts(statement: str, node: Node, used: Mapping[str, Floats], parameters: Mapping[str, Floats]) -> None:
    for part in node.walk():
        if isinstance(part, Name) and part.name not in used and part.name != "pi":
            raise ArgumentError(
                f"The hypothesis {statement!r} names {part.name!r}, which is no parameter. "
                f"{suggestion(part.name, parameters)}"
            )
        if isinstance(part, Chain) and part is not node and not set(part.operators) <= {"+", "-", "*", "/", "^", "**"}:
            shown = part.text.replace("`", "")
            raise ArgumentError(
                f"The hypothesis {statement!r} has {shown}, which is neither a parameter nor arithmetic. "
                "Spell the names as summary() does."
            )
