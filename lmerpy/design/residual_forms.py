"""How users describe residuals: nlme's correlation structures, `dispformula`, and the covariance term of `mmrm`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, ParamSpec

from lmerpy import limits
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, FormulaError, LimitError, flag, whole_number
from lmerpy.formula.algebra import TermList, expand
from lmerpy.formula.model import parse_formula
from lmerpy.formula.nodes import Call, Chain, Node, Unary, without_parentheses
from lmerpy.formula.parser import parse

# The structures of mmrm, and whether each gives every visit its own SD.
MMRM_STRUCTURES = {"us": True, "ar1": False, "ar1h": True, "toep": False, "toeph": True}
MMRM_STRUCTURES |= {"cs": False, "csh": True, "ad": False, "adh": True}
NLME_STRUCTURES = ("corAR1", "corCAR1", "corARMA", "corCompSymm", "corSymm", "corExp", "corGaus")
_SPATIAL = ("corExp", "corGaus", "Variogram")

P = ParamSpec("P")


@dataclass(frozen=True, repr=False)
class CorStruct:
    """A correlation structure for the residuals, from `corAR1` and its kin."""

    name: str
    form: str
    p: int = 0
    q: int = 0
    nugget: bool = False

    @cached_property
    def _sides(self) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
        return read_form(self.form)

    @property
    def covariates(self) -> tuple[Node, ...]:
        """The time, visit or coordinates. With none, a group's rows are taken in their order."""
        return self._sides[0]

    @property
    def groups(self) -> tuple[Node, ...]:
        """The variables after the bar, the outermost first."""
        return self._sides[1]

    @property
    def is_mmrm(self) -> bool:
        return self.name in MMRM_STRUCTURES

    def __repr__(self) -> str:
        if self.is_mmrm:
            return f"{self.name}({self.form.removeprefix('~ ')})"
        options = f", p={self.p}, q={self.q}" if self.name == "corARMA" else ""
        return f"{self.name}({self.form!r}{options}{', nugget=True' if self.nugget else ''})"


def read_form(form: Any) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    """The variables before and after the bar of a form such as "~ Time | id"."""
    if not isinstance(form, str):
        raise ArgumentError(f"form must be text such as '~ Time | id', not {form!r}.")
    tree = parse(form)
    if not (isinstance(tree, Unary) and tree.operator == "~"):
        raise tree.error("A form has nothing before its '~', as in '~ Time | id'.")
    right = without_parentheses(tree.operand)
    sides = right.operands if isinstance(right, Chain) and right.operators == ("|",) else (right,)
    for side in sides:
        for node in side.walk():
            if isinstance(node, Chain) and {"|", "||"} & set(node.operators):
                raise node.error("A form has one '|'. For groups within groups, write '~ Time | school / id'.")
    covariates = expand(sides[0])
    if any(len(term) > 1 for term in covariates.terms):
        raise sides[0].error("Join coordinates with '+', as in '~ x + y'.")
    if len(sides) == 1:
        return tuple(covariates.variables.values()), ()
    groups = expand(sides[1])
    if not groups.terms or len(groups.terms[-1]) < len(groups.variables):
        raise sides[1].error("Name one grouping after the '|', as in '~ Time | id' or '~ Time | school / id'.")
    return tuple(covariates.variables.values()), tuple(groups.variables.values())


def cor_struct(name: str, form: Any, p: int = 0, q: int = 0, nugget: bool = False) -> CorStruct:
    covariates, _ = read_form(form)
    if len(covariates) > 1 and name not in _SPATIAL:
        instead = "Variogram()" if name == "ACF" else "corExp() or corGaus()"
        raise FormulaError(f"{name}() takes one variable before the '|'. For coordinates, use {instead}.")
    if name == "corARMA":
        p = whole_number("p", p, 0)
        q = whole_number("q", q, 0)
        if p + q == 0:
            raise ArgumentError("corARMA() needs an order, as in p=1, q=1.")
        if max(p, q) > limits.ARMA_ORDER:
            raise LimitError(f"corARMA() takes orders up to {limits.ARMA_ORDER}, not {max(p, q):,}. Use a lower one.")
    return CorStruct(name, f"~ {parse(form).children[0].text}", p, q, flag("nugget", nugget))


def _without_values(structure: Callable[P, CorStruct]) -> Callable[P, CorStruct]:
    """nlme's structures take a `value` before their form, and may hold it `fixed`."""

    @wraps(structure)
    def call(*args: P.args, **kwargs: P.kwargs) -> CorStruct:
        if {"value", "fixed"} & set(kwargs) or (args and not isinstance(args[0], str)):
            raise ArgumentError(
                f"{structure.__name__}() takes no value to start from or to hold fixed: the fit estimates its "
                f"parameters, from several starts. Give the form first, as in {structure.__name__}('~ Time | id')."
            )
        return structure(*args, **kwargs)

    return call


@public
@_without_values
def corAR1(form: str = "~ 1") -> CorStruct:
    """Residuals whose correlation is Phi to the power of the lag, for `correlation=` in `lmer` and `gls`.

    form: "~ Time | id" for a column of whole numbers or dates, whose gaps count. "~ 1 | id" takes a group's rows in
        their order, and a row that the model leaves out is a gap. With no '|', all rows are one series.

    >>> sleep = load_dataset("sleepstudy")
    >>> round(AIC(lmer("Reaction ~ Days + (1 | Subject)", sleep, correlation=corAR1("~ Days | Subject"))), 1)
    1746.2
    """
    return cor_struct("corAR1", form)


@public
@_without_values
def corCAR1(form: str = "~ 1") -> CorStruct:
    """As `corAR1`, for times that need not be whole numbers. Phi, the correlation at a lag of 1, is positive.

    >>> corCAR1("~ hours | id")
    corCAR1('~ hours | id')
    """
    return cor_struct("corCAR1", form)


@public
@_without_values
def corARMA(form: str = "~ 1", p: int = 0, q: int = 0) -> CorStruct:
    """Residuals with `p` autoregressive and `q` moving-average coefficients. `form` is as in `corAR1`.

    >>> corARMA("~ day | id", p=1, q=1)
    corARMA('~ day | id', p=1, q=1)
    """
    return cor_struct("corARMA", form, p, q)


@public
@_without_values
def corCompSymm(form: str = "~ 1") -> CorStruct:
    """One correlation, which may be negative, between any two residuals of a group of `form`.

    >>> corCompSymm("~ 1 | id")
    corCompSymm('~ 1 | id')
    """
    return cor_struct("corCompSymm", form)


@public
@_without_values
def corSymm(form: str = "~ 1") -> CorStruct:
    """A correlation for each pair of visits. `form` is "~ visit | id", or "~ 1 | id" for a group's rows in order.

    >>> corSymm("~ visit | id")
    corSymm('~ visit | id')
    """
    return cor_struct("corSymm", form)


@public
@_without_values
def corExp(form: str = "~ 1", nugget: bool = False) -> CorStruct:
    """Residuals whose correlation is exp(-distance / range).

    form: the coordinates and any groups, such as "~ x + y" or "~ hours | id". Distances are Euclidean.
    nugget: estimate a share of the variance that is not correlated at any distance.

    >>> corExp("~ x + y", nugget=True)
    corExp('~ x + y', nugget=True)
    """
    return cor_struct("corExp", form, nugget=nugget)


@public
@_without_values
def corGaus(form: str = "~ 1", nugget: bool = False) -> CorStruct:
    """Residuals whose correlation is exp(-(distance / range)^2). `form` and `nugget` are as in `corExp`.

    >>> corGaus("~ x + y | field")
    corGaus('~ x + y | field')
    """
    return cor_struct("corGaus", form, nugget=nugget)


@dataclass(frozen=True)
class Residuals:
    """What a model says of its residuals. With neither entry, it is a `gls` of independent ones."""

    correlation: CorStruct | None = None
    dispformula: str | None = None

    @property
    def is_mmrm(self) -> bool:
        return self.correlation is not None and self.correlation.is_mmrm

    @property
    def text(self) -> str:
        """As a call would have it, after the formula."""
        arguments = {} if self.is_mmrm else {"correlation": self.correlation, "dispformula": self.dispformula}
        return "".join(f", {name}={given!r}" for name, given in arguments.items() if given is not None)

    @cached_property
    def dispersion(self) -> TermList:
        """The terms of the log SD."""
        correlation = self.correlation
        if correlation is None or not correlation.is_mmrm:
            return _dispersion_terms(self.dispformula or "~ 1")
        factors = correlation.groups[:-1] + (correlation.covariates if MMRM_STRUCTURES[correlation.name] else ())
        terms = [(node,) for node in factors]
        return TermList(True, (*terms, factors) if len(factors) > 1 else tuple(terms))

    @property
    def variables(self) -> dict[str, Node]:
        nodes = (*self.correlation.covariates, *self.correlation.groups) if self.correlation else ()
        return {node.text: node for node in nodes} | dict(self.dispersion.variables)


def _dispersion_terms(source: str) -> TermList:
    formula = parse_formula(source, needs_response=False)
    if formula.response is not None:
        raise formula.response.error("dispformula has nothing before its '~', as in '~ Sex'.")
    if formula.bars:
        raise FormulaError(
            "Here dispformula takes no random effects. For a level of each factor write '~ g'; for random SDs use "
            "glmer(..., family='gaussian', dispformula=...)."
        )
    if formula.offsets:
        raise formula.offsets[0].error("dispformula takes no offset. Give known precisions as weights=.")
    if not formula.fixed.intercept:
        raise FormulaError("dispformula keeps its intercept, which is the log of sigma. Remove the '0 +' or '- 1'.")
    return formula.fixed


def residuals_for(correlation: Any, dispformula: Any) -> Residuals | None:
    """From a fitter's arguments. None if they leave the residuals independent and alike."""
    if not isinstance(correlation, CorStruct | None):
        raise ArgumentError(
            f"correlation must be a structure such as corAR1('~ Time | id'), not {correlation!r}. "
            f"Call one of {', '.join(NLME_STRUCTURES)}."
        )
    if not isinstance(dispformula, str | None):
        raise ArgumentError(f"dispformula must be text such as '~ Sex', not {dispformula!r}.")
    if dispformula is not None and not _dispersion_terms(dispformula).terms:
        dispformula = None
    return None if correlation is None and dispformula is None else Residuals(correlation, dispformula)


def _is_covariance_term(node: Node) -> bool:
    inside = without_parentheses(node.children[0]) if isinstance(node, Call) and node.children else node
    return isinstance(inside, Chain) and inside.operators[0] in ("|", "||")


def split_mmrm(source: str) -> tuple[str, Residuals]:
    """The formula without its covariance term, such as `us(visit | id)`, and what that term says."""
    tree = parse(source)
    if not (isinstance(tree, Chain) and tree.operators == ("~",)):
        raise tree.error("Write the response, the fixed effects and the covariance: y ~ arm * visit + us(visit | id).")
    response, right = tree.operands
    is_sum = isinstance(right, Chain) and right.operators[0] in ("+", "-")
    summands = [("+", right.operands[0]), *right.steps] if isinstance(right, Chain) and is_sum else [("+", right)]
    found = [(sign, node) for sign, node in summands if _is_covariance_term(without_parentheses(node))]
    term = without_parentheses(found[-1][1]) if found else right
    if len(found) != 1 or found[0][0] == "-" or not (isinstance(term, Call) and term.function in MMRM_STRUCTURES):
        raise term.error(
            f"mmrm() takes one covariance term such as us(visit | id), which is one of {', '.join(MMRM_STRUCTURES)}. "
            "For random effects, use lmer() with correlation=."
        )
    structure = CorStruct(term.function, f"~ {without_parentheses(term.children[0]).text}")
    if len(term.children) > 1 or len(structure.covariates) != 1 or len(structure.groups) > 2:
        raise term.error(
            f"Write {term.function}(visit | id), or {term.function}(visit | arm / id) for each arm its own."
        )
    others = " ".join(f"{sign} {node.text}" for sign, node in summands if node is not found[0][1])
    return f"{response.text} ~ {others.removeprefix('+ ') or '1'}", Residuals(structure)
